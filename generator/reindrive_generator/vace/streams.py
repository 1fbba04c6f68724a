"""Generation by causal weights, a block at a time: in chunks for throughput, or in lockstep for policies."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from reindrive_generator.generator import Stream
from reindrive_generator.vace import speed
from reindrive_generator.vace.attention import BlockCausal, KeyValueCache
from reindrive_generator.vace.codec import FRAMES_PER_LATENT, State, frames_in
from reindrive_generator.vace.conditioning import (
    Shot,
    ShotMaker,
    encode_control,
    latent_shape,
    pictures,
    reference_control,
    video_and_mask,
)
from reindrive_generator.vace.denoiser import Text
from reindrive_generator.vace.model import VaceModel, running_on
from reindrive_scene.conditions import Conditions
from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError


class CachedPass:
    """The denoiser, for one prompt, against one camera's cache."""

    def __init__(self, model: VaceModel, text: Text, pattern: BlockCausal) -> None:
        self._model, self._text = model, text
        self.cache = KeyValueCache(pattern, model.denoiser.layers)
        self._replay: Callable[..., Tensor] | None = None

    def anchor(self, latent: Tensor) -> None:
        clean = latent.new_zeros(())
        self._model.denoiser(latent, clean, reference_control(latent), self._text, attention=self.cache.anchor)

    def __call__(self, latents: Tensor, timestep: Tensor, control: Tensor) -> Tensor:
        inputs = (latents, timestep, control, torch.full((), self.cache.position, device=latents.device))
        # Once the cache is full, every pass has the same shapes and addresses.
        if self._replay is None and self.cache.full and self._model.records_graphs:
            self._replay = speed.record(self._run, *inputs)
        return (self._replay or self._run)(*inputs)

    def _run(self, latents: Tensor, timestep: Tensor, control: Tensor, position: Tensor) -> Tensor:
        return self._model.denoiser(
            latents, timestep, control, self._text, attention=self.cache.read, position=position
        )

    def remember(self, latents: Tensor, control: Tensor) -> None:
        """Add a finished block to the cache."""
        cache = self.cache
        clean = latents.new_zeros(())
        self._model.denoiser(latents, clean, control, self._text, attention=cache.write, position=cache.position)
        cache.advance()


class CausalVideo:
    """One camera's video so far. What it holds does not grow."""

    def __init__(self, model: VaceModel, chunk: int, seed: int) -> None:
        self._model = model
        self._chunk = chunk
        self._noise = model.noise(seed)
        self._passes = [CachedPass(model, text, BlockCausal(chunk, model.options.history)) for text in model.texts]
        self._codec_states: list[State] = [[], [], []]
        self._latents = 0
        self._anchor_due = 0

    @property
    def block_frames(self) -> int:
        """How many frames the next block has."""
        return frames_in(self._chunk, first=not self._latents)

    def generate(self, shots: Sequence[Shot], *, draft: bool = False) -> Tensor:
        """The next block's frames, one for each shot. Short of a whole block, the last shot is held.

        Nothing of a `draft` is remembered: the next call generates that block again, from the same noise.
        """
        model = self._model
        if self._latents >= self._anchor_due:
            # The nearest recorded frame changes along the drive, so it is renewed as often as a clip's would be.
            reference = model.codec.encode(shots[0].reference_video(model.device))
            for cached in self._passes:
                cached.anchor(reference)
            self._anchor_due = self._latents + model.options.window // FRAMES_PER_LATENT

        *encoding, decoding = map(model.codec.draft, self._codec_states) if draft else self._codec_states
        control = encode_control(model.codec, *video_and_mask(shots, self.block_frames, model.device), encoding)
        noise_before = self._noise.get_state()
        latents = model.sampler.sample(
            lambda noisy, timestep, prompt, _: self._passes[prompt](noisy, timestep, control),
            latent_shape(control),
            [self._noise],
        )
        if draft:
            self._noise.set_state(noise_before)
        else:
            for cached in self._passes:
                cached.remember(latents, control)
            self._latents += self._chunk
        return model.codec.decode(latents, decoding)[0, :, : len(shots)]


def chunked_clip(model: VaceModel, conditions: Iterable[Conditions], seed: int) -> Iterator[Array]:
    source = map(ShotMaker(model.options), conditions)
    video = CausalVideo(model, model.options.chunk, seed)
    shots = list(islice(source, video.block_frames))
    finished: list[Array] = []
    while shots:
        with running_on(model.device):
            queued = video.generate(shots)
            camera = shots[0].camera
        # While the GPU works on that block, the caller takes the one before, and the next one's conditions are made.
        yield from finished
        shots = list(islice(source, video.block_frames))
        with running_on(model.device):
            finished = pictures(queued, camera)
    yield from finished


class CausalLockstep(Stream):
    """A latent spans four ticks, so the first three each answer from a draft of it, and the fourth settles it."""

    def __init__(self, model: VaceModel, seed: int) -> None:
        self._model = model
        self._shot = ShotMaker(model.options)
        self._video: CausalVideo | None = CausalVideo(model, 1, seed)
        self._shots: list[Shot] = []

    def step(self, conditions: Conditions) -> Array:
        if self._video is None:
            raise InputError("vace: this stream was closed, or an earlier tick of it failed. Start a new one")
        shots = [*self._shots, self._shot(conditions)]
        # A tick that fails leaves the caches half written, so the stream gets them back only when it succeeds.
        video = self._video
        self._video = None
        draft = len(shots) < video.block_frames
        with running_on(self._model.device):
            picture = pictures(video.generate(shots, draft=draft)[:, -1:], conditions.camera)[0]
        self._video = video
        self._shots = shots if draft else []
        return picture

    def close(self) -> None:
        self._video = None
