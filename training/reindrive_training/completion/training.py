"""Training the completer on a folder of meshes (paper, appendix A)."""

import hashlib
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field
from safetensors.numpy import load_file, save_file
from torch import Tensor

from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError, require_extra, suggestion
from reindrive_scene.support.files import new_file
from reindrive_scene.support.yaml_files import OneOrMore, validated
from reindrive_training.completion.completer import actor_from_network, network_from_actor, resampled
from reindrive_training.completion.meshes import VIEWPOINTS, MeshFile, find_meshes, scan_mesh
from reindrive_training.completion.network import AdaPoinTr, Architecture
from reindrive_training.completion.pairs import TrainingPairs, labelled
from reindrive_training.completion.points import chamfer
from reindrive_training.completion.weights import WEIGHTS_FILE, load_network, load_published, save_network
from reindrive_training.core.loader import Batch, Loader
from reindrive_training.core.loop import Task, fit, progress_bar
from reindrive_training.core.run import TrainingRun, open_run
from reindrive_training.core.settings import Config, Settings, settle

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 32
_SCORED_POINTS = 8192
_DECAY_EPOCHS, _LEAST_DECAY = 21, 0.02


class CompletionSettings(Settings):
    epochs: int = Field(600, ge=1)
    """An epoch is one sample for each mesh. They set the number of steps, unless that is given."""
    learning_rate: float = Field(1e-4, gt=0)
    decay: float = Field(0.9, gt=0, le=1)
    """What the rate is multiplied by in every 21 epochs."""
    weight_decay: float = Field(5e-4, ge=0)
    clip_norm: float = Field(10.0, gt=0)
    save_every: int = Field(1000, ge=1)
    evaluate_every: int = Field(1000, ge=1)
    noise: float = Field(0.004, ge=0, le=0.1)
    """The deviation of each scanned point, in vehicle lengths."""
    reshape: float = Field(0.0, ge=0, le=1)
    """The share of the samples that are bent into other vehicles, without which a few meshes are learnt by heart."""
    held_out: OneOrMore[str] = Field(default_factory=list)
    """Meshes, or folders of them, to score and not train on. By default a fifth of them, and at most 32."""
    architecture: dict[str, Any] = Field(default_factory=dict)
    """Keys of `Architecture`, which replace the model's."""


SMALL_SETTINGS = {
    "steps": 700,
    "batch_size": 4,
    "learning_rate": 3e-3,
    "schedule": "cosine",
    "warmup": 0.03,
    "decay": 1,
    "reshape": 0.9,
    "save_every": 350,
    "evaluate_every": 350,
}
SMALL_ARCHITECTURE = Architecture(
    input_points=192,
    centres=(48, 24),
    width=64,
    heads=2,
    encoder_depth=1,
    decoder_depth=1,
    summary=128,
    predicted_queries=96,
    sampled_queries=128,
    queries=224,
    denoising_queries=8,
    scale=8,
)


def _split(meshes: Sequence[MeshFile], settings: CompletionSettings, folder: Path) -> list[list[MeshFile]]:
    """The meshes to train on, and those held out."""
    held: set[MeshFile] = set()
    for name in settings.held_out:
        if not (named := {mesh for mesh in meshes if Path(mesh.name).is_relative_to(name)}):
            known = sorted({name for mesh in meshes for name in (mesh.name, mesh.name.partition("/")[0])})
            raise InputError(f"held_out: {folder} has no mesh {name!r}. {suggestion(name, known)}")
        held |= named
    if not held:
        count = min(math.ceil(_HELD_OUT_SHARE * len(meshes)), _MOST_HELD_OUT)
        held = set(sorted(meshes, key=lambda mesh: mesh.digest)[:count])
    if len(held) == len(meshes):
        raise InputError(f"held_out: leaves no mesh of {folder} to train on")
    return [[mesh for mesh in meshes if (mesh in held) == side] for side in (False, True)]


def _scanned(run: TrainingRun, meshes: Sequence[MeshFile]) -> list[Path]:
    """Scans are kept in the run's folder, so a stopped run makes only the rest."""
    paths = {mesh: run.folder / "scans" / f"{mesh.digest}.safetensors" for mesh in meshes}
    missing = [mesh for mesh in meshes if not paths[mesh].exists()]
    refusals = []
    run.accelerator.wait_for_everyone()
    with progress_bar(run) as progress:
        for mesh in progress.track(run.share(missing), description="scanning meshes"):
            try:
                with new_file(paths[mesh], overwrite=True) as partial:
                    save_file(scan_mesh(mesh.path), partial)
            except InputError as error:
                refusals.append(str(error))
    if refusals := run.gather(refusals):
        raise InputError("\n".join(refusals[:20]))
    return list(paths.values())


def _box_surface(size: Array, random: np.random.Generator) -> Array:
    points = random.uniform(-0.5, 0.5, (_SCORED_POINTS, 3))
    facing = random.choice(3, len(points), p=1 / size / np.sum(1 / size))
    points[np.arange(len(points)), facing] = random.choice([-0.5, 0.5], len(points))
    return (points + np.array([0, 0, 0.5])) * size


class _Completion(Task):
    def __init__(
        self,
        run: TrainingRun,
        settings: CompletionSettings,
        network: AdaPoinTr,
        trained: list[Path],
        held_out: list[Path],
    ) -> None:
        self.network = network.to(run.device)
        self._run = run
        self._settings = settings
        self._held_out = held_out
        self._meshes = len(trained)
        self._loader = Loader(run, TrainingPairs(trained, network.size, settings.noise, settings.reshape))
        self._baselines: dict[tuple[int, int], dict[str, float]] = {}

    def batches(self, step: int) -> Iterable[Batch]:
        return self._loader.batches(step)

    def losses(self, batch: Batch) -> Tensor:
        return self.network.losses(batch["points"], batch["whole"], batch["jitter"])

    def learning_rate(self, step: int, run: TrainingRun) -> float:
        epoch = step * run.settings.batch_size / self._meshes
        return super().learning_rate(step, run) * max(self._settings.decay ** (epoch / _DECAY_EPOCHS), _LEAST_DECAY)

    def export(self, folder: Path) -> None:
        save_network(self.network, folder)

    def evaluate(self, step: int) -> Mapping[str, float]:
        """Chamfer distances in thousandths of a vehicle's length, over every single view of the held-out meshes."""
        cases = [(mesh, view) for mesh in range(len(self._held_out)) for view in range(VIEWPOINTS)]
        scores = self._run.gather([self._score(*case) for case in self._run.share(cases)])
        figures = {f"chamfer_{name}": float(np.mean([score[name] for score in scores])) for name in scores[0]}
        wins = [score["completed"] < min(score["partial"], score["mirrored"]) for score in scores]
        return figures | {"share_of_views_won": float(np.mean(wins))}

    def _score(self, mesh: int, view: int) -> dict[str, float]:
        random = self._run.random("held out", mesh, view)
        device = self._run.device
        seen, whole, size = labelled(load_file(self._held_out[mesh]), [view], self._settings.noise, random)

        def distance(points: Array) -> float:
            clouds = (torch.tensor(cloud[None], dtype=torch.float32) for cloud in (points, whole[:_SCORED_POINTS]))
            return 1000 * float(chamfer(*(cloud.to(device) for cloud in clouds)))

        given = network_from_actor(resampled(seen, self.network.size.input_points, random), size)
        completed = self.network.complete(torch.from_numpy(given)[None].to(device))[0].cpu().numpy()
        if (mesh, view) not in self._baselines:
            # They get the whole scan, even where the network reads fewer of its points.
            mirrored = np.vstack([seen, seen * (1, -1, 1)])
            clouds = {"partial": seen, "mirrored": mirrored, "box": _box_surface(size, random)}
            self._baselines[mesh, view] = {name: distance(cloud) for name, cloud in clouds.items()}
        completed = actor_from_network(completed, size)
        learned = {"completed": distance(completed), "completed_and_partial": distance(np.vstack([seen, completed]))}
        return learned | self._baselines[mesh, view]


def train_completion(
    meshes: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str] | None = None,
    config: Config = None,
    steps: int | None = None,
    seed: int | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train a completer into `output`, or continue the run there. Returns results.json's content.

    `model` is `small` or `full` to start from scratch, a published AdaPoinTr .pth file, or an earlier run's folder.
    By default it is `full` on a GPU and `small` on a CPU.
    """
    require_extra("meshes", "trimesh", "collada")
    model = os.fspath(model or ("full" if torch.cuda.is_available() else "small"))
    start = None if model in ("small", "full") else Path(model)
    if start and not start.exists():
        raise InputError(f"--model {model}: is no file or folder. {suggestion(model, ['small', 'full'])}")
    earlier = load_network(start) if start and (start.is_dir() or start.suffix == ".safetensors") else None
    size = earlier.size if earlier else SMALL_ARCHITECTURE if model == "small" else Architecture()
    preset = SMALL_SETTINGS if size == SMALL_ARCHITECTURE else {}
    settings = settle(CompletionSettings, config, preset=preset, steps=steps, seed=seed)
    size = validated(size.model_dump() | settings.architecture, Architecture, "architecture")
    if earlier and size != earlier.size:
        raise InputError(f"{model}: its architecture cannot be changed")
    if earlier and start and Path(output).resolve() in (start.resolve(), start.resolve().parent):
        raise InputError(f"{output}: holds the model to start from. Choose another folder")
    loaded = earlier or (load_published(start, size) if start else None)
    trained, held_out = _split(find_meshes(Path(meshes)), settings, Path(meshes))
    by_epochs = math.ceil(settings.epochs * len(trained) / settings.batch_size)
    count = settings.steps if "steps" in settings.model_fields_set else by_epochs
    settings = settings.model_copy(update={"steps": count, "architecture": size.model_dump()})
    inputs = {
        "model": _digest((start / WEIGHTS_FILE if start.is_dir() else start).read_bytes()) if start else model,
        "meshes": _digest("".join(mesh.digest for mesh in trained + held_out).encode()),
        "held_out_meshes": [mesh.name for mesh in held_out],
    }
    with open_run(output, "completion", settings, inputs, overwrite=overwrite) as run:
        network = loaded or AdaPoinTr(size)
        paths = _scanned(run, trained + held_out)
        return fit(run, _Completion(run, settings, network, paths[: len(trained)], paths[len(trained) :]))


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()[:24]}"
