"""Pictures stay with their conditions, in time and across the image.

Random weights cannot show that, so a lossless codec and a denoiser that copies its control stand in for them.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from reindrive_generator.vace import Vace, streams
from reindrive_generator.vace.codec import Codec
from reindrive_generator.vace.conditioning import ShotMaker, video_and_mask, working_size
from reindrive_generator.vace.model import VaceModel
from reindrive_generator.vace.options import Options
from reindrive_generator.vace.sampler import Sampler
from reindrive_scene.camera import Camera
from support.small_vace import random_conditions

CPU = torch.device("cpu")


class Lossless(Codec):
    def encode(self, video, state=None):
        state = [] if state is None else state
        if not state:
            video = torch.cat([video[:, :, :1]] * 3 + [video], dim=2)
        state[:] = ["started"]
        return F.pixel_unshuffle(video.transpose(1, 2).unflatten(1, (-1, 4)).flatten(2, 3), 8).transpose(1, 2)

    def decode_one(self, latent, state):
        frames = F.pixel_shuffle(latent[:, :, 0], 8).unflatten(1, (4, 3)).transpose(1, 2)
        frames, state[:] = frames if state else frames[:, :, 3:], ["started"]
        return frames


class Copier:
    """Its clean latents are the control's two halves together, brightened by the next of `tints` if it has any."""

    layers = 0

    def __init__(self, tints=()):
        self.tints = iter(tints)

    def __call__(self, latents, timestep, control, text, **_):
        kept, guiding, _ = control.split(latents.shape[1], dim=1)
        return (latents - kept - guiding - next(self.tints, 0)) / (timestep / 1000)


@pytest.fixture
def copying(monkeypatch):
    monkeypatch.setattr(streams.KeyValueCache, "advance", lambda self: None)

    def make(tints=(), **given):
        options = Options(conditioning="pseudo", timesteps=[1000], steps=1, guidance=1, **given)
        parts = {"denoiser": Copier(tints), "codec": Lossless(), "sampler": Sampler(options, {}), "texts": [[]]}
        return Vace(VaceModel(options=options, device=CPU, **parts), "copier")

    return make


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("length", [0, 1, 2, 5, 9, 10, 21, 48, 49, 50, 53, 89, 90, 131])
def test_a_clip_of_any_length_keeps_each_frame_in_place(copying, causal, length):
    frames = random_conditions(length, 16, 16)
    pictures = list(copying(causal=causal).clip(iter(frames)))
    assert np.array_equal(pictures, [frame.pseudo for frame in frames])


@pytest.mark.parametrize("causal", [False, True])
def test_lockstep_shows_each_tick_with_no_delay(copying, causal):
    stream = copying(causal=causal).stream()
    for frame in random_conditions(14, 16, 16):
        assert np.array_equal(stream.step(frame), frame.pseudo)


@pytest.mark.parametrize(("causal", "ahead"), [(False, 89), (True, 21)])
def test_a_clip_reads_only_so_far_ahead(copying, causal, ahead):
    frames = iter(random_conditions(200, 16, 16))
    next(copying(causal=causal).clip(frames))
    assert 200 - len(list(frames)) == ahead


def test_windows_that_disagree_fade_into_each_other(copying):
    grey = replace(random_conditions(1, 16, 16)[0], pseudo=np.full((16, 16, 3), 100, np.uint8))
    levels = [int(picture[0, 0, 0]) for picture in copying(tints=[0, 50 / 127.5]).clip([grey] * 60)]
    assert levels == [100] * 45 + [110, 120, 130, 140] + [150] * 11


def test_a_window_starts_from_the_frames_before_it(open_small):
    """The first window is changed only where the second has no conditions of its own."""
    generator, frames = open_small(window=13, steps=1, guidance=1), random_conditions(17)
    other = [*(replace(frame, reference=frames[0].reference) for frame in random_conditions(4, seed=1)), *frames[4:]]
    assert not np.array_equal(list(generator.clip(frames))[-1], list(generator.clip(other))[-1])


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("width", "height"), [(1242, 375), (960, 640), (101, 77), (90, 333)])
def test_pixels_stay_aligned_at_any_camera_size(copying, causal, width, height):
    frame = random_conditions(1, width, height)[0]
    columns, rows = np.meshgrid(np.arange(width), np.arange(height))
    centres = np.array([(0.15, 0.2), (0.5, 0.5), (0.85, 0.8)]) * (width, height)
    spots = np.dstack([np.exp(-(((columns - x) / width) ** 2 + ((rows - y) / height) ** 2) * 400) for x, y in centres])
    (picture,) = copying(causal=causal, size="320x192").clip([replace(frame, pseudo=(255 * spots).astype(np.uint8))])
    assert picture.shape == (height, width, 3) and picture.dtype == np.uint8
    found = [[np.average(axis, weights=picture[..., spot]) for axis in (columns, rows)] for spot in range(3)]
    assert np.abs(found - centres).max() < 0.1


def test_the_working_size_keeps_the_trained_area_and_the_cameras_shape():
    def size(width, height, trained=(832, 480)):
        return working_size(Camera.pinhole("front", width, height, fov=1), trained)

    assert size(832, 480) == size(416, 240) == (832, 480)
    assert size(1920, 1280) == size(1920, 1280, None) == (768, 512)
    assert size(1242, 375) == (1152, 352)
    assert size(160, 96, None) == (160, 96)
    assert size(1, 1, None) == (16, 16)


@pytest.mark.parametrize("erase_edited", [False, True])
def test_holes_are_grey_with_no_dark_rim_and_edited_actors_are_masked(erase_edited):
    unknown, edited = np.zeros((2, 75, 100), bool)
    unknown[11:30, 13:41], edited[50:70, 60:90] = True, True
    white = np.full((75, 100, 3), 255, np.uint8) * ~unknown[..., None]
    frame = replace(random_conditions(1, 100, 75)[0], reprojected=white, unknown=unknown, edited=edited)
    video, mask = video_and_mask([ShotMaker(Options(size="64x48", erase_edited=erase_edited))(frame)], 1, CPU)
    assert video.unique().tolist() == [0, 1]
    hole, actor, rest = (13, 17), (38, 48), (38, 10)
    assert [mask[0, 0, 0][place] for place in (hole, actor, rest)] == [1, 1, 0]
    assert [video[0, 0, 0][place] for place in (hole, actor, rest)] == [0, not erase_edited, 1]
