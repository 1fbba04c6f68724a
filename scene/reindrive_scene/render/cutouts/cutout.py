"""An actor's pixels in one recorded image, with what is needed to show them from another place."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from reindrive_scene.geometry import Array
from reindrive_scene.render.projection import project_points


@dataclass(frozen=True, eq=False, kw_only=True)
class Cutout:
    pixels: Array
    """uint8 red, green, blue and opacity."""
    detail: float
    """Pixels to a metre."""
    projector: Array
    """From the actor's model to the recorded image, before `image_from_projected`."""
    image_from_projected: Array
    """A scale and an offset for each of u and v."""
    maps: Array
    """float32, on a coarser grid over `pixels`: whether it was in view, and the metres outside the model's outline."""
    paintable: Callable[[], Array]
    """Finds, on some such grid, where a vehicle's paint or a person's top may be."""
    _levels: dict[int, Array] = field(default_factory=dict, init=False, repr=False)

    def places(self, points: Array) -> Array:
        """(..., 2) pixels of (..., 3) points of the model. Those behind the camera are far outside."""
        u, v, inverse_depth = project_points(self.projector, points.reshape(-1, 3))
        (su, du), (sv, dv) = self.image_from_projected.tolist()
        places = np.stack([np.where(inverse_depth > 0, u * su + du, np.float32(-1e4)), v * sv + dv], axis=-1)
        return np.clip(places, -1e4, 1e4).reshape(*points.shape[:-1], 2)

    def reduced(self, detail: float, blur: float) -> Array:
        """Its pixels at about so many to a metre, if it has more. The camera's `blur` in pixels is put back."""
        level = max(int(2 * np.log2(self.detail / detail) - 0.5), 0)
        if level and level not in self._levels:
            size = [max(round(side * 0.5 ** (level / 2)), 2) for side in self.pixels.shape[1::-1]]
            self._levels[level] = cv2.resize(self.pixels, size, interpolation=cv2.INTER_AREA)
        pixels = self._levels[level] if level else self.pixels
        sigma = blur * pixels.shape[1] / self.pixels.shape[1] * np.sqrt(max((self.detail / detail) ** 2 - 1, 0))
        return cv2.GaussianBlur(pixels, (0, 0), sigma) if sigma > 0.4 else pixels

    def with_colours(self, colours: Array) -> "Cutout":
        return replace(self, pixels=np.dstack([np.clip(colours + 0.5, 0, 255).astype(np.uint8), self.pixels[..., 3]]))


def matted(image: Array, opacity: Array, body: Array) -> Array:
    """`Cutout.pixels`. Along the outline of the `body`, colours come from inside it, and so bring no background."""
    inner = cv2.erode(body, np.ones((3, 3), np.uint8)) / np.float32(255)
    weights = cv2.GaussianBlur(inner**4 + 0.01 * (body / np.float32(255)) ** 2, (0, 0), 1.2)
    spread = cv2.GaussianBlur(image * (inner**4 + 0.01 * (body / np.float32(255)) ** 2)[..., None], (0, 0), 1.2)
    mixed = np.clip(1.5 - 2 * inner, 0, 1) * (weights > 1e-5) * (opacity <= body)
    colours = cv2.blendLinear(cv2.convertScaleAbs(spread / (weights[..., None] + 1e-9)), image, mixed, 1 - mixed)
    return np.dstack([colours, opacity])


def signed_distance(mask: Array) -> Array:
    """Pixels outside its outline, and negative within."""
    outside, inside = (cv2.distanceTransform(each.view(np.uint8), cv2.DIST_L2, 3) for each in (~mask, mask))
    return np.minimum(outside, 1e4) - np.minimum(inside, 1e4) + mask - np.float32(0.5)
