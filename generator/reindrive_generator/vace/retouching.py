"""The small model as a generator: `reproject`'s picture, retouched where it is drawn or unknown."""

from collections.abc import Iterator

import cv2
import numpy as np
import torch

from reindrive_generator.generator import Generator, Stream
from reindrive_generator.reproject import Reproject
from reindrive_generator.vace.conditioning import GRID, images_of, pixels_of
from reindrive_generator.vace.model import running_on
from reindrive_generator.vace.retoucher import DRAWN, UNKNOWN, Retoucher, control_of, masks_of, retouched
from reindrive_scene.conditions import Channel, Conditions
from reindrive_scene.geometry import Array

_MASKS = (Channel.UNKNOWN, Channel.EDITED, Channel.CLASSES, Channel.INSTANCES)
_MARGIN = 2
"""Cells of the grid around what is retouched. They hold its shade, and what the network needs to see."""


def picture_and_masks(conditions: Conditions) -> tuple[Array, Array]:
    """What the conditioning `rendered` consists of."""
    images = images_of(conditions, Retouching.channels)
    return Reproject().step(conditions), masks_of(*(images[channel] for channel in _MASKS))


def _windows(masks: Array) -> Iterator[tuple[slice, slice]]:
    """Rectangles on the grid that hold every pixel that may change. They do not overlap."""
    marked = masks[..., UNKNOWN] | masks[..., DRAWN]
    cells = marked.reshape(len(marked) // GRID, GRID, -1).max(1).reshape(len(marked) // GRID, -1, GRID).max(2)
    cells = cv2.dilate(cells, np.ones((2 * _MARGIN + 1,) * 2, np.uint8))
    while True:
        boxes = cv2.connectedComponentsWithStats(cells)[2][1:].tolist()
        if all(width * height == area for _, _, width, height, area in boxes):
            break
        for left, top, width, height, _ in boxes:
            cells[top : top + height, left : left + width] = 1
    for left, top, width, height, _ in boxes:
        yield np.s_[GRID * top : GRID * (top + height), GRID * left : GRID * (left + width)]


class Retouching(Generator, Stream):
    """It works at the camera's own size, and uses neither noise nor earlier frames, so it is its own stream."""

    channels = Reproject.channels | frozenset(_MASKS)

    def __init__(self, network: Retoucher, name: str) -> None:
        self._network, self.name = network, name

    def stream(self, *, seed: int = 0) -> Stream:
        return self

    def step(self, conditions: Conditions) -> Array:
        height, width, device = conditions.camera.height, conditions.camera.width, self._network.device
        picture, masks = (
            cv2.copyMakeBorder(each, 0, -height % GRID, 0, -width % GRID, cv2.BORDER_REPLICATE)
            for each in picture_and_masks(conditions)
        )
        with running_on(device):
            for window in _windows(masks):
                control = control_of(
                    *(torch.from_numpy(each[window])[None, None].to(device) for each in (picture, masks))
                )
                picture[window] = pixels_of(retouched(self._network(control), control)[0])[0]
        return np.ascontiguousarray(picture[:height, :width])
