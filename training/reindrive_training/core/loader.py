"""Samples that depend only on the seed and their number, whoever prepares them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from reindrive_scene.support.errors import InputError
from reindrive_training.core.run import TrainingRun, random_source

Batch = dict[str, Tensor]
Draw = Callable[[np.random.Generator, int], Mapping[str, Any]]
"""Makes a sample's arrays from its own randomness and its number in the run. With workers, it must be picklable."""


@dataclass(frozen=True)
class _Samples:
    draw: Draw
    seed: int

    def __getitem__(self, number: int) -> Mapping[str, Any]:
        return self.draw(random_source(self.seed, "sample", number), number)


def micro_batches(run: TrainingRun, step: int) -> list[list[int]]:
    """The numbers of this process's samples in an update."""
    size, micro = run.settings.batch_size, run.settings.micro_batch
    own = run.share(range(step * size, (step + 1) * size))
    return [list(own[start : start + micro]) for start in range(0, len(own), micro)]


class Loader:
    """This process's micro-batches, on its device. Steps are asked for in order, from any first one."""

    def __init__(self, run: TrainingRun, draw: Draw) -> None:
        self._run = run
        self._samples = _Samples(draw, run.settings.seed)
        self._source: Iterator[Batch] | None = None

    def batches(self, step: int) -> Iterator[Batch]:
        settings, device = self._run.settings, self._run.device
        if self._source is None:
            loader = DataLoader(
                self._samples,
                batch_sampler=(
                    numbers for later in range(step, settings.steps) for numbers in micro_batches(self._run, later)
                ),
                num_workers=settings.workers,
                # The renderer's threads would not survive a fork.
                multiprocessing_context="spawn" if settings.workers else None,
                pin_memory=device.type == "cuda",
                generator=torch.Generator(),  # or starting it would draw from the model's randomness
            )
            self._source = iter(loader)
        for _ in micro_batches(self._run, step):
            try:
                batch = next(self._source)
            except InputError as error:  # a worker's message comes wrapped in its traceback
                raise InputError(str(error).strip().rpartition("InputError: ")[2]) from error
            yield {name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()}
