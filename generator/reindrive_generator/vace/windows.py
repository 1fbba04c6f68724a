"""Generation by weights that see a whole window at once: clips of any length, and a slower lockstep."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from reindrive_generator.generator import Stream
from reindrive_generator.vace.codec import FRAMES_PER_LATENT
from reindrive_generator.vace.conditioning import (
    Shot,
    ShotMaker,
    encode_control,
    latent_shape,
    pictures,
    reference_control,
    video_and_mask,
)
from reindrive_generator.vace.denoiser import StepCache
from reindrive_generator.vace.model import VaceModel, running_on
from reindrive_scene.conditions import Conditions
from reindrive_scene.geometry import Array

KEPT_FRAMES = 5
"""Finished frames that a window starts from."""
FADED_FRAMES = 4
"""Frames after those that both windows generate, and that fade from one to the other."""


def window_control(model: VaceModel, shots: Sequence[Shot], kept: Tensor | None = None) -> Tensor:
    """A window's encoded condition, its reference first. The video `kept` takes the place of the first shots."""
    video, mask = video_and_mask(shots, len(shots) + (1 - len(shots)) % FRAMES_PER_LATENT, model.device)
    if kept is not None:
        video[:, :, : kept.shape[2]], mask[:, :, : kept.shape[2]] = kept, 0
    reference = model.codec.encode(shots[0].reference_video(model.device))
    return torch.cat([reference_control(reference), encode_control(model.codec, video, mask)], dim=2)


def sample_window(
    model: VaceModel, control: Tensor, noise: list[torch.Generator], known: Tensor | None = None
) -> Tensor:
    """One candidate's latents, the reference's first, for each source of noise."""
    caches = [StepCache() if model.options.step_cache > 1 else None for _ in model.texts]

    def velocity(latents: Tensor, timestep: Tensor, prompt: int, reuse: bool) -> Tensor:
        if cache := caches[prompt]:
            cache.reuse = reuse
        return model.denoiser(latents, timestep, control, model.texts[prompt], step_cache=cache)

    return model.sampler.sample(velocity, latent_shape(control), noise, known)


def generate_window(
    model: VaceModel, shots: Sequence[Shot], noise: torch.Generator, kept: Tensor | None = None
) -> Tensor:
    """A video with one frame for each shot, which starts with the frames `kept`."""
    # The mask asks the model to keep those frames. Fixing their latents as well holds weights to it that were
    # fine-tuned with no mask.
    known = None if kept is None else model.codec.encode(kept)
    latents = sample_window(model, window_control(model, shots, kept), [noise], known)
    return model.codec.decode(latents[:, :, 1:])[:, :, : len(shots)]


def windowed_clip(model: VaceModel, conditions: Iterable[Conditions], seed: int) -> Iterator[Array]:
    source = map(ShotMaker(model.options), conditions)
    noise = model.noise(seed)
    shots = list(islice(source, model.options.window))
    overlap = KEPT_FRAMES + FADED_FRAMES
    tail = None
    while shots:
        with running_on(model.device):
            video = generate_window(model, shots, noise, None if tail is None else tail[:, :, :KEPT_FRAMES])
            if tail is not None:
                share = torch.linspace(0, 1, FADED_FRAMES + 2, device=model.device)[1:-1, None, None]
                video[:, :, :KEPT_FRAMES] = tail[:, :, :KEPT_FRAMES]
                video[:, :, KEPT_FRAMES:overlap] = tail[:, :, KEPT_FRAMES:].lerp(
                    video[:, :, KEPT_FRAMES:overlap], share
                )
        fresh = list(islice(source, model.options.window - overlap))
        unsent = slice(0 if tail is None else KEPT_FRAMES, -FADED_FRAMES if fresh else None)
        with running_on(model.device):
            finished = pictures(video[0, :, unsent], shots[0].camera)
            tail = video[:, :, -overlap:].clone()
        del video
        yield from finished
        shots = shots[-overlap:] + fresh if fresh else []


class WindowedLockstep(Stream):
    """Each tick generates a short window: the last picture, then this tick's conditions held for one latent."""

    def __init__(self, model: VaceModel, seed: int) -> None:
        self._model = model
        self._noise = model.noise(seed)
        self._shot = ShotMaker(model.options)
        self._last: Tensor | None = None

    def step(self, conditions: Conditions) -> Array:
        shots = [self._shot(conditions)] * (1 if self._last is None else 1 + FRAMES_PER_LATENT)
        with running_on(self._model.device):
            self._last = generate_window(self._model, shots, self._noise, self._last)[:, :, -1:]
            return pictures(self._last[0], conditions.camera)[0]

    def close(self) -> None:
        self._last = None
