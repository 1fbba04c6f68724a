"""The training loop."""

import json
import math
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from reindrive_scene.support.errors import InputError
from reindrive_training.core import folder
from reindrive_training.core.loader import Batch
from reindrive_training.core.run import TrainingRun, draw_seed
from reindrive_training.core.soap import LEAST_WARMUP, Soap


class Diverged(InputError):
    """The loss, its gradient or the weights stopped being finite."""


class Task(ABC):
    """What a stage supplies. Every process calls every method but `export`."""

    network: nn.Module
    """On the run's device. Its parameters that require gradients are trained and saved, and its buffers saved."""

    @abstractmethod
    def batches(self, step: int) -> Iterable[Batch]:
        """This process's micro-batches for an update. If no process has any, the weights stay as they are."""

    @abstractmethod
    def losses(self, batch: Batch) -> Tensor:
        """One loss for each sample. The update follows their mean over all batches and processes."""

    @abstractmethod
    def export(self, folder: Path) -> None:
        """Write the model as its users load it."""

    def evaluate(self, step: int) -> Mapping[str, float]:
        """Figures for the curves and results.json. It runs without gradients, on the network in eval mode."""
        return {}

    def after_update(self, step: int) -> None:  # noqa: B027
        """Called with the number of steps done."""

    def extra_state(self) -> Mapping[str, Tensor]:
        """Further tensors to save, which resuming fills in place."""
        return {}

    def learning_rate(self, step: int, run: TrainingRun) -> float:
        settings = run.settings
        warmup = max(math.ceil(settings.warmup * settings.steps), LEAST_WARMUP if settings.optimizer == "soap" else 0)
        if step < warmup:
            return settings.learning_rate * (step + 1) / warmup
        done = (step - warmup) / (settings.steps - warmup) if settings.schedule == "cosine" else 0
        return settings.learning_rate * (1 + math.cos(math.pi * done)) / 2


class Trainer:
    """Gradients are summed once an update, not by DDP, so processes may run different numbers of passes."""

    def __init__(self, run: TrainingRun, task: Task) -> None:
        self.run, self.task = run, task
        self.weights = {name: weight for name, weight in task.network.named_parameters() if weight.requires_grad}
        kind = Soap if run.settings.optimizer == "soap" else partial(torch.optim.AdamW, fused=True)
        self.optimizer = kind(self.weights.values(), weight_decay=run.settings.weight_decay)
        self.step = 0
        self.history: list[dict[str, float]] = []

    def update(self) -> dict[str, float]:
        run = self.run
        task = self.task
        weights = list(self.weights.values())
        torch.manual_seed(draw_seed(run.random("dropout", self.step, run.accelerator.process_index)))
        task.network.train()
        totals = torch.zeros(2, device=run.device)
        waited = 0.0
        asked = time.perf_counter()
        for batch in task.batches(self.step):
            waited += time.perf_counter() - asked
            with run.autocast():
                losses = task.losses(batch)
            losses.sum().backward()
            totals[0] += losses.detach().sum()
            totals[1] += len(losses)
            asked = time.perf_counter()
        total, count = run.accelerator.reduce(totals, "sum").tolist()
        figures = {"seconds_for_batches": waited}
        if count:
            for weight in weights:
                weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
                if run.accelerator.num_processes > 1:
                    torch.distributed.all_reduce(weight.grad)
                weight.grad /= count
            norm = float(nn.utils.clip_grad_norm_(weights, run.settings.clip_norm))
            if not math.isfinite(total + norm):
                raise self._diverged("loss" if not math.isfinite(total) else "gradient")
            rate = self.optimizer.param_groups[0]["lr"] = task.learning_rate(self.step, run)
            self.optimizer.step()
            self.optimizer.zero_grad()
            figures |= {"loss": total / count, "gradient_norm": norm, "learning_rate": rate}
        self.step += 1
        task.after_update(self.step)
        return figures

    def evaluate(self) -> dict[str, float]:
        self.task.network.eval()
        with torch.no_grad(), self.run.autocast():
            figures = {name: float(value) for name, value in self.task.evaluate(self.step).items()}
        self.history.append({"step": self.step, **figures})
        self.run.log(self.step, {f"evaluation/{name}": value for name, value in figures.items()})
        return figures

    def _diverged(self, what: str) -> Diverged:
        path = self.run.folder / folder.CHECKPOINT_FILE
        kept = f"The last good checkpoint is {path}" if path.exists() else "Nothing had been saved yet"
        return Diverged(f"the {what} is not finite at step {self.step + 1}. {kept}. Try a lower learning_rate")

    def _live_state(self) -> dict[str, Tensor]:
        network = {**self.weights, **dict(self.task.network.named_buffers())}
        return {f"network/{name}": tensor for name, tensor in network.items()} | {
            f"task/{name}": tensor for name, tensor in self.task.extra_state().items()
        }

    def save(self) -> None:
        if not torch.stack([weight.isfinite().all() for weight in self.weights.values()]).all():
            raise self._diverged("model")
        if self.run.is_main:
            progress = json.dumps({"step": self.step, "history": self.history}).encode()
            tensors = self._live_state() | {"progress": torch.frombuffer(bytearray(progress), dtype=torch.uint8)}
            for name, weight in self.weights.items():
                state = self.optimizer.state.get(weight, {})
                tensors |= {f"optimizer/{name}/{key}": each for key, each in state.items()}
            folder.save_checkpoint(self.run.folder, tensors)
            self.export()
        self.run.accelerator.wait_for_everyone()

    def export(self) -> None:
        with folder.exporting(self.run.folder) as scratch:
            self.task.export(scratch)
        folder.write_json(self.run.folder / folder.RESULTS_FILE, self.results)

    @property
    def results(self) -> dict[str, Any]:
        return {"format_version": folder.RUN_FORMAT, "step": self.step, "evaluations": self.history}

    @torch.no_grad()
    def resume(self) -> None:
        tensors = folder.load_checkpoint(self.run.folder)
        if tensors is None:
            return
        for name, tensor in self._live_state().items():
            if name not in tensors or tensors[name].shape != tensor.shape:
                raise InputError(f"{self.run.folder}: its checkpoint is of another model ({name}). Pass --overwrite")
            tensor.copy_(tensors[name])
        for path, tensor in tensors.items():
            if path.startswith("optimizer/"):
                _, name, key = path.split("/")
                self.optimizer.state[self.weights[name]][key] = tensor.to(self.run.device, copy=True)
        progress = json.loads(tensors["progress"].numpy().tobytes())
        self.step, self.history = progress["step"], progress["history"]


@contextmanager
def _curves(run: TrainingRun, step: int) -> Iterator[None]:
    # What a killed run logged after its last checkpoint is dropped from the curves.
    run.writer = SummaryWriter(str(run.folder / "curves"), purge_step=step + bool(step)) if run.is_main else None
    try:
        yield
    finally:
        if run.writer:
            run.writer.close()
        run.writer = None


@contextmanager
def progress_bar(run: TrainingRun) -> Iterator[Progress]:
    """It shows only on the main process's terminal."""
    hidden = not (run.is_main and sys.stderr.isatty())
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), disable=hidden) as progress:
        yield progress


def fit(run: TrainingRun, task: Task) -> dict[str, Any]:
    """Train to the settings' last step, from the folder's checkpoint if it has one. Returns results.json's content."""
    settings = run.settings
    trainer = Trainer(run, task)
    trainer.resume()
    if trainer.step >= settings.steps:
        if run.is_main:  # it may have been killed between saving and exporting
            trainer.export()
        return trainer.results

    def evaluate() -> None:
        figures = ", ".join(f"{name} {value:.4g}" for name, value in trainer.evaluate().items())
        if figures and run.is_main:
            print(f"step {trainer.step}: {figures}", file=sys.stderr, flush=True)

    with _curves(run, trainer.step), progress_bar(run) as progress:
        bar = progress.add_task("training", total=settings.steps, completed=trainer.step)
        if not trainer.step:
            evaluate()
        while trainer.step < settings.steps:
            started = time.perf_counter()
            figures = trainer.update() | {"seconds": time.perf_counter() - started}
            run.log(trainer.step, {f"training/{name}": value for name, value in figures.items()})
            progress.update(bar, advance=1, description=f"loss {figures['loss']:.4f}" if "loss" in figures else None)
            last = trainer.step == settings.steps
            if last or trainer.step % settings.evaluate_every == 0:
                evaluate()
            if last or trainer.step % settings.save_every == 0:
                trainer.save()
    return trainer.results
