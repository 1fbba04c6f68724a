"""The paper's generator."""

from collections.abc import Iterable, Iterator, Sequence

from reindrive_generator.generator import Generator, Stream
from reindrive_generator.vace.conditioning import CHANNELS, ShotMaker, pictures
from reindrive_generator.vace.model import VaceModel, running_on
from reindrive_generator.vace.streams import CausalLockstep, chunked_clip
from reindrive_generator.vace.windows import WindowedLockstep, sample_window, window_control, windowed_clip
from reindrive_scene.conditions import Conditions
from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError


class Vace(Generator):
    """Wan 2.1 VACE. Call it from one thread at a time."""

    def __init__(self, model: VaceModel, name: str) -> None:
        self.model, self.name = model, name
        self.channels = CHANNELS[model.options.conditioning]

    def stream(self, *, seed: int = 0) -> Stream:
        return (CausalLockstep if self.model.options.causal else WindowedLockstep)(self.model, seed)

    def clip(self, conditions: Iterable[Conditions], *, seed: int = 0) -> Iterator[Array]:
        return (chunked_clip if self.model.options.causal else windowed_clip)(self.model, conditions, seed)

    def candidates(
        self, conditions: Sequence[Conditions], *, seeds: Sequence[int], batch_size: int = 2
    ) -> Iterator[list[Array]]:
        """For each seed, the pictures of one window. Its condition is encoded once, for all of them."""
        model = self.model
        if model.options.causal:
            raise InputError("vace: candidates are whole windows. Open the generator with causal=false")
        if not 1 <= len(conditions) <= model.options.window:
            raise InputError(f"vace: candidates have 1 to {model.options.window} frames, got {len(conditions)}")
        with running_on(model.device):
            control = window_control(model, list(map(ShotMaker(model.options), conditions)))
        for start in range(0, len(seeds), batch_size):
            with running_on(model.device):
                batch = sample_window(model, control, [model.noise(seed) for seed in seeds[start : start + batch_size]])
            for latents in batch.split(1):
                with running_on(model.device):
                    video = model.codec.decode(latents[:, :, 1:])[0, :, : len(conditions)]
                    finished = pictures(video, conditions[0].camera)
                yield finished
