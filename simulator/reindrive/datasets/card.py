"""The dataset card: what a dataset holds, where it came from, and on what terms."""

import re
from collections import Counter
from collections.abc import Iterable
from importlib.metadata import version

from reindrive.datasets.clips import Record, StoredClip, is_found

_ABOUT = """\
The images are generated: a recorded street is seen again, with its own traffic and a scenario's actors. Labels are
computed from the simulator's state at each image's instant. Those of recorded actors come from the source log, and are
no tighter than it made them. {found} boxes are of actors that the log never labelled, and that were found in its scans:
these are model-labelled, and marked `found`. Depth away from the LiDAR's reach is estimated. Simulated LiDAR has no
intensity.

Any other road user that the log never labelled is an ignore region if it was noticed. They were looked for by {how}.
Some regions hold only a bush or a bin, and some far or half-hidden road users have none.

Each sample names its run, scene, scenario, parameters, seed and weights: in COCO's image entries, and in the other
formats' `samples.jsonl`."""


class DatasetCard:
    def __init__(self, splits: Iterable[str]) -> None:
        self._splits = list(splits)
        self._images: Counter[str] = Counter()
        self._logs: dict[str, str] = {}
        self._scenarios: Counter[str] = Counter()
        self._kinds: Counter[str] = Counter()
        self._dropped: Counter[str] = Counter()
        self._terms: dict[str, None] = {}
        self._generators: dict[str, None] = {}
        self._ignored = 0
        self._found = 0
        self._detector: str | None = None

    def add(self, clip: StoredClip) -> None:
        run = clip.run
        self._logs[run["scene"]], self._detector = clip.split, run["settings"]["ignore"]
        self._terms |= dict.fromkeys(run["terms"])
        self._generators[run["generator"] + (f" (weights {run['weights']})" if run["weights"] else "")] = None
        for frame in clip.labels["frames"]:
            self._dropped.update(filter(None, map(clip.why_dropped, frame["images"].values())))
        for _, frame, _, image in clip.images():
            self._images[clip.split] += 1
            self._scenarios[run["scenario"]] += 1
            kinds = {actor["instance"]: actor["kind"] for actor in frame["actors"]}
            self._kinds.update(kinds[sighting["instance"]] for sighting in image["objects"])
            found = {actor["instance"] for actor in frame["actors"] if is_found(actor)}
            self._found += sum(sighting["instance"] in found for sighting in image["objects"])
            self._ignored += len(image["ignore"])

    @property
    def counts(self) -> Record:
        images = {split: self._images[split] for split in self._splits}
        return {
            "images": images,
            "boxes": self._kinds.total(),
            "ignore_regions": self._ignored,
            "dropped": self._dropped,
        }

    @property
    def text(self) -> str:
        how = "their shape and motion in the LiDAR"
        how += f", and by {_plain(self._detector)} in recorded images (model-labelled)" if self._detector else " alone"
        terms = [f"- {_plain(each)}" for each in self._terms if each]
        terms += ["- A source log states no terms. Ask its owner before you pass this on."] * ("" in self._terms)
        logs = {split: [log for log, own in self._logs.items() if own == split] for split in self._splits}
        sections = [
            "# Dataset card",
            f"Made with ReinDriveGen {version('reindrivegen')}.",
            "## Terms",
            "This dataset is made from recorded data. Those data's terms, and their credit, apply to it:",
            "\n".join(terms),
            "## Contents",
            _table(
                ("Split", "Images", "Source logs"), [(s, self._images[s], ", ".join(logs[s])) for s in self._splits]
            ),
            _table(("Scenario", "Images"), self._scenarios.items()),
            _table(("Class", "Boxes"), [*self._kinds.most_common(), ("ignore regions", self._ignored)]),
            *([_table(("Left out because", "Images"), self._dropped.items())] if self._dropped else []),
            "## How it was made",
            "\n".join(f"- Generator: {_plain(name)}" for name in self._generators),
            _ABOUT.format(how=how, found=self._found),
        ]
        return "\n\n".join(sections) + "\n"


def _table(heads: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> str:
    lines = [heads, ["---"] * len(heads), *([_plain(str(cell)) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"[\\`*\[\]<>|&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
