"""A frozen image backbone: any vision model that `transformers` loads."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoImageProcessor, AutoModel

from reindrive_generator.vace.conditioning import stretch
from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError

DEFAULT_BACKBONE = "facebook/dinov3-vith16plus-pretrain-lvd1689m"
_BATCH = 64


class Backbone:
    """Turns uint8 RGB images of any size into one vector each: a transformer's class token, or a CNN's pooled map.

    With `layers`, a transformer runs only that many, and the vector is the mean and the spread of its tokens.
    """

    def __init__(
        self,
        model: str = DEFAULT_BACKBONE,
        *,
        side: int = 224,
        layers: int | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.name = model
        self.side = side
        self._device = device
        try:
            processor = AutoImageProcessor.from_pretrained(model)
            network = AutoModel.from_pretrained(model)
        except (OSError, ValueError) as error:
            raise InputError(
                f"{model}: cannot be loaded as an image backbone ({str(error).strip().splitlines()[0]}). "
                "DINOv3 needs an approved request and `hf auth login`; facebook/dinov2-small needs neither"
            ) from error
        self.network = getattr(network, "vision_model", network).to(device).eval().requires_grad_(False)
        self._layers = layers
        if layers:
            stacks = [each for each in self.network.modules() if isinstance(each, torch.nn.ModuleList)]
            if (
                not stacks
                or len(stacks[0]) != getattr(self.network.config, "num_hidden_layers", None)
                or layers > len(stacks[0])
            ):
                raise InputError(f"{model}: is not a transformer of {layers} layers or more. Set `layers: none`")
            del stacks[0][layers:]
        self._mean, self._deviation = (
            255 * torch.tensor(values, device=device).view(-1, 1, 1)
            for values in (processor.image_mean, processor.image_std)
        )
        asks = "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if asks else {}

    def _run(self, pixels: Tensor, **options: bool) -> Any:
        return self.network(pixel_values=(pixels - self._mean) / self._deviation, **self._options, **options)

    def hidden_states(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Before the first layer and after each, for (images, 3, height, width) from 0 to 255. It takes gradients."""
        return tuple(self._run(pixels, output_hidden_states=True).hidden_states)

    @torch.no_grad()
    def __call__(self, images: Sequence[Array]) -> Tensor:
        """(images, width) float32."""
        vectors = []
        for start in range(0, len(images), _BATCH):
            squares = np.stack([stretch(image, (self.side, self.side)) for image in images[start : start + _BATCH]])
            pixels = torch.from_numpy(squares).to(self._device).permute(0, 3, 1, 2)
            output = self._run(pixels)
            tokens = output.last_hidden_state
            if self._layers:
                vectors.append(torch.cat(torch.std_mean(tokens[:, 1:].float(), dim=1), dim=1))
            else:
                vectors.append((tokens[:, 0] if tokens.ndim == 3 else output.pooler_output.flatten(1)).float())
        return torch.cat(vectors)
