"""Caches and codec states give what one pass over the whole clip gives, in memory that does not grow."""

import gc
from dataclasses import replace

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKLWan
from torch.fx.experimental.proxy_tensor import make_fx

from reindrive_generator.vace import BlockCausal, speed
from reindrive_generator.vace.codec import WanCodec
from reindrive_generator.vace.conditioning import (
    ShotMaker,
    encode_control,
    latent_shape,
    reference_control,
    video_and_mask,
)
from reindrive_generator.vace.model import VaceModel
from reindrive_generator.vace.streams import CachedPass
from reindrive_generator.vace.tiny_codec import TinyAutoencoder, TinyCodec
from reindrive_scene.support.errors import InputError
from support.small_vace import random_conditions


def steps(generator, frames, seed=0):
    stream = generator.stream(seed=seed)
    return np.stack([stream.step(frame) for frame in frames])


@pytest.mark.parametrize(("chunk", "history"), [(1, 2), (3, 1), (2, 8)])
def test_cached_blocks_match_one_block_causal_pass(open_small, chunk, history):
    model = open_small(causal=True).model
    pattern, text = BlockCausal(chunk, history), model.texts[0]
    torch.manual_seed(0)
    latents, control = torch.randn(1, 16, 1 + 6 * chunk, 4, 6), torch.randn(1, 96, 1 + 6 * chunk, 4, 6)
    control[:, :, :1] = reference_control(latents[:, :, :1])
    timesteps = torch.zeros(1, latents.shape[2])
    timesteps[:, -chunk:] = 700
    whole = model.denoiser(latents, timesteps, control, text, attention=pattern)

    cached = CachedPass(model, text, pattern)
    cached.anchor(torch.randn(1, 16, 1, 4, 6))
    for start in range(1, latents.shape[2], chunk):
        if start in (1, 1 + 4 * chunk):
            cached.anchor(latents[:, :, :1])
        block = slice(start, start + chunk)
        velocity = cached(latents[:, :, block], timesteps[0, start], control[:, :, block])
        torch.testing.assert_close(velocity, whole[:, :, block], atol=1e-5, rtol=0)
        cached.remember(latents[:, :, block], control[:, :, block])


def test_a_chunked_clip_matches_sampling_with_no_cache(open_small):
    generator = open_small(causal=True, chunk=2, history=1, conditioning="pseudo")
    model, frames = generator.model, random_conditions(21)
    shots = list(map(ShotMaker(model.options), frames))
    done = model.codec.encode(shots[0].reference_video(model.device))
    control = encode_control(model.codec, *video_and_mask(shots, 21, model.device))
    control, noise = torch.cat([reference_control(done), control], dim=2), model.noise(3)

    def velocity(noisy, timestep, prompt, reuse):
        timesteps = torch.cat([torch.zeros(done.shape[2]), timestep.expand(2)])[None]
        so_far = (torch.cat([done, noisy], dim=2), timesteps, control[:, :, : timesteps.shape[1]])
        return model.denoiser(*so_far, model.texts[prompt], attention=BlockCausal(2, 1))[:, :, -2:]

    for _ in range(3):
        done = torch.cat([done, model.sampler.sample(velocity, latent_shape(control[:, :, :2]), [noise])], dim=2)
    expected = (model.codec.decode(done[:, :, 1:])[0].permute(1, 2, 3, 0).numpy() + 1) * 127.5
    assert np.abs(np.stack(list(generator.clip(frames, seed=3))) - expected).max() < 0.53


def test_a_stream_runs_past_the_end_of_diffusers_position_table(open_small):
    model = open_small().model
    latents, control, time = torch.randn(1, 16, 3, 4, 6), torch.randn(1, 96, 3, 4, 6), torch.tensor(500.0)
    early, late = (model.denoiser(latents, time, control, model.texts[0], position=at) for at in (0, 10_000_000))
    torch.testing.assert_close(late, early)


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_streaming_vae_matches_the_whole_clip_one(small_model, channels_last):
    vae = AutoencoderKLWan.from_pretrained(small_model / "vae")
    video = torch.rand(2, 3, 17, 32, 48) * 2 - 1
    raw = vae.encode(video).latent_dist.mode()
    mean, deviation = (torch.tensor(vae.config[key]).view(-1, 1, 1, 1) for key in ("latents_mean", "latents_std"))
    latents, decoded = (raw - mean) / deviation, vae.decode(raw).sample

    codec, encoding, decoding = WanCodec(vae, channels_last=channels_last), [], []
    pieces = [codec.encode(part, encoding) for part in video.split([1, 4, 12], dim=2)]
    torch.testing.assert_close(torch.cat(pieces, dim=2), latents, atol=1e-5, rtol=0)
    pieces = [codec.decode(part, decoding) for part in latents.split([2, 1, 2], dim=2)]
    torch.testing.assert_close(torch.cat(pieces, dim=2), decoded, atol=1e-4, rtol=0)


def test_the_tiny_vae_streams_as_it_runs_on_the_clip_so_far():
    torch.manual_seed(0)
    network = TinyAutoencoder()
    for name, weight in network.named_parameters():
        weight *= 1.5 if "weight" in name else 1
    codec = TinyCodec(network, torch.device("cpu"), torch.float32)
    video, state, end = torch.rand(1, 3, 13, 16, 16) * 2 - 1, [], 0
    for part in video.split([1, 4, 8], dim=2):
        end += part.shape[2]
        latents = codec.encode(part, state)
        torch.testing.assert_close(latents, codec.encode(video[:, :, :end])[:, :, -latents.shape[2] :])
    latents, state = torch.randn(1, 16, 3, 2, 2), []
    pieces = [codec.decode(part, state) for part in latents.split([1, 2], dim=2)]
    assert [piece.shape[2] for piece in pieces] == [1, 8]
    torch.testing.assert_close(torch.cat(pieces, dim=2), codec.decode(latents))


def test_drafts_leave_no_trace(open_small):
    generator, frames = open_small(causal=True, chunk=1, window=13, guidance=1), random_conditions(21)
    chunked = np.stack(list(generator.clip(frames, seed=5)))
    assert np.array_equal(steps(generator, frames, seed=5)[::4], chunked[::4])


@pytest.mark.parametrize("causal", [True, False])
def test_each_tick_answers_its_own_conditions(open_small, causal):
    generator, frames = open_small(causal=causal, steps=1, guidance=1), random_conditions(5)
    usual = steps(generator, frames)
    for tick, other in enumerate(random_conditions(5, seed=1)):
        changed = steps(generator, [*frames[:tick], replace(other, reference=frames[tick].reference)])
        assert np.array_equal(changed[:tick], usual[:tick])
        assert not np.array_equal(changed[tick], usual[tick])


@pytest.mark.parametrize("causal", [True, False])
def test_cameras_share_no_state_and_a_seed_repeats(open_small, causal):
    generator = open_small(causal=causal, steps=1, guidance=1)
    front, side = random_conditions(6), random_conditions(6, 32, 32, seed=1)
    one, two = generator.stream(seed=1), generator.stream(seed=2)
    interleaved = [(one.step(first), two.step(second)) for first, second in zip(front, side, strict=True)]
    assert np.array_equal([pair[0] for pair in interleaved], steps(generator, front, seed=1))
    assert not np.array_equal([pair[1] for pair in interleaved], steps(generator, side, seed=1))


@pytest.mark.parametrize("causal", [True, False])
def test_a_stream_refuses_another_camera_size(open_small, causal):
    stream = open_small(causal=causal, steps=1).stream()
    stream.step(random_conditions(1)[0])
    with pytest.raises(InputError, match="48x32 to 64x32"):
        stream.step(random_conditions(1, 64, 32)[0])


def test_the_anchor_follows_the_drive(open_small):
    generator, frames = open_small(causal=True, chunk=1, window=13, steps=1, guidance=1), random_conditions(17)
    fixed = [replace(frame, reference=frames[0].reference) for frame in frames]
    same = [np.array_equal(*pair) for pair in zip(generator.clip(frames), generator.clip(fixed), strict=True)]
    assert same == [True] * 9 + [False] * 8


def tensor_bytes():
    gc.collect()
    storages = (thing.untyped_storage() for thing in gc.get_objects() if type(thing) is torch.Tensor)
    return sum({storage._cdata: storage.nbytes() for storage in storages}.values())


def test_memory_stays_flat_and_is_released(open_small):
    generator, frame = open_small(causal=True, window=13, steps=1, guidance=1), random_conditions(1, 16, 16)[0]
    before = tensor_bytes()
    stream, held = generator.stream(), []
    for ticks in (13, 24):
        for _ in range(ticks):
            stream.step(frame)
        held.append(tensor_bytes())
    stream.close()
    assert held[0] == held[1] > tensor_bytes() == before


def test_a_recorded_pass_stays_right_as_the_stream_moves_on(open_small, monkeypatch):
    """A traced graph stands in for a CUDA graph: both replay fixed operations on fixed buffers, without Python."""
    generator, frames = open_small(causal=True, chunk=1, window=13, guidance=1), random_conditions(25, 16, 16)
    expected = list(generator.clip(frames))
    recordings = []

    def trace(function, *example):
        recordings.append(make_fx(lambda *inputs: function(*inputs))(*example))
        return recordings[-1]

    monkeypatch.setattr(VaceModel, "records_graphs", True)
    monkeypatch.setattr(speed, "record", trace)
    assert np.array_equal(list(generator.clip(frames)), expected)
    assert len(recordings) == 1
