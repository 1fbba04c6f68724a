"""Many clips from few streets: each is reframed and recoloured, alike in its target, reference and pictures."""

from dataclasses import replace

import cv2
import numpy as np

from reindrive_scene.geometry import Array
from reindrive_training.data.clips import Clip, FramedStills

_INSERTED = 0.4
"""Of the windows on vehicles: those that are put on the road ahead, as a scenario would."""
_SOFT_COLOUR = 0.5
"""Of the rendered clips. Only some cameras have coloured fringes, so a model must not give them to every vehicle."""


def varied(take: FramedStills, size: tuple[int, int], random: np.random.Generator, *, on_vehicle: bool) -> Clip:
    clip = _reframed(take, size, random)
    if on_vehicle and clip.masks is None and random.random() < _INSERTED:
        road = random.uniform((0.3, 0.55), (0.6, 0.85)) * take.size
        clip = _inserted(clip, replace(take, centre=road).clip(size), random)
    return _recoloured_and_flipped(clip, random)


def _inserted(clip: Clip, street: Clip, random: np.random.Generator) -> Clip:
    """Part of `clip` in front of a `street` whose reference lacks it, as it lacks a scenario's vehicles.

    Otherwise a model learns to trust the reference where the two disagree, and paints the road over such vehicles.
    """
    size = np.array(clip.reference.shape[:2])
    centre = random.random(2) * size
    half = random.uniform(0.4, 1.2, 2) * size
    inside = np.square((np.indices(clip.reference.shape[:2]).transpose(1, 2, 0) - centre) / half).sum(-1) < 1
    return Clip(
        np.where(inside[..., None], clip.picture, street.picture),
        street.reference,
        np.where(inside[..., None], clip.recorded, street.recorded),
        [],
        np.where(inside, np.asarray(clip.inverse_depth), np.asarray(street.inverse_depth)),
    )


def _reframed(take: FramedStills, size: tuple[int, int], random: np.random.Generator) -> Clip:
    """A window of `size` near the take's centre, which may be zoomed out and may pan.

    Without panning, a model learns that little moves, and lets the reference show through a vehicle that rushes in.
    """
    zoom = random.uniform(1, 2) if random.random() < 0.3 else 1
    width, height = np.rint(np.multiply(size, min(zoom, *np.divide(take.size, size)))).astype(int).tolist()
    # A rendered picture has something to mend only near its vehicle.
    stray = 0.6 if take.stills[0].masks is None else 0.15
    centre = take.centre + random.uniform(-stray, stray, 2) * (width, height)
    pan = random.normal(0, 2, 2) * (width, height) * (random.random() < 0.4 and len(take.stills) > 1)
    centres = centre + np.linspace(-0.5, 0.5, len(take.stills))[:, None] * pan
    clip = replace(take, centre=centres).clip((width, height))
    if (width, height) == size:
        return clip

    def shrunk(video: Array, interpolation: int) -> Array:
        return np.stack([cv2.resize(frame, size, interpolation=interpolation) for frame in video])

    reference, recorded = shrunk(clip.reference[None], cv2.INTER_LINEAR)[0], shrunk(clip.recorded, cv2.INTER_LINEAR)
    if clip.masks is not None:
        masks = shrunk(clip.masks, cv2.INTER_NEAREST_EXACT)
        return Clip(shrunk(clip.picture, cv2.INTER_LINEAR), reference, recorded, [], masks=masks)
    inverse_depth = shrunk(np.asarray(clip.inverse_depth, np.float32), cv2.INTER_NEAREST_EXACT) * (size[0] / width)
    # The nearest pixel keeps the holes black.
    return Clip(shrunk(clip.picture, cv2.INTER_NEAREST_EXACT), reference, recorded, [], inverse_depth)


def _colour_softened(pixels: Array) -> Array:
    frames = [cv2.cvtColor(each, cv2.COLOR_RGB2YCrCb) for each in pixels.reshape(-1, *pixels.shape[-3:])]
    for frame in frames:
        frame[..., 1:] = cv2.GaussianBlur(frame[..., 1:], (0, 0), 1.5)
    return np.stack([cv2.cvtColor(each, cv2.COLOR_YCrCb2RGB) for each in frames]).reshape(pixels.shape)


def _recoloured_and_flipped(clip: Clip, random: np.random.Generator) -> Clip:
    """Pseudo-images get a further exposure of their own, so that the true one must be read from the reference."""

    def exposure(spread: float) -> Array:
        return np.exp(random.normal(0, spread) + random.normal(0, spread / 5, 3))

    colours = np.eye(3)[random.permutation(3) if random.random() < 0.5 else slice(None)] * exposure(0.2)
    flips = tuple(axis for axis, chance in ((-2, 0.5), (-3, 0.3 * (clip.masks is None))) if random.random() < chance)

    def changed(pixels: Array, colours: Array) -> Array:
        rows = cv2.transform(pixels.reshape(-1, *pixels.shape[-2:]), colours)
        return np.ascontiguousarray(np.flip(rows.reshape(pixels.shape), flips))

    reference, recorded = changed(clip.reference, colours), changed(clip.recorded, colours)
    if clip.masks is not None:
        # Cameras differ in contrast and in their black. With one camera's, a model would give every vehicle that.
        black, white = random.uniform(-0.2, 0.1), random.uniform(0.75, 1.4)
        curve = (
            255 * np.interp(np.linspace(0, 1, 256), (black, white), (0, 1)) ** np.exp(random.normal(0, 0.25))
        ).astype(np.uint8)
        picture, masks = changed(clip.picture, colours), np.flip(clip.masks, flips).copy()
        videos = [curve[each] for each in (picture, reference, recorded)]
        if random.random() < _SOFT_COLOUR:
            videos = list(map(_colour_softened, videos))
        return Clip(videos[0], videos[1], videos[2], [], masks=masks)
    inverse_depth = np.flip(np.asarray(clip.inverse_depth), tuple(axis + 1 for axis in flips))
    return Clip(changed(clip.picture, colours * exposure(0.15)), reference, recorded, [], inverse_depth)
