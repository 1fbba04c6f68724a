import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close
from typer.testing import CliRunner

from reindrive.cli import app
from reindrive_generator.vace import open_vace
from reindrive_generator.vace.retoucher import masks_of
from reindrive_scene.support.errors import InputError
from reindrive_training.core.settings import settle
from reindrive_training.data.clips import Clip, VehicleBox
from reindrive_training.features import Backbone
from reindrive_training.preference.pairs import KINDS
from reindrive_training.preference.training import SMALL_PREFERENCE, PreferenceSettings, train_preference
from reindrive_training.rl import training as rl
from reindrive_training.sft.training import SMALL_SFT, SftSettings, train_sft
from reindrive_training.trainable.base import TrainableGenerator
from reindrive_training.trainable.vace import TrainableVace
from reindrive_training.vehicles import VehicleFinder
from support.small_vace import random_conditions, save_small_vace
from support.training import CLIPS, RETOUCHER, SFT

RL = CLIPS | {"conditions": 1, "cases": "spin", "group": 4, "batch_size": 4, "threshold": 0.5, "evaluation_clips": 1}


@pytest.fixture
def trained(monkeypatch):
    """The policies that runs export, still in memory."""
    policies, export = [], TrainableGenerator.export
    monkeypatch.setattr(
        TrainableGenerator, "export", lambda self, folder: (policies.append(self), export(self, folder))
    )
    return policies


@pytest.fixture(scope="module")
def staged():
    return {}


@pytest.fixture
def train_rl(scene, sft, reward, staged, monkeypatch):
    """It stages its corner case only once."""
    stage = rl.staged_condition
    monkeypatch.setattr(rl, "staged_condition", lambda *given: staged.get(0) or staged.setdefault(0, stage(*given)))

    def train(folder, steps=1, **config):
        results = rl.train_rl([scene], folder, model=sft, reward=reward, steps=steps, config=RL | config)
        return results["evaluations"], load_file(folder / "pytorch_lora_weights.safetensors")

    return train


def moved(lora):
    return any(weight.any() for name, weight in lora.items() if "lora_B" in name)


def assert_the_generator_draws_what_was_trained(policy, folder):
    conditions = random_conditions(9)
    video, masks = np.stack([each.pseudo for each in conditions]), None
    if policy.card.conditioning == "rendered":
        video, labels = np.stack([each.reprojected for each in conditions]), np.zeros((32, 48), np.uint8)
        masks = np.stack([masks_of(each.unknown, each.edited, labels, labels) for each in conditions])
    expected = policy.generate(Clip(video, conditions[0].reference, video, [], masks=masks), 3)
    found = np.stack(list(open_vace(model=folder, size="48x32").clip(conditions, seed=3)))
    assert np.abs(found.astype(int) - expected).max() <= 1


def test_the_defaults_are_the_papers():
    sft, preference, post = SftSettings(), PreferenceSettings(), rl.RlSettings()
    assert (sft.frames, sft.size, sft.batch_size, sft.learning_rate, sft.tuning) == (49, (832, 480), 32, 1e-5, "full")
    assert (preference.epochs, preference.batch_size, preference.weight_decay, preference.warmup) == (15, 32, 0.05, 0.1)
    assert (post.conditions, post.group, post.threshold, post.steps, post.evaluate_every) == (20, 16, 0.85, 500, 5)


def test_a_file_is_checked_together_with_the_preset(tmp_path):
    (tmp_path / "rl.yaml").write_text("batch_size: 24\ndistance: None\n")
    assert settle(rl.RlSettings, tmp_path / "rl.yaml", preset={"group": 8, "distance": 14}).distance is None
    with pytest.raises(InputError, match=r"rl\.yaml: batch_size 24 must be a multiple of group 16"):
        settle(rl.RlSettings, tmp_path / "rl.yaml")


def test_a_run_is_not_continued_from_a_model_that_was_trained_again(scene, sft, tmp_path):
    model, config = shutil.copytree(sft, tmp_path / "model"), SFT | {"held_out": 0}
    train_sft([scene], tmp_path / "run", model=model, steps=1, config=config)
    train_sft([scene], model, model="small", steps=1, config=config, overwrite=True)
    with pytest.raises(InputError, match="model_run"):
        train_sft([scene], tmp_path / "run", model=model, steps=2, config=config)


def test_the_command_trains_a_model_that_render_loads(scene, tmp_path):
    (tmp_path / "sft.yaml").write_text("conditioning: pseudo\nsize: 160x96\ncrop: none\nheld_out: 0\nbatch_size: 1\n")
    model, runner = str(tmp_path / "my model"), CliRunner()
    train = ["train", "sft", str(scene.folder), "--model", "small", "--steps", "1", "-o", model]
    assert runner.invoke(app, [*train, "--config", str(tmp_path / "sft.yaml")], catch_exceptions=False).exit_code == 0
    render = ["render", str(scene.folder), "--generator", "vace", "--model", model, "--steps", "1", "--size", "160x96"]
    assert runner.invoke(app, [*render, "-o", str(tmp_path / "out")], catch_exceptions=False).exit_code == 0
    assert len(list((tmp_path / "out").glob("*/rgb/*.png"))) == len(scene.times)


def test_the_manuals_recipe_runs(scene, pair_config, tmp_path, monkeypatch):
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo" / "scene").symlink_to(scene.folder)
    monkeypatch.chdir(tmp_path)
    sft = RETOUCHER | {"evaluation_clips": 2}
    pairs, post = pair_config | {"clips": 2, "held_out": 0, "layers": 1}, RL | {"frames": 1, "crop": "64x48"}
    for preset, quick in ((SMALL_SFT, sft), (SMALL_PREFERENCE, pairs), (rl.SMALL_RL, post)):
        for key, value in (quick | {"steps": 1}).items():
            monkeypatch.setitem(preset, key, value)
    for line in (Path(__file__).parents[2] / "docs" / "training.md").read_text().splitlines():
        match shlex.split(line) if line.startswith("    ") else []:
            case ["echo", text, ">", name]:
                Path(name).write_text(text)
            case ["reindrive", *words] if "demo/scene" in words:
                assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    assert json.loads(Path("control/training.json").read_text())["settings"]["reward"] == "shuffled"
    assert moved(load_file("rl/pytorch_lora_weights.safetensors")) and "rendered" in open_vace(model="rl").name


def test_a_small_model_draws_larger_frames_in_tiles(scene, tmp_path, trained):
    config = SFT | {"held_out": 0, "tile": "32x16", "learning_rate": 0.2}
    train_sft([scene], tmp_path, model="small", steps=2, config=config)
    assert_the_generator_draws_what_was_trained(trained[-1], tmp_path)


def test_sft_resumes_exactly_and_shows_its_work(scene, sft, tmp_path, monkeypatch):
    from reindrive_training.sft.training import Sft

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Sft, "after_update", lambda self, step: 1 / (3 - step))
        train_sft([scene], tmp_path, model="small", steps=4, config=SFT | {"save_every": 2})
    results = train_sft([scene], tmp_path, model="small", steps=4, config=SFT)
    assert (tmp_path / "checkpoint.safetensors").read_bytes() == (sft / "checkpoint.safetensors").read_bytes()
    assert results["evaluations"][-1]["psnr"] > results["evaluations"][-1]["psnr_shuffled"]
    assert (tmp_path / "samples" / "clip0-000004.png").exists()


@pytest.mark.parametrize(
    ("tuning", "more"),
    [
        ("full", {"precision": "bfloat16"}),
        ("context", {"conditioning": "rendered"}),
        ("lora", {}),
        ("lora", {"causal": True, "frames": 9}),
    ],
)
def test_each_way_of_tuning_wan_loads_in_the_generator(scene, tmp_path, monkeypatch, trained, tuning, more):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    base = save_small_vace(tmp_path / "base")
    config = SFT | {"tuning": tuning, "held_out": 0, "workers": 0, "learning_rate": 0.01, "batch_size": 1} | more
    train_sft([scene], tmp_path / "run", model=base, steps=2, config=config)
    before = load_file(base / "transformer" / "diffusion_pytorch_model.safetensors")
    if tuning == "lora":
        assert moved(load_file(tmp_path / "run" / "pytorch_lora_weights.safetensors"))
    else:
        after = load_file(tmp_path / "run" / "transformer" / "diffusion_pytorch_model.safetensors")
        changed = {name.startswith("vace_") for name in before if not torch.equal(before[name], after[name])}
        assert changed == ({True} if tuning == "context" else {True, False})
    if "precision" not in more:
        assert_the_generator_draws_what_was_trained(trained[-1], tmp_path / "run")


def test_a_run_cannot_overwrite_what_it_reads_or_start_untuned(scene, sft, reward, tmp_path):
    with pytest.raises(InputError, match="which this run reads"):
        rl.train_rl([scene], reward, model=sft, reward=reward, overwrite=True)
    with pytest.raises(InputError, match="which this run reads"):
        train_preference([scene], sft, model=sft, overwrite=True)
    with pytest.raises(InputError, match="reindrive train sft"):
        train_preference([scene], tmp_path, model="small")
    with pytest.raises(InputError, match="reindrive train preference"):
        rl.train_rl([scene], tmp_path, model=sft, reward=sft)


def test_the_preference_model_learns_and_is_tested_on_other_vehicles(reward):
    first, *_, last = json.loads((reward / "results.json").read_text())["evaluations"]
    assert last["pairwise_training"] > max(first["pairwise_training"], 0.7)
    rows = torch.cat([load_file(path)["rows"] for path in (reward / "pairs").iterdir()])
    seen, unseen = (set(rows[rows[:, 3] == side, 4].tolist()) for side in (0, 1))
    assert seen and unseen and not seen & unseen
    assert "pairs_softer" in last
    assert rows[torch.isin(rows[:, 2], torch.tensor([KINDS.index("sharper"), KINDS.index("softer")])), 3].all()


def test_a_reward_can_learn_from_photographs_alone(scene, sft, pair_config, tmp_path):
    config = pair_config | {"clips": 2, "held_out": 0, "only_photographs": True}
    with pytest.raises(InputError, match="needs photograph_pairs"):
        train_preference([scene], tmp_path, model=sft, config=config)
    results = train_preference([scene], tmp_path, model=sft, steps=1, config=config | {"photograph_pairs": 1})
    kinds = torch.cat([load_file(path)["rows"][:, 2] for path in (tmp_path / "pairs").iterdir()])
    assert results["evaluations"][-1]["pairs_training"] == (kinds == KINDS.index("photograph")).sum() < len(kinds)


def test_preference_training_resumes_without_making_its_pairs_again(scene, sft, reward, pair_config, tmp_path):
    shutil.copytree(reward, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoint.*", "results.*", "prefer*"))
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(TrainableVace, "generate")
        train_preference([scene], tmp_path / "run", model=sft, config=pair_config)
    assert_close(*(load_file(each / "preference.safetensors") for each in (tmp_path / "run", reward)), rtol=0, atol=0)


def test_rl_starts_at_a_half_resumes_exactly_and_loads_in_the_generator(train_rl, tmp_path, trained):
    config = {"old_decay_rate": 0.3, "anchor_weight": 0.1, "gradient_checkpointing": True}
    evaluations, whole = train_rl(tmp_path / "whole", 3, **config)
    assert evaluations[0]["preference"] == pytest.approx(0.5, abs=1e-6) != evaluations[-1]["preference"]
    assert_the_generator_draws_what_was_trained(trained[-1], tmp_path / "whole")
    train_rl(tmp_path / "parts", 1, **config)
    assert_close(train_rl(tmp_path / "parts", 3, **config)[1], whole, rtol=0, atol=0)


def test_a_group_costs_one_backbone_pass_for_each_crop(train_rl, tmp_path, monkeypatch):
    seen, call = [], Backbone.__call__
    monkeypatch.setattr(Backbone, "__call__", lambda self, crops: (seen.append(len(crops)), call(self, crops))[1])
    monkeypatch.setattr(rl.Rl, "evaluate", lambda self, step: {})
    assert moved(train_rl(tmp_path, crops_per_clip=3)[1])
    assert seen == [4 * 3]


def test_a_group_without_vehicles_moves_nothing(train_rl, tmp_path, monkeypatch):
    monkeypatch.setattr(VehicleFinder, "__call__", lambda *_: [])
    assert not moved(train_rl(tmp_path)[1])


def test_a_group_without_a_decided_pair_moves_nothing_even_with_momentum(train_rl, tmp_path, monkeypatch):
    _, before = train_rl(tmp_path, 1)
    before = {name: weight.clone() for name, weight in before.items()}
    monkeypatch.setattr(rl.Heads, "all_pairs", lambda self, group: torch.full((len(group), 4, 4), 0.5))
    assert moved(before)
    assert_close(train_rl(tmp_path, 2)[1], before, rtol=0, atol=0)


def test_the_ablations_change_the_update(train_rl, tmp_path):
    loras = [train_rl(tmp_path / name, reward=name)[1] for name in ("pairwise", "pointwise", "shuffled")]
    flat = [torch.cat([weight.flatten() for weight in lora.values()]) for lora in loras]
    assert all(map(moved, loras)) and len(torch.stack(flat).unique(dim=0)) == 3


@pytest.mark.parametrize("sign", [1, -1])
def test_rl_moves_the_pictures_the_way_that_the_judge_prefers(train_rl, tmp_path, monkeypatch, sign):
    """It judges the brightness of one frame. An untrained model cannot brighten several without darkening others."""
    luma = [0.299, 0.587, 0.114]
    monkeypatch.setattr(Backbone, "__call__", lambda self, crops: torch.tensor(np.mean(crops, (1, 2)) @ luma)[:, None])
    monkeypatch.setattr(rl.Heads, "_ordered", lambda self, first, second: sign * (first - second)[..., 0].float())
    sample = TrainableVace.sample

    def exposed(self, control, seeds, **options):
        """Candidates differ only in that, or chance would steer so short a run. The evaluation's seed is 0."""
        greys = torch.tensor(np.sin(seeds) / 4).float().view(-1, 1, 1, 1, 1).expand(-1, 3, 5, 8, 8)
        latents = sample(self, control, [0] * len(seeds), **options)
        latents[:, :, 1:] += self.codec.encode(greys * (torch.arange(5) == 4).view(-1, 1, 1))
        return latents

    monkeypatch.setattr(TrainableVace, "sample", exposed)
    monkeypatch.setattr(VehicleFinder, "__call__", lambda *_: [VehicleBox(4, 0, 0, 48, 32)])
    evaluations, _ = train_rl(tmp_path, 8, learning_rate=1e-3)
    assert evaluations[-1]["preference"] > 0.6
