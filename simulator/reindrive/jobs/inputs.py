"""A job's scenes, scenarios, policies and settings, found on disk and checked."""

import contextlib
import glob
import importlib.util
import json
import os
import pickle
import random
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from reindrive.jobs import digests
from reindrive.jobs.job import Job, ScenarioEntry
from reindrive.jobs.values import Scalar
from reindrive.rig import Rig
from reindrive.spec import RunSpec
from reindrive_bridge.redaction import shareable
from reindrive_generator.generator import Generator
from reindrive_generator.registry import check_generator, kind_of
from reindrive_scenarios.editing.named import NAMED_SCENARIOS
from reindrive_scenarios.edits import Edits, WeatherEdit, load_edits
from reindrive_scenarios.playback import load_permutations, load_scenario
from reindrive_scenarios.scenario import ConstraintError, Scenario
from reindrive_scenarios.spec import ScenarioKeywords, ScenarioSpec
from reindrive_scenarios.staging import REPLAY, load, model_files, own_classes, spec_of
from reindrive_scene.donors import scene_folders
from reindrive_scene.logs.waymo.segment import SYNTHETIC_TERMS
from reindrive_scene.scene import Scene
from reindrive_scene.storage import is_scene
from reindrive_scene.support.errors import InputError, require_extra, suggestion
from reindrive_training.detector import DEFAULT_DETECTOR

_DETECTOR_MODULES = ("torch", "transformers", "timm")
_WEIGHT_OPTIONS = ("model", "lora", "distilled", "tiny_vae")


@dataclass(frozen=True)
class SceneInput:
    folder: Path
    log: str
    digest: str
    is_real: bool = True
    """The synthetic street labels all who are on it."""


@dataclass(frozen=True)
class ScenarioInput:
    name: str
    spec: ScenarioSpec
    """What is the same in all its runs."""
    digest: str
    stamps: tuple[tuple[Path, int], ...] = ()
    """Its files, and when each was last written."""
    own_classes: frozenset[str] = frozenset()

    def in_weather(self, weather: WeatherEdit) -> "ScenarioInput":
        digest = digests.of_value([self.digest, weather.model_dump()])
        return replace(self, spec=self.spec.model_copy(update={"weather": weather}), digest=digest)

    def check_unchanged(self) -> None:
        """Files are read for every run, and one edited meanwhile would give a run that belies its id."""
        for path, stamp in self.stamps:
            if not path.exists() or path.stat().st_mtime_ns != stamp:
                raise InputError(f"{path}: has changed or gone since the job started")


@dataclass(frozen=True)
class PolicyInput:
    name: str
    spec: str
    options: Mapping[str, Any]
    digest: str
    is_remote: bool
    has_one_session: bool = False


@dataclass(frozen=True)
class GeneratorInput:
    source: Generator | str
    options: dict[str, Any]
    """With absolute paths."""
    label: str
    identity: dict[str, Any]
    """The options with digests in place of files. With `label`, it goes into the runs' ids and records."""
    weights: str | None


def find_scenes(patterns: Sequence[str], base: Path, rig: Rig | None = None) -> list[SceneInput]:
    """Each once, however many patterns or copies name it. They must have the cameras of `rig`.

    Without a rig they are donors, which may be libraries.
    """
    found: dict[str, SceneInput] = {}
    for pattern in patterns:
        paths = _matches(pattern, base)
        if rig is None:
            paths = [folder for path in paths for folder in scene_folders(path)]
        for folder in [path for path in paths if is_scene(path)] or paths:
            scene = Scene.open(folder)
            if rig:
                rig.on(scene)
            digest = digests.of_files([folder])
            found.setdefault(digest, SceneInput(folder, scene.name, digest, scene.terms != SYNTHETIC_TERMS))
    return list(found.values())


def find_scenarios(entry: ScenarioEntry, base: Path) -> list[tuple[ScenarioInput, Sequence[int | None]]]:
    """The scenarios that an entry stands for, in each of its weathers, and with the permutations to run."""
    found = _find_scenarios(entry, base)
    return [(each.in_weather(weather), chosen) for each, chosen in found for weather in entry.weather] or found


def _find_scenarios(entry: ScenarioEntry, base: Path) -> list[tuple[ScenarioInput, Sequence[int | None]]]:
    road = _only(entry.road, base) if entry.road else None
    catalogs = [path for pattern in entry.catalogs for path in _matches(pattern, base)]
    fixed = {"window": entry.window, "placement": entry.placement, "ego": entry.ego}
    fixed |= entry.model_dump(include={"lead_time", "ignore_environment"}, exclude_defaults=True)
    area = _only(entry.drivable_area, base) if entry.drivable_area else None
    if area:
        fixed["drivable_area"] = digests.of_files([area])
    options: ScenarioKeywords = {
        "window": entry.window,
        "placement": entry.placement,
        "ego": entry.ego,
        "road": road,
        "catalogs": catalogs,
        "drivable_area": area,
        "lead_time": entry.lead_time,
        "ignore_environment": entry.ignore_environment,
    }
    if entry.scenario in (REPLAY, *NAMED_SCENARIOS):
        source = None if entry.scenario == REPLAY else entry.scenario
        scenario = ScenarioInput(
            entry.name or entry.scenario, spec_of(source, **options), digests.of_value([source, fixed])
        )
        load(source, parameters=next(_trial_values(entry)))
        return [(scenario, _permutations(entry, entry.scenario, 1))]
    if not Path(entry.scenario).suffix and not glob.has_magic(entry.scenario) and not (base / entry.scenario).is_file():
        known = suggestion(entry.scenario, [REPLAY, *NAMED_SCENARIOS])
        raise InputError(f"{entry.scenario!r} is no scenario file and no corner case. {known}")
    paths = [path for path in _matches(entry.scenario, base) if not path.is_dir()]
    found = []
    if not paths:
        raise InputError(f"{entry.scenario}: names no file, only a folder")
    stems = Counter(path.stem for path in paths)
    for path in paths:
        files = [path]
        count = None
        versions: list[Scenario | Edits] = []
        if path.suffix.lower() in (".yaml", ".yml"):
            count = 1
            with contextlib.suppress(InputError):
                versions.append(load_edits(path))
            if versions:  # The values choose its models and classes.
                versions = [load_edits(path, parameters) for parameters in _trial_values(entry)]
        else:
            files = digests.openscenario_files(path, catalogs) + ([road] if road and road.is_file() else [])
            with contextlib.suppress(InputError):  # Its runs will fail with the reason, and the others go on.
                count = len(load_permutations(path))
                first = load_scenario(path, road=road, catalogs=catalogs, index=0, ego=entry.ego)
                files += [first.road.path] if first.road else []
                versions.append(first)
            if versions and entry.parameters:
                with contextlib.suppress(ConstraintError):  # Only the names are tried: a bad value fails its own runs.
                    tried = {key: first.parameters.get(key, each) for key, each in next(_trial_values(entry)).items()}
                    load_scenario(path, parameters=tried, road=road, catalogs=catalogs, index=0, ego=entry.ego)
        with contextlib.suppress(InputError):
            files += dict.fromkeys(file for version in versions for file in model_files(version))
        classes = frozenset(name for version in versions for name in own_classes(version))
        own = path.stem if stems[path.stem] == 1 else f"{path.parent.name} {path.stem}"
        name = own if not entry.name else entry.name if len(paths) == 1 else f"{entry.name} {own}"
        stamps = tuple((file, file.stat().st_mtime_ns) for file in files)
        digest = digests.of_value([digests.of_files(files), fixed])
        scenario = ScenarioInput(name, spec_of(path, **options), digest, stamps, classes)
        found.append((scenario, _permutations(entry, str(path), count) if count else [None]))
    return found


def _trial_values(entry: ScenarioEntry) -> Iterator[dict[str, Scalar]]:
    """The first value of each parameter, and then each other value in turn: enough to find a mistake before any run."""
    first = {name: values.examples[0] for name, values in entry.parameters.items()}
    yield first
    for name, values in entry.parameters.items():
        yield from (first | {name: value} for value in values.examples[1:])


def _permutations(entry: ScenarioEntry, source: str, count: int) -> Sequence[int | None]:
    if entry.index:
        indices = [int(float(str(index))) for index in entry.index.swept()]
        if max(indices) >= count:
            raise InputError(f"{source}: has no permutation {max(indices)}: they go from 0 to {count - 1}")
        return indices
    if count == 1:
        return [None]
    if entry.sample and entry.sample < count:
        generator = random.Random(0)
        picked = set[int]()
        while len(picked) < entry.sample:  # A larger sample then holds every smaller one.
            picked.add(int(generator.random() * count))
        return sorted(picked)
    return range(count)


def find_policies(job: Job, base: Path) -> list[PolicyInput]:
    from reindrive.driving.protocols import check_policy, protocol_of
    from reindrive.driving.simulation import fps_of

    fps_of(RunSpec(fps=job.fps))
    found: dict[str, PolicyInput] = {}
    for entry in job.policies:
        spec, (module, _, member) = entry.policy, entry.policy.rpartition(":")
        code: list[Path] = []
        if module.endswith(".py"):
            code = [_only(module, base)]
            spec = f"{code[0]}:{member}"
        elif protocol_of(spec).is_users_code:
            code = _package_files(module.partition(".")[0], base)
        with working_in(base):
            check_policy(spec, entry.options)
        # A lone value stays text, which the policy's own signature then decides about.
        options = {key: value if isinstance(value, str) else _typed(value) for key, value in entry.options.items()}
        files = [base / value for value in options.values() if isinstance(value, str) and os.path.isfile(base / value)]
        name = entry.name or (entry.policy if not code else member)
        if name in found:
            raise InputError(f"two policies are called {name!r}. Give each a `name`")
        identity = [member if module.endswith(".py") else spec, name, options, digests.of_files([*code, *files])]
        protocol, digest = protocol_of(spec), digests.of_value(identity)
        found[name] = PolicyInput(name, spec, options, digest, protocol.is_remote, protocol.has_one_session)
    return list(found.values())


def _package_files(name: str, base: Path) -> list[Path]:
    """The source of a top-level module or package, found without running it."""
    if name == "__main__":
        raise InputError("a worker never runs your script, so put its class in a file of its own: FILE.py:CLASS")
    spec = PathFinder.find_spec(name, [str(base)]) or (importlib.util.find_spec(name) if name.isidentifier() else None)
    if spec is None:
        raise InputError(f"the module {name!r} is neither beside the job nor installed")
    if not spec.submodule_search_locations:
        return [Path(spec.origin)] if spec.origin else []
    return sorted(file for folder in spec.submodule_search_locations for file in Path(folder).rglob("*.py"))


def _typed(value: Any) -> Any:
    """YAML's text as the number, truth value or None that it spells."""
    if isinstance(value, dict):
        return {key: _typed(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_typed(each) for each in value]
    if isinstance(value, str):
        for read in (int, float, lambda text: json.loads(text.lower()) if text.isalpha() else text):
            with contextlib.suppress(ValueError):
                return read(value)
    return value


@contextlib.contextmanager
def working_in(folder: Path) -> Iterator[None]:
    """A policy is imported from the job's folder, and its relative paths start there."""
    sys.path.insert(0, str(folder))
    try:
        with contextlib.chdir(folder):
            yield
    finally:
        sys.path.remove(str(folder))


def find_generator(job: Job, base: Path) -> GeneratorInput:
    with working_in(base):
        check_generator(job.generator)
    if isinstance(job.generator, str) and not kind_of(job.generator).is_users_code:
        options, identity, weights = _find_weights(job, base)
        return GeneratorInput(job.generator, options, job.generator, identity, weights)
    source = job.generator
    if isinstance(source, str):
        module, _, label = source.rpartition(":")
    else:
        module = type(source).__module__
        label = source.name
    if module.endswith(".py"):
        code = [_only(module, base)]
        source = f"{code[0]}:{label}"
    else:
        code = _package_files(module.partition(".")[0], base)
    try:
        pickle.dumps(source)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(f"the generator cannot be copied to the workers ({error}). Name it as MODULE:CLASS") from None
    options = dict(job.generator_options)
    files = [base / value for value in options.values() if isinstance(value, str) and os.path.exists(base / value)]
    digest = digests.of_value([options, digests.of_files([*code, *files])])
    return GeneratorInput(source, options, f"{label} {digest}", shareable(options), digest)


def _find_weights(job: Job, base: Path) -> tuple[dict[str, Any], dict[str, Any], str | None]:
    """The generator's options with absolute paths, the same with digests in their place, and the digest of them all."""
    options = dict(job.generator_options)
    identity = dict(job.generator_options)
    found = []
    for key in (key for key in _WEIGHT_OPTIONS if key in options):
        given = options[key]
        paths, names = [], []
        for text in map(str, given if isinstance(given, list) else [given]):
            # A LoRA may be FILE:STRENGTH.
            file = next((f for f in (text, text.rpartition(":")[0]) if f and _path(f, base).exists()), None)
            found += [digests.of_files([_path(file, base)])] if file else []
            paths.append(str(_path(file, base)) + text[len(file) :] if file else text)
            names.append(found[-1] + text[len(file) :] if file else text)
        options[key], identity[key] = list(paths) if isinstance(given, list) else paths[0], list(names)
    return options, identity, digests.of_value(found) if found else None


def find_detector(job: Job, base: Path, scenes: Sequence[SceneInput]) -> tuple[str, bool]:
    """The detector's name or folder, and whether it is to look for what the logs left unlabelled."""
    model = job.detector or DEFAULT_DETECTOR
    model = str(_path(model, base)) if _path(model, base).is_dir() else model
    surveys = job.ignore == "detector"
    if job.ignore is None and any(scene.is_real for scene in scenes):
        surveys = bool(job.detector) or all(map(importlib.util.find_spec, _DETECTOR_MODULES))
    if job.check or surveys:
        require_extra("detect", *_DETECTOR_MODULES)
    elif job.detector:
        raise InputError("the job names a detector, but nothing uses it. Add `ignore: detector` or `check: true`")
    return model, surveys


def _path(text: str, base: Path) -> Path:
    return Path(os.path.abspath(base / os.path.expanduser(text)))


def _matches(pattern: str, base: Path) -> list[Path]:
    if os.path.exists(path := _path(pattern, base)):
        return [path]
    names = sorted(glob.glob(os.path.expanduser(pattern), root_dir=base, recursive=True))
    if not names:
        siblings = os.listdir(path.parent) if os.path.isdir(path.parent) else []
        hint = f" {suggestion(path.name, sorted(siblings))}" if siblings and not glob.has_magic(pattern) else ""
        raise InputError(f"{path}: not found. Paths start from the job's folder.{hint}")
    return [_path(name, base) for name in names]


def _only(pattern: str, base: Path) -> Path:
    first, *others = _matches(pattern, base)
    if others:
        raise InputError(f"{pattern}: matches {len(others) + 1} files, where one is needed")
    return first
