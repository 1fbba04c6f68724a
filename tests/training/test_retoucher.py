"""The rendered conditioning: its pairs, and the small model."""

import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from reindrive_generator.frames import LiveCamera
from reindrive_generator.reproject import Reproject
from reindrive_generator.vace import Card, open_vace
from reindrive_generator.vace.retoucher import DRAWN, STRENGTHS, Retoucher, control_of, retouched
from reindrive_generator.vace.retouching import Retouching, picture_and_masks
from reindrive_scene.conditions import PixelClass
from reindrive_scene.geometry import pose
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.state import ActorState, Kind
from reindrive_scene.support.errors import InputError
from reindrive_training.core.run import local_run
from reindrive_training.data.clips import STAND_IN, Clip, photograph, psnr
from reindrive_training.data.footage import ClipSettings, Footage
from reindrive_training.data.redrawing import aligned, redrawn
from reindrive_training.sft.critic import Critic, stand_in_window
from reindrive_training.sft.perceptual import PerceptualLoss
from reindrive_training.sft.training import SMALL_SFT, train_sft
from reindrive_training.trainable.retoucher import TrainableRetoucher
from support.training import RETOUCHER


@pytest.fixture(scope="module")
def conditions(scene):
    """An inserted car, at a size that is not on the model's grid."""
    state = scene.state_at(0)
    car = ActorState(id="new", kind=Kind.CAR, world_from_actor=state.world_from_ego @ pose(12), size=(4.4, 1.8, 1.5))
    live = LiveCamera(Renderer(scene), Retouching(Retoucher(), ""), scene.cameras[0].resized(301, 170))
    return live.step(replace(state, actors=(*state.actors, car))).conditions


@pytest.fixture(scope="module")
def model(scene, tmp_path_factory):
    """Its photographs are darker than its pictures, which a few steps can learn."""
    folder = tmp_path_factory.mktemp("retoucher")
    config = RETOUCHER | {"optimizer": "adamw", "learning_rate": 0.01, "evaluation_clips": 2, "augment": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("reindrive_training.data.footage.photograph", lambda *view: photograph(*view) // 2)
        patch.setattr("reindrive_training.data.clips.STAND_IN", 1)  # or they would be held to their paint
        return folder, train_sft([scene], folder, model="small", steps=8, config=config)["evaluations"]


def wild_network(**design):
    torch.manual_seed(0)
    network = Retoucher(**design)
    for weight in network.last.parameters():
        torch.nn.init.normal_(weight)
    return network


def test_untrained_it_is_the_default_generator(conditions):
    assert np.array_equal(Retouching(Retoucher(), "").step(conditions), Reproject().step(conditions))


def test_whatever_its_weights_it_changes_only_what_is_drawn_or_unknown_and_the_ground_beside(conditions):
    changed = (Retouching(wild_network(), "").step(conditions) != Reproject().step(conditions)).any(-1)
    near = cv2.dilate(conditions.edited.view(np.uint8), np.ones((57, 57), np.uint8)) > 0
    allowed = conditions.edited | conditions.unknown | (near & (conditions.classes == PixelClass.GROUND))
    assert changed[conditions.edited].mean() > 0.9 and not changed[~allowed].any()


def test_an_antialiased_network_depends_less_on_where_a_vehicle_falls_on_its_grid():
    pictures = torch.randint(256, (1, 1, 64, 96, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    control = control_of(pictures, torch.ones_like(pictures))

    def flicker(network):
        still, moved = (retouched(network(each), each) for each in (control, control.roll(1, -1)))
        return (still.roll(1, -1) - moved)[..., 24:-24, 24:-24].abs().mean()

    assert flicker(wild_network(antialiased=True)) < flicker(wild_network()) / 2


def test_no_colour_crosses_a_labels_edge():
    random = torch.Generator().manual_seed(0)
    pictures = torch.randint(256, (2, 1, 32, 48, 3), dtype=torch.uint8, generator=random)
    masks = torch.ones_like(pictures)
    masks[:, :, 5:20, 11:30, 2] = 17
    pictures[1, :, 5:20, 11:30] = pictures[0, :, 5:20, 11:30]
    latents = torch.randn(1, sum(STRENGTHS), 1, 16, 24, generator=random)
    first, second = retouched(latents.expand(2, -1, -1, -1, -1), control_of(pictures, masks))[..., 5:20, 11:30]
    assert torch.equal(first, second)


def test_sft_improves_on_the_rendered_picture_and_is_the_default(model, conditions):
    folder, (first, *_, last) = model
    assert first["psnr"] == first["psnr_rendered"] < last["psnr"] - 1
    generator = open_vace(model=folder, steps=1)
    assert "rendered" in generator.name
    assert not np.array_equal(generator.stream().step(conditions), Reproject().step(conditions))


def test_options_and_settings_that_it_cannot_follow_are_refused(model, scene, tmp_path):
    with pytest.raises(InputError, match="no use for steps=4"):
        open_vace(model=model[0], steps=4)
    for config, message in (({"causal": True}, "only causal: false"), ({"conditioning": "pseudo"}, "conditioning")):
        with pytest.raises(InputError, match=message):
            train_sft([scene], tmp_path, model=model[0], config=config)


def test_a_pair_is_rendered_without_its_photograph(scene):
    footage = Footage([scene.folder], ClipSettings(frames=5, size="320x192"), "rendered")
    reel, take = footage.draw(footage.held_out, np.random.default_rng(0))
    clip = take.clip(None)
    assert psnr(clip.recorded, np.stack([scene.views[view].image() for view in reel.views])) > 45
    street = ~clip.masks[..., :2].any(-1)
    assert 20 < psnr(clip.picture[street], clip.recorded[street]) < 40
    assert clip.masks[..., DRAWN].any() and all(box.cut(clip.masks)[..., DRAWN].any() for box in clip.boxes)


def test_redrawn_actors_keep_their_boxes_and_only_copies_count_as_aligned(scene):
    state, kinds = scene.state_at(0), set()
    for variant in range(20):
        drawn, stand_ins = redrawn(scene, state, variant, turned=0.2)
        for old, new in zip(state.actors, drawn.actors, strict=True):
            turned = not np.array_equal(old.world_from_actor, new.world_from_actor)
            assert new.size == old.size and np.allclose(old.world_from_actor[:, 3], new.world_from_actor[:, 3])
            if old.kind.is_vehicle and new is not old:
                assert new.id not in scene.actors and (new.id in stand_ins) == (turned or new.looks_like != old.id)
                kinds.add("turned" if turned else "copy" if new.looks_like == old.id else new.looks_like)
    assert kinds == {"turned", "copy", "built-in", None}


def test_where_nothing_is_withheld_every_drawn_vehicle_is_a_stand_in(scene):
    footage = Footage([scene.folder], ClipSettings(frames=1, size="320x192"), "rendered", inserted=True)
    still = footage._render(scene.folder, 0, footage.variants.index(0))
    assert still.boxes and all((box.cut(still.masks[None])[..., DRAWN] == STAND_IN).any() for box in still.boxes)
    assert np.median(np.abs(still.picture.astype(int) - still.recorded)) <= 1


def test_a_photograph_is_aligned_to_its_picture(scene):
    picture = scene.views[0].image()
    shifted = np.roll(picture, 3, axis=1)
    assert psnr(aligned(shifted, picture), picture) > psnr(shifted, picture) + 6


def test_a_stand_in_is_not_pulled_towards_the_photographs_pixels():
    pictures = torch.randint(256, (2, 1, 1, 32, 48, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    loss = PerceptualLoss("", torch.device("cpu"), features=0, texture=0)
    for drawn in (1, STAND_IN):
        batch = {"picture": pictures[0], "recorded": pictures[1], "masks": torch.full_like(pictures[0], drawn)}
        batch["masks"][..., 0] = 0
        assert (loss(control_of(batch["picture"], batch["masks"])[:, :3], batch) > 1e-3) == (drawn == 1)


def stand_in_batch():
    """Two samples, whose photographs are striped. Only the first shows a stand-in."""
    picture = torch.full((2, 1, 48, 64, 3), 100, dtype=torch.uint8)
    striped, masks = picture.clone(), torch.zeros_like(picture)
    striped[:, :, ::8] = 200
    masks[0, :, 10:40, 20:50] = torch.tensor([0, STAND_IN, 17], dtype=torch.uint8)
    windows = torch.tensor(np.stack([stand_in_window(each[0].numpy()) for each in masks]))
    return {"picture": picture, "recorded": striped, "photograph": striped, "masks": masks, "stand_in": windows}


def test_a_stand_in_may_change_its_light_more_freely_than_its_paint():
    batch, loss = stand_in_batch(), PerceptualLoss("", torch.device("cpu"), features=0, texture=0)
    picture = control_of(batch["picture"], batch["masks"])[:, :3]
    stripes, tint = 0.1 * (-1) ** torch.arange(64), torch.tensor([1.0, -1, 1]).view(3, 1, 1, 1)
    light, coloured, brighter = (loss(picture + change, batch)[0] for change in (stripes, stripes * tint, 0.1))
    assert 0 < 5 * light < min(coloured, brighter)


def test_the_critic_learns_what_photographs_have_and_pulls_only_stand_ins_that_way(backbone):
    batch, critic = stand_in_batch(), Critic(str(backbone), torch.device("cpu"), torch.float32)
    assert batch["stand_in"].tolist() == [[16, 6, 54, 44], [0, 0, 0, 0]]
    video, real = (control_of(batch[name], batch["masks"])[:, :3] for name in ("picture", "photograph"))
    critic(video.requires_grad_(), batch)[1].sum().backward()
    assert video.grad is None or not video.grad.any()
    critic.heads.data, critic.heads.grad = -critic.heads.grad, None
    drawn = critic(video, batch)[0]
    drawn.sum().backward()
    assert drawn[0] > critic(real, batch)[0][0] and drawn[1] == 0
    assert video.grad[0].any() and not video.grad[1].any() and not critic.heads.grad.any()


def test_a_run_with_a_critic_is_continued_exactly_even_if_the_defaults_have_changed(
    scene, backbone, tmp_path, monkeypatch
):
    config = RETOUCHER | {"crop": "96x64", "held_out": 0, "critic_weight": 1, "critic_backbone": str(backbone)}
    config |= {"optimizer": "adamw", "schedule": "constant"}
    footage = Footage([scene.folder], ClipSettings(frames=1, size="320x192"), "rendered", inserted=True)
    still = footage._render(scene.folder, 0, 2)
    monkeypatch.setattr(Footage, "_render", lambda *_: still)
    for name, steps in (("whole", 3), ("parts", 2)):
        train_sft([scene], tmp_path / name, model="small", steps=steps, config=config)
    monkeypatch.setitem(SMALL_SFT, "learning_rate", 1.0)
    train_sft([scene], tmp_path / "parts", model="small", steps=3, config=config)
    whole, parts = (load_file(tmp_path / name / "checkpoint.safetensors") for name in ("whole", "parts"))
    del whole["progress"], parts["progress"]  # a run that ends is evaluated once more
    assert whole["network/critic.heads"].any()
    assert_close(whole, parts, rtol=0, atol=0)


def test_weights_from_before_antialiasing_load_without_it(model, conditions, tmp_path):
    folder = shutil.copytree(model[0], tmp_path / "old")
    wild_network().save_pretrained(folder / "transformer")
    config = json.loads((folder / "transformer" / "config.json").read_text())
    del config["antialiased"]
    (folder / "transformer" / "config.json").write_text(json.dumps(config))
    assert np.array_equal(open_vace(model=folder).step(conditions), Retouching(wild_network(), "").step(conditions))


def test_frames_without_conditions_are_worse_the_longer_the_gap(conditions, tmp_path):
    picture, masks = (each[32:160, 64:256] for each in picture_and_masks(conditions))
    video = np.stack([np.roll(picture, frame**2, axis=1) for frame in range(5)])
    policy = TrainableRetoucher(local_run(tmp_path, ClipSettings()), Retoucher(), Card(conditioning="rendered"))
    clip = Clip(video, picture, video, [], masks=np.stack([masks] * 5))
    every, second, fourth = (psnr(policy.generate(clip, 0, every=interval), video) for interval in (1, 2, 4))
    assert every > 60 > second > fourth + 1
