"""What each run was really made from, so that a resumed job never reports a run whose inputs have changed.

A run's id is quick to find, and is known before the run. This reads large files in full, and adds what only running a
user's code can show.
"""

import contextlib
import functools
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from reindrive.jobs import digests
from reindrive.jobs.inputs import PolicyInput
from reindrive.jobs.plan import JobRun, WorkerSettings
from reindrive.jobs.user_code import WEIGHT_SUFFIXES, UserCode, installed_version
from reindrive_scene.support.checksums import checksum
from reindrive_scene.support.stored import read_stored

FORMAT_VERSION = 1
INPUTS_FILE = "inputs.json"
_MODEL_SUFFIXES = WEIGHT_SUFFIXES - {".npy", ".npz", ".pkl", ".zip"}
"""Without those that a policy is as likely to write its own records in."""


class _Inputs(TypedDict):
    format_version: int
    contents: dict[str, str]
    """By what a message calls each."""
    files: dict[str, str]
    packages: dict[str, str]


class Provenance:
    """Each input is read once, when it is first asked about."""

    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        generator = settings.job.generator
        self.generator = UserCode(generator if isinstance(generator, str) else "", settings.base)
        self._policies: dict[str, UserCode] = {}
        self._option_files: dict[str, str] = {}
        self._of_folder = functools.cache(lambda folder: _in_full(digests.files_in(folder)))
        self._of_file = functools.cache(lambda path: checksum(path) if path.is_file() else None)
        self._version = functools.cache(installed_version)

    def policy(self, policy: PolicyInput | None) -> UserCode:
        name, spec = (policy.name, policy.spec) if policy else ("", "")
        return self._policies.setdefault(name, UserCode(spec, self._settings.base))

    def write(self, run: JobRun, folder: Path) -> None:
        policy = self.policy(run.policy)
        inputs = _Inputs(
            format_version=FORMAT_VERSION,
            contents=self._contents(run),
            files=self.generator.files | policy.files,
            packages=self.generator.packages | policy.packages,
        )
        (folder / INPUTS_FILE).write_text(json.dumps(inputs, indent=1, sort_keys=True))

    def change(self, run: JobRun, folder: Path) -> str | None:
        """What differs now from when a finished run was made. Those of release 0.1.0 did not record it."""
        if not (folder / INPUTS_FILE).exists():
            return None
        remedy = f"Delete {folder}, and run the job again"
        then = read_stored(folder / INPUTS_FILE, _Inputs, newest=FORMAT_VERSION, remedy=remedy)
        for what, digest in self._contents(run).items():
            if then["contents"].get(what, digest) != digest:
                return f"{what} has changed"
        user = f"the policy {run.policy.name!r}" if run.policy else "the generator"
        for name, written in then["files"].items():
            if self._of_file(self._settings.base / name) != written:
                return f"{name}, which {user} uses, has changed or gone"
        for name, version in then["packages"].items():
            if self._version(name) != version:
                return f"{name}, which {user} imports, was {version} and is {self._version(name)}"
        return None

    def _contents(self, run: JobRun) -> dict[str, str]:
        donors = digests.of_value([self._of_folder(donor.folder) for donor in self._settings.donors])
        contents = {
            "the scene": self._of_folder(run.scene.folder),
            "a donor": donors,
            "a file of weights": self._weights,
        }
        if run.policy:
            if run.policy.name not in self._option_files:
                named = _named_in(run.policy.options, self._settings.base)
                self._option_files[run.policy.name] = _in_full(file for path in named for file in _weights_in(path))
            contents["a file that the policy's options name"] = self._option_files[run.policy.name]
        elif os.path.isabs(self._settings.detector):
            contents["the detector"] = self._of_folder(Path(self._settings.detector))
        return contents

    @functools.cached_property
    def _weights(self) -> str:
        named = _named_in(self._settings.spec.generator_options, self._settings.base)
        return _in_full(file for path in named for model in _with_bases(path) for file in _weights_in(model))


def _in_full(files: Iterable[Path]) -> str:
    return digests.of_value([checksum(file) for file in files])


def _named_in(value: Any, base: Path) -> Iterator[Path]:
    """The files and folders that options name, at any depth. A LoRA may be FILE:STRENGTH."""
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        for each in value:
            yield from _named_in(each, base)
    elif isinstance(value, str):
        paths = (base / os.path.expanduser(text) for text in (value, value.rpartition(":")[0]) if text)
        yield from [path for path in paths if os.path.exists(path)][:1]


def _weights_in(path: Path) -> list[Path]:
    """A file, or a folder's weights. Its other files are left out, as it may be where a policy writes its logs."""
    if not path.is_dir():
        return [path] if path.is_file() else []
    files = [*path.glob("*"), *path.glob("*/*")]
    is_model = (file for file in files if file.suffix.lower() in _MODEL_SUFFIXES or file.name == "config.json")
    return sorted(file for file in is_model if file.is_file())


def _with_bases(model: Path) -> list[Path]:
    """A fine-tuned folder holds only what changed, and names the folder that has the rest."""
    models = [model]
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # It has no card, or that names no base.
        while (base := models[-1] / json.loads((models[-1] / "reindrive.json").read_bytes())["base"]).is_dir():
            if base.resolve() in models:
                break
            models.append(base.resolve())
    return models
