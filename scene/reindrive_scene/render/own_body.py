"""The ego's own bonnet, for a camera that sits where a recorded one did."""

import functools

import cv2
import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, Size
from reindrive_scene.render.sources import Library
from reindrive_scene.render.street import StreetPicture
from reindrive_scene.views import EGO, View


def draw_own_body(picture: StreetPicture, library: Library, ego_size: Size) -> Array | None:
    """Paste it from the nearest recorded images, and return its mask, if they show any."""
    canvas, view = picture.canvas, picture.neighbours[0][0]
    camera = canvas.camera
    if not (view.owners[-1] == EGO).any() or not np.allclose(
        camera.ego_from_camera, view.camera.ego_from_camera, atol=1e-3
    ):
        return None
    body = cv2.blur((view.owners == EGO).view(np.uint8) * np.uint8(255), (2, 2))
    cover = cv2.remap(
        body, _lookup(camera.lens, view.map_camera.lens), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    mask = cover > 127
    top = int((cover > 0).any(axis=1).argmax())
    if canvas.rgb is not None:
        # What it mirrors changes from one image to the next, so they fade into each other.
        colours = np.zeros(canvas.rgb[top:].shape, np.float32)
        for neighbour, share in picture.neighbours:
            image_camera, pixels = library.pixels(neighbour, camera.fx)
            colours += np.float32(share) * _remapped(pixels, _lookup(camera.lens, image_camera.lens)[top:])
        opacity = cover[top:] / np.float32(255)
        canvas.rgb[top:] = cv2.blendLinear(cv2.convertScaleAbs(colours), canvas.rgb[top:], opacity, 1 - opacity)
    # Its true shape is not known, so it lies on the roof of the ego's box.
    falling = -(camera.ego_from_camera[2, :2] @ camera.rays[:, mask] + camera.ego_from_camera[2, 2])
    drop = max(camera.ego_from_camera[2, 3] - ego_size[2], 0.1)
    canvas.inverse_depth[mask] = np.maximum(falling / drop, 1.0)
    canvas.instances[mask] = 0
    return mask


def reference_image(camera: Camera, view: View, library: Library) -> Array:
    """A recorded image, cropped and scaled like the camera where it can be, or else to the camera's shape."""
    image_camera, pixels = library.pixels(view, camera.fx)
    where = _lookup(camera.lens, image_camera.lens)
    if not (
        where[..., 0].min() > -1
        and where[..., 0].max() < image_camera.width
        and where[..., 1].min() > -1
        and where[..., 1].max() < image_camera.height
    ):
        where = _lookup(image_camera.resized(camera.width, camera.height).lens, image_camera.lens)
    return _remapped(pixels, where)


def _remapped(pixels: Array, where: Array) -> Array:
    image = cv2.remap(pixels[..., None].view(np.uint8), where, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return cv2.cvtColor(image, cv2.COLOR_RGBA2RGB)


@functools.lru_cache(32)
def _lookup(lens: tuple[float, ...], source_lens: tuple[float, ...]) -> Array:
    """For each pixel of one lens, the pixel of another that looks the same way."""
    camera, source = (
        Camera(
            name="lens",
            width=int(width),
            height=int(height),
            fx=fx,
            fy=fy,
            cx=cx,
            cy=cy,
            distortion=tuple(terms),
            ego_from_camera=np.eye(4),
        )
        for width, height, fx, fy, cx, cy, *terms in (lens, source_lens)
    )
    pixels = source.project(np.dstack([*camera.rays, np.ones(camera.rays.shape[1:])]))
    return np.nan_to_num(pixels, nan=-9).astype(np.float32)
