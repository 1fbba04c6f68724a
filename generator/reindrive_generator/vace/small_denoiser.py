"""What a transformer that was trained from scratch on small crops needs around the forward pass."""

from typing import Any

from torch import Tensor

from reindrive_generator.vace.conditioning import in_latents
from reindrive_generator.vace.denoiser import Denoiser, Text
from reindrive_generator.vace.options import SamplingRecipe
from reindrive_generator.vace.tiles import Tiles

_ESTIMATE_VARIANCE = 0.01


def _flow_towards(estimate: Tensor, latents: Tensor, sigmas: Tensor) -> Tensor:
    """The velocity if the clean latents are spread normally around `estimate`.

    A narrow transformer then need carry neither the noise nor the control video to its output.
    """
    spread = (1 - sigmas) * _ESTIMATE_VARIANCE
    return ((sigmas - spread) * latents - sigmas * estimate) / ((1 - sigmas) * spread + sigmas**2)


class SmallDenoiser(Denoiser):
    def __init__(self, transformer: Any, recipe: SamplingRecipe) -> None:
        super().__init__(transformer)
        self._predicts, self._tile = recipe.predicts, in_latents(recipe.tile)

    def forward(self, latents: Tensor, timesteps: Tensor, control: Tensor, text: Text, **options: Any) -> Tensor:
        if self._tile and len(tiles := Tiles(latents, self._tile)) > 1:
            inputs = tiles.split(latents), tiles.repeat(timesteps), tiles.split(control)
            return tiles.join(self(*inputs, text, **options))
        output = super().forward(latents, timesteps, control, text, **options)
        if self._predicts == "flow":
            return output
        kept, guiding = control.split(latents.shape[1], dim=1)[:2]
        sigmas = timesteps.view(len(timesteps) if timesteps.ndim else 1, 1, -1, 1, 1) / 1000
        return _flow_towards(kept + guiding + output, latents, sigmas)


def make_denoiser(transformer: Any, recipe: SamplingRecipe) -> Denoiser:
    is_plain = recipe.predicts == "flow" and recipe.tile is None
    return Denoiser(transformer) if is_plain else SmallDenoiser(transformer, recipe)
