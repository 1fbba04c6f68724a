"""One training run: its processes, its folder, its randomness and its curves."""

import atexit
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed.nn  # Imported later, its default arguments would keep the process group's threads alive.
from accelerate import Accelerator
from accelerate.utils import InitProcessGroupKwargs, gather_object
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary

from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError
from reindrive_training.core.folder import claimed
from reindrive_training.core.settings import Settings

_Item = TypeVar("_Item")
_LONGEST_WAIT = timedelta(hours=6)
"""For another process. Accelerate allows ten minutes, which one download of the weights can exceed."""


def random_source(seed: int, purpose: str, *place: int) -> np.random.Generator:
    """Randomness that depends only on what it is for, so that neither resuming nor adding processes changes it."""
    return np.random.default_rng([seed, int.from_bytes(purpose.encode()), *place])


def draw_seed(random: np.random.Generator) -> int:
    return int(random.integers(2**63))


@dataclass
class TrainingRun:
    folder: Path
    settings: Settings
    accelerator: Any
    writer: Any = None
    """TensorBoard's, in the main process while it trains."""

    @property
    def device(self) -> torch.device:
        return self.accelerator.device

    @property
    def is_main(self) -> bool:
        return self.accelerator.is_main_process

    @property
    def dtype(self) -> torch.dtype:
        if self.settings.precision != "auto":
            return getattr(torch, self.settings.precision)
        native = self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float32

    def autocast(self) -> AbstractContextManager[Any]:
        # Without the cache of cast weights, which would go stale when a policy's weights are swapped.
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16, cache_enabled=False)

    def random(self, purpose: str, *place: int) -> np.random.Generator:
        return random_source(self.settings.seed, purpose, *place)

    def share(self, items: Sequence[_Item]) -> Sequence[_Item]:
        """This process's part of some work: a contiguous one, so that `gather` restores the order."""
        index = self.accelerator.process_index
        count = self.accelerator.num_processes
        return items[-(-index * len(items) // count) : -(-(index + 1) * len(items) // count)]

    def gather(self, items: list[_Item]) -> list[_Item]:
        """Every process's items, in every process. All of them must call it."""
        return gather_object(items)

    def means(self, rows: list[tuple[str, float]]) -> dict[str, float]:
        """Of every process's figures, by name. All of them must call it."""
        rows = self.gather(rows)
        return {name: float(np.mean([value for key, value in rows if key == name])) for name in sorted(dict(rows))}

    def log(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items() if self.writer else ():
            self.writer.add_scalar(name, value, step)

    def show(self, name: str, step: int, frames: Sequence[Array]) -> None:
        """Put uint8 RGB frames in TensorBoard as a video, and in samples/ as an animated PNG."""
        if not self.writer:
            return
        first, *rest = map(Image.fromarray, frames)
        animation: dict[str, Any] = {"save_all": True, "append_images": rest, "duration": 150, "loop": 0}
        (self.folder / "samples").mkdir(exist_ok=True)
        first.save(self.folder / "samples" / f"{name}-{step:06d}.png", compress_level=1, **animation)
        first.save(gif := io.BytesIO(), "GIF", **animation)
        image = Summary.Image(height=first.height, width=first.width, colorspace=3, encoded_image_string=gif.getvalue())
        self.writer.file_writer.add_summary(Summary(value=[Summary.Value(tag=name, image=image)]), step)


def local_run(folder: Path, settings: Settings) -> TrainingRun:
    """Join the launcher's processes, if there is one, and seed PyTorch alike in all of them."""
    patience = InitProcessGroupKwargs(timeout=_LONGEST_WAIT)
    accelerator = Accelerator(cpu=not torch.cuda.is_available(), kwargs_handlers=[patience])
    torch.manual_seed(settings.seed)
    return TrainingRun(folder, settings, accelerator)


@atexit.register
def _leave_processes() -> None:
    """A thread of the process group that outlives the interpreter aborts a run that has succeeded."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@contextmanager
def open_run(
    folder: str | os.PathLike[str], stage: str, settings: Settings, inputs: Mapping[str, Any], *, overwrite: bool
) -> Iterator[TrainingRun]:
    """Start a run in `folder`, or continue the one there if its `inputs` and settings are the same."""
    run = local_run(Path(folder), settings)
    asked = {"stage": stage, "inputs": dict(inputs), "settings": settings.model_dump(mode="json")}
    with ExitStack() as stack:
        refusals = []
        if run.is_main:
            try:
                stack.enter_context(claimed(run.folder, asked, overwrite=overwrite))
            except InputError as error:
                refusals.append(str(error))
        for refusal in run.gather(refusals):
            raise InputError(refusal)
        try:
            yield run
        except torch.OutOfMemoryError as error:
            raise InputError(
                f"{run.device} ran out of memory. Lower micro_batch or the clips' size, or train a LoRA"
            ) from error
