import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from reindrive_generator.vace.resampling_codec import Resampling, ResamplingCodec
from reindrive_generator.vace.tiles import Tiles
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError
from reindrive_training.data.clips import Clip, FramedStills, Still, VehicleBox, psnr
from reindrive_training.data.footage import ClipSettings, Footage
from reindrive_training.detector import Detection
from reindrive_training.preference import augment
from reindrive_training.sft.masking import beside_depth_edges, masked
from reindrive_training.sft.variation import varied
from reindrive_training.vehicles import INSTANCES, VehicleFinder


def footage_of(scene, conditioning="pseudo", **settings):
    return Footage([scene.folder], ClipSettings(**{"frames": 5, "size": "320x192"} | settings), conditioning)


def test_one_log_is_split_at_a_frame(scene):
    footage = footage_of(scene, held_out=0.3)
    before, after = (
        {scene.views[view].frame for reel in reels for view in reel.views}
        for reels in (footage.training, footage.held_out)
    )
    assert max(before) < min(after) and before | after == set(range(len(scene.times)))
    with pytest.raises(InputError, match="too few for clips of 49"):
        footage_of(scene, frames=49)


def test_several_logs_are_split_by_log(scene, monkeypatch, tmp_path):
    monkeypatch.setattr(Scene, "open", lambda folder: replace(scene, name=folder.name[0], folder=folder))
    footage = Footage(
        [tmp_path / name for name in ("a1", "a2", "b1", "b2", "c1", "c2")], ClipSettings(frames=5), "pseudo"
    )
    before, after = ({reel.log for reel in reels} for reels in (footage.training, footage.held_out))
    assert (len(before), len(after), len(before | after)) == (2, 1, 3)


def test_a_clip_holds_the_recorded_images_and_pseudo_images_that_line_up_with_them(scene):
    footage = pickle.loads(pickle.dumps(footage_of(scene)))  # as a worker gets it
    reel, take = footage.draw(footage.held_out, np.random.default_rng(0))
    clip = take.clip(None)
    assert psnr(clip.recorded, np.stack([scene.views[view].image() for view in reel.views])) > 45
    drawn = clip.picture[1].any(-1)
    fits = [psnr(clip.picture[1][drawn], clip.recorded[frame][drawn]) for frame in range(3)]
    assert fits[1] > max(fits[0], fits[2]) + 0.5


def test_without_completion_only_black_surfaces_go(scene):
    whole, bare = (
        footage.draw(footage.training, np.random.default_rng(0))[1].clip(None).picture
        for footage in (footage_of(scene), footage_of(scene, completion=False))
    )
    changed = (whole != bare).any(-1)
    assert changed.sum() > 20 and not whole[changed].any()


def test_masks_beside_a_depth_edge_are_as_wide_as_its_parallax():
    inverse_depth = np.full((1, 30), 2.0)
    inverse_depth[:, 10:15] = 11.5
    assert np.flatnonzero(beside_depth_edges(inverse_depth, 0.5)).tolist() == [15, 16, 17, 18]
    assert np.flatnonzero(beside_depth_edges(inverse_depth, -0.5)).tolist() == [6, 7, 8, 9]


def test_blocks_blacken_part_of_a_clip():
    white, flat = np.full((5, 40, 60, 3), 255, np.uint8), np.ones((5, 40, 60))
    assert masked(white, flat, np.random.default_rng(0), edges=1, blocks=0).all()
    assert 0.3 < masked(white, flat, np.random.default_rng(0), edges=0, blocks=1).astype(bool).mean() < 1


def test_the_codec_is_invertible_and_streams():
    video = torch.rand(2, 3, 9, 16, 32, generator=torch.Generator().manual_seed(0)) * 2 - 1
    lossless, small = ResamplingCodec(Resampling(8, 8)), ResamplingCodec(Resampling(3, 1))
    torch.testing.assert_close(lossless.decode(lossless.encode(video)), video, atol=1e-4, rtol=0)
    latents, state = small.encode(video / 4), []
    torch.testing.assert_close(small.encode(small.decode(latents)), latents, atol=1e-4, rtol=0)
    empty, dark = (small.encode(torch.full((1, 3, 1, 16, 16), level / 127.5 - 1)) for level in (0, 1))
    assert (empty - dark).abs().max() > 1
    parts = [small.encode(part / 4, state) for part in video.split([5, 4], dim=2)]
    torch.testing.assert_close(torch.cat(parts, dim=2), latents)


@pytest.mark.parametrize("shape", [(4, 6), (8, 12), (2, 14), (22, 10)])
def test_tiles_join_into_what_they_were_cut_from(shape):
    latents = torch.randn(2, 3, 2, *shape, generator=torch.Generator().manual_seed(0))
    tiles = Tiles(latents, (6, 4))
    parts = tiles.split(latents)
    assert parts.shape[-2:] == (min(shape[0], 4), 6)
    torch.testing.assert_close(tiles.join(parts), latents)
    torch.testing.assert_close(tiles.join(tiles.split(latents[:1])), latents[[0, 0]])
    times = torch.tensor([1.0, 2.0])
    scaled = parts * tiles.repeat(times).view(-1, 1, 1, 1, 1)
    torch.testing.assert_close(tiles.join(scaled), latents * times.view(-1, 1, 1, 1, 1))


def test_a_varied_clip_keeps_its_parts_lined_up():
    ramp = np.add.outer(np.arange(60) ** 2 / 60, np.arange(80) ** 2 / 80) + 20
    image = np.dstack([ramp] * 3).astype(np.uint8)
    still, shown = Still(image, image, [], ramp), []
    for random in map(np.random.default_rng, range(30)):
        clip = varied(FramedStills([still] * 5, image, np.array([40, 30])), (48, 32), random, on_vehicle=True)
        assert clip.picture.shape == (5, 32, 48, 3)
        shown.append(np.array_equal(clip.reference, clip.recorded[0]))
        parts = [clip.picture[..., 0], clip.recorded[..., 0], clip.inverse_depth]
        _, recorded, inverse_depth = np.corrcoef([part.ravel() for part in parts])[0]
        assert (
            recorded > 0.98 and inverse_depth > 0.7
        )  # zooming out scales the inverse depth, but not that of the street behind
    assert 0.3 < np.mean(shown) < 1  # the others show something that their reference lacks


def test_the_worse_crop_is_degraded_more_or_made_the_sharper(scene):
    crop, random = scene.views[0].image()[80:144, 120:184].copy(), np.random.default_rng(0)
    degraded = np.array([[psnr(each, crop) for each in augment.both_degraded(crop, crop, random)] for _ in range(40)])
    assert np.mean(degraded[:, 0] > degraded[:, 1]) > 0.9
    swapped = np.array([list(map(augment.sharpness, augment.adversarial(crop, crop, random))) for _ in range(40)])
    assert np.mean(swapped[:, 0] < swapped[:, 1]) > 0.9


def test_detected_vehicles_are_named_after_the_rendered_ones():
    finder, video = VehicleFinder(INSTANCES, "cpu"), np.zeros((1, 100, 200, 3), np.uint8)
    found = [
        ((10.2, 10, 60, 50), "car"),
        ((100, 10, 160, 50), "bus"),
        ((0, 0, 9, 9), "car"),
        ((0, 0, 90, 90), "person"),
    ]
    finder._detector = lambda images: [[Detection(box, label, 0.9) for box, label in found]]
    clip = Clip(video, video[0], video, [VehicleBox(0, 12, 12, 58, 52, "van_0")])
    assert finder(video, clip) == [VehicleBox(0, 10, 10, 60, 50, "van_0"), VehicleBox(0, 100, 10, 160, 50, "")]
