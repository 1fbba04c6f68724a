"""From noise to latents, on diffusers' schedulers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import diffusers
import numpy as np
import torch
from torch import Tensor

from reindrive_generator.vace.options import Options

SCHEDULERS = {"UniPCMultistepScheduler": "flow_shift", "FlowMatchEulerDiscreteScheduler": "shift"}
"""Those that a checkpoint may name, and what each calls the flow shift."""

Velocity = Callable[[Tensor, Tensor, int, bool], Tensor]
"""Takes latents, the timestep, the prompt (0, or 1 for the negative one) and whether to reuse the last step's work."""


@dataclass(frozen=True)
class Sampler:
    options: Options
    scheduler_config: dict[str, Any]

    def _scheduler(self) -> Any:
        steps, trained = self.options.steps, self.options.timesteps
        if trained:
            # Distilled weights predict the clean latents, which are then noised afresh. Given fewer steps than they
            # were trained with, they keep to timesteps that they know.
            places = np.arange(steps) * len(trained) / steps
            places = np.floor(places) if steps <= len(trained) else places
            scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=1.0, stochastic_sampling=True)
            scheduler.set_timesteps(sigmas=np.interp(places, np.arange(len(trained) + 1), [*trained, 0]) / 1000)
        else:
            kind = self.scheduler_config["_class_name"]
            shift = {SCHEDULERS[kind]: self.options.flow_shift} if self.options.flow_shift else {}
            scheduler = getattr(diffusers, kind).from_config(self.scheduler_config, **shift)
            scheduler.set_timesteps(steps)
        scheduler.set_begin_index(0)
        return scheduler

    @property
    def sigmas(self) -> Tensor:
        """The noise level at each step."""
        return self._scheduler().sigmas[: self.options.steps]

    def _reuses(self, step: int) -> bool:
        # The first fifth of the steps settle the layout and the last tenth the detail, so they always run in full.
        first = max(1, round(0.2 * self.options.steps))
        last = 0.9 * self.options.steps - 1
        return first <= step <= last and (step - first + 1) % self.options.step_cache != 0

    def sample(
        self, velocity: Velocity, shape: Sequence[int], noise: list[torch.Generator], known: Tensor | None = None
    ) -> Tensor:
        """Latents of `shape` for each source of noise. `known` fixes the frames that follow the reference."""
        options = self.options
        scheduler = self._scheduler()
        latents = torch.stack([torch.randn(*shape, generator=source, device=source.device) for source in noise])
        extra = {"generator": noise} if isinstance(scheduler, diffusers.FlowMatchEulerDiscreteScheduler) else {}
        for step, timestep in enumerate(scheduler.timesteps):
            # Filled, not copied: a copy to the GPU would wait for the work queued there.
            time = latents.new_full((), float(timestep))
            flow = velocity(latents, time, 0, self._reuses(step))
            if options.guidance > 1 and step < options.guided_share * options.steps:
                unguided = velocity(latents, time, 1, self._reuses(step))
                flow = unguided + options.guidance * (flow - unguided)
            if known is not None:
                fixed = slice(1, 1 + known.shape[2])
                flow[:, :, fixed] = (latents[:, :, fixed] - known) / float(scheduler.sigmas[step])
            latents = scheduler.step(flow, timestep, latents, return_dict=False, **extra)[0]
        return latents
