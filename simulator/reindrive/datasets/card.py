"""The dataset card: what a dataset holds, where it came from, and on what terms."""

import bisect
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from importlib.metadata import version

from reindrive.datasets.clips import Record, StoredClip

_HEIGHTS, _DISTANCES = (25, 50, 100), (10, 25, 50)
_SOURCES = ("recorded", "moved", "inserted")
_ABOUT = """\
The images are generated: a recorded street is seen again, with its own traffic and a scenario's actors. Labels are
computed from the simulator's state at each image's instant. Those of recorded actors come from the source log, and are
no tighter than it made them. {found} boxes are of actors that the log never labelled, and that were found in its scans:
these are model-labelled, and marked `found`. Depth away from the LiDAR's reach is estimated. The LiDAR's intensity
is learned from the source log, and is zero where that had none.

Any other road user that the log never labelled is an ignore region if it was noticed. They were looked for by {how}.

Each sample names its run, scene, scenario, parameters, seed and weights: in COCO's image entries, and in the other
formats' `samples.jsonl`."""


class DatasetCard:
    def __init__(self, splits: Iterable[str]) -> None:
        self._splits = list(splits)
        self._images: Counter[str] = Counter()
        self._logs: dict[str, str] = {}
        self._scenarios: Counter[str] = Counter()
        self._kinds: Counter[str] = Counter()
        self._sources: Counter[tuple[str, str]] = Counter()
        self._heights: Counter[tuple[str, int]] = Counter()
        self._distances: Counter[tuple[str, int]] = Counter()
        self._looks: dict[str, set[str]] = defaultdict(set)
        self._splits_of_look: dict[str, set[str]] = defaultdict(set)
        self._dropped: Counter[str] = Counter()
        self._terms: dict[str, None] = {}
        self._generators: dict[str, None] = {}
        self._ignored = 0
        self._found = 0
        self._detector: str | None = None

    def add(self, clip: StoredClip) -> None:
        run = clip.run
        self._logs[run["scene"]], self._detector = clip.split, run["settings"]["ignore"]
        self._terms |= dict.fromkeys(run["terms"] or [""])
        self._generators[run["generator"] + (f" (weights {run['weights']})" if run["weights"] else "")] = None
        for frame in clip.labels["frames"]:
            self._dropped.update(filter(None, map(clip.why_dropped, frame["images"].values())))
        for _, frame, _, image in clip.images():
            self._images[clip.split] += 1
            self._scenarios[run["scenario"]] += 1
            self._ignored += len(image["ignore"])
            for actor, sighting in clip.objects(frame, image):
                self._count_box(actor, sighting, frame, clip.split)

    def _count_box(self, actor: Record, sighting: Record, frame: Record, split: str) -> None:
        name, (_, top, _, bottom) = actor["class"], sighting["box"]
        places = ([row[3] for row in pose[:2]] for pose in (actor["world_from_actor"], frame["world_from_ego"]))
        self._kinds[name] += 1
        self._found += actor["found"]
        self._sources[name, actor["source"]] += 1
        self._heights[name, bisect.bisect(_HEIGHTS, bottom - top)] += 1
        self._distances[name, bisect.bisect(_DISTANCES, math.dist(*places))] += 1
        if actor["look"]:
            self._looks[name].add(actor["look"])
            self._splits_of_look[actor["look"]].add(split)

    @property
    def counts(self) -> Record:
        images = {split: self._images[split] for split in self._splits}
        return {
            "images": images,
            "boxes": self._kinds.total(),
            "ignore_regions": self._ignored,
            "dropped": self._dropped,
        }

    def text(self, notes: Sequence[str]) -> str:
        """`notes` are about one format."""
        how = "their motion in the LiDAR"
        if self._detector:
            how += f", and by {_plain(self._detector)} in recorded images (model-labelled)"
            how += ". Some far or half-hidden ones have no region"
        else:
            how += " alone, so people who stand still and far parked cars have none: `ignore: detector` finds them"
        classes = [name for name, _ in self._kinds.most_common()]
        boxes = [
            (name, self._kinds[name], *(self._sources[name, source] for source in _SOURCES), len(self._looks[name]))
            for name in classes
        ]
        shared = ", ".join(sorted(look for look, splits in self._splits_of_look.items() if len(splits) > 1))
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
            _table(("Class", "Boxes", *map(str.title, _SOURCES), "Distinct looks"), boxes),
            f"Looks in more than one split: {_plain(shared) or 'none'}. There are {self._ignored} ignore regions.",
            _histogram("Box height", classes, self._heights, _HEIGHTS, "px"),
            _histogram("Distance", classes, self._distances, _DISTANCES, "m"),
            *([_table(("Left out because", "Images"), self._dropped.items())] if self._dropped else []),
            *notes,
            "[preview.html](preview.html) shows some of the images with their labels.",
            "## How it was made",
            "\n".join(f"- Generator: {_plain(name)}" for name in self._generators),
            _ABOUT.format(how=how, found=self._found),
        ]
        return "\n\n".join(sections) + "\n"


def _histogram(
    title: str, classes: list[str], counts: Counter[tuple[str, int]], limits: Sequence[int], unit: str
) -> str:
    between = (f"{low} to {high} {unit}" for low, high in itertools.pairwise(limits))
    bins = (f"Under {limits[0]} {unit}", *between, f"From {limits[-1]} {unit}")
    return _table((title, *bins), [(name, *(counts[name, each] for each in range(len(bins)))) for name in classes])


def _table(heads: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> str:
    lines = [heads, ["---"] * len(heads), *([_plain(str(cell)) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"[\\`*\[\]<>|&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
