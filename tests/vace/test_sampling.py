"""Schedules, candidates and the options that trade exactness for speed."""

import numpy as np
import pytest
import torch

from reindrive_generator.vace import Denoiser
from reindrive_generator.vace.adapters import PUBLISHED
from reindrive_generator.vace.denoiser import StepCache
from reindrive_generator.vace.options import Options
from reindrive_generator.vace.sampler import Sampler
from reindrive_generator.vace.speed import fast_denoiser
from reindrive_scene.support.errors import InputError
from support.small_vace import random_conditions, small_transformer

UNIPC = {"_class_name": "UniPCMultistepScheduler", "prediction_type": "flow_prediction", "use_flow_sigmas": True}


def passes(**options):
    """The timestep, prompt and reuse of each pass that a sampler asks for."""
    asked = []

    def velocity(latents, timestep, prompt, reuse):
        asked.append((round(float(timestep), 1), prompt, reuse))
        return latents

    Sampler(Options(**options), UNIPC).sample(velocity, (1, 1, 2, 2), [torch.Generator()])
    return asked


@pytest.mark.parametrize(
    ("steps", "expected"), [(4, [1000, 937.5, 833.3, 625]), (2, [1000, 833.3]), (1, [1000]), (3, [1000, 937.5, 833.3])]
)
def test_distilled_weights_get_timesteps_they_were_trained_on(steps, expected):
    assert passes(**PUBLISHED["self-forcing"].recipe | {"steps": steps}) == [(time, 0, False) for time in expected]


def test_distilled_sampling_noises_each_prediction_afresh():
    sampler = Sampler(Options(timesteps=[1000, 600], steps=2, guidance=1), UNIPC)
    latents = sampler.sample(lambda noisy, *_: noisy / 2, (1, 1, 2, 2), [torch.Generator().manual_seed(0)])
    source = torch.Generator().manual_seed(0)
    first, second = (torch.randn(1, 1, 1, 2, 2, generator=source) for _ in range(2))
    torch.testing.assert_close(latents, (0.4 * first / 2 + 0.6 * second) * (1 - 0.6 / 2))


def test_flow_shift_moves_the_timesteps():
    assert [passes(steps=2, guidance=1, flow_shift=shift)[1][0] for shift in (1, 3)] == [500, 750]


def test_known_frames_come_out_as_they_went_in():
    known = torch.randn(1, 1, 2, 2, 2)
    latents = Sampler(Options(steps=5), UNIPC).sample(
        lambda noisy, *_: noisy.sin(), (1, 4, 2, 2), [torch.Generator()], known
    )
    torch.testing.assert_close(latents[:, :, 1:3], known)


def test_savings_are_off_until_asked_for():
    assert [(prompt, reuse) for _, prompt, reuse in passes()] == [(0, False), (1, False)] * 50
    assert [prompt for _, prompt, _ in passes(steps=4, guided_share=0.5)] == [0, 1, 0, 1, 0, 0]
    reused = [reuse for _, _, reuse in passes(steps=10, guidance=1, step_cache=2)]
    assert reused == [False, False, True, False, True, False, True, False, True, False]


def pass_inputs():
    torch.manual_seed(0)
    return torch.randn(1, 16, 3, 4, 6), torch.tensor(600.0), torch.randn(1, 96, 3, 4, 6), torch.randn(1, 7, 16)


def test_a_cached_step_stands_in_for_the_blocks():
    latents, timestep, control, prompt = pass_inputs()
    denoiser, cache = Denoiser(small_transformer()), StepCache()
    full = denoiser(latents, timestep, control, denoiser.read(prompt), step_cache=cache)
    cache.reuse = True
    torch.testing.assert_close(denoiser(latents, timestep, None, None, step_cache=cache), full)


@pytest.mark.parametrize(
    ("dtype", "fp8", "least", "most"),
    [(torch.bfloat16, False, 1e-4, 0.02), (torch.float16, False, 1e-5, 0.003), (torch.bfloat16, True, 0.01, 0.1)],
)
def test_lower_precisions_stay_close_to_float32(dtype, fp8, least, most):
    latents, timestep, control, prompt = pass_inputs()
    transformer = small_transformer()
    exact = transformer(latents, timestep[None], prompt, control_hidden_states=control).sample
    denoiser = fast_denoiser(Denoiser(transformer), torch.device("cpu"), dtype, fp8=fp8, compile=False)
    assert least < (denoiser(latents, timestep, control, denoiser.read(prompt)) - exact).norm() / exact.norm() < most


@pytest.mark.parametrize("timesteps", [(), (1000, 500)])
def test_candidates_share_one_condition_and_equal_single_clips(open_small, monkeypatch, timesteps):
    generator, frames = open_small(timesteps=timesteps), random_conditions(6)
    singles = [list(generator.clip(frames, seed=seed)) for seed in (4, 5, 6)]
    encode, encodings = generator.model.codec.encode, []
    monkeypatch.setattr(generator.model.codec, "encode", lambda video: encodings.append(video) or encode(video))
    candidates = list(generator.candidates(frames, seeds=[4, 5, 6]))
    assert len(encodings) == 3  # the reference, and the condition's two halves
    assert np.abs(np.array(candidates, int) - singles).max() <= 1
    assert np.abs(np.array(candidates[0], int) - candidates[1]).max() > 20
    with pytest.raises(InputError, match="1 to 49 frames, got 60"):
        next(generator.candidates(frames * 10, seeds=[0]))
