"""Trained models of format 1. The expected values are what release 0.1.0 computed with them."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from reindrive import train_sft
from reindrive.jobs import Job, plan_job
from reindrive.jobs.provenance import Provenance
from reindrive_generator.vace import open_vace
from reindrive_scene.support.errors import InputError
from reindrive_training.completion.completer import LearnedCompleter
from reindrive_training.preference.model import Heads
from support.small_vace import random_conditions

pytestmark = pytest.mark.usefixtures("stored")


@pytest.mark.parametrize(
    ("model", "pixels"),
    [
        ("base", [[188, 135, 167], [176, 134, 154], [155, 126, 132], [131, 116, 108]]),
        ("lora", [[94, 83, 59], [104, 100, 71], [113, 115, 81], [109, 117, 77]]),
    ],
)
def test_a_generator_draws_what_it_drew(model, pixels):
    *_, last = open_vace(model=f"training/{model}", size="48x32").clip(random_conditions(5), seed=3)
    np.testing.assert_allclose(last[16, 20:24], pixels, atol=2)


def test_a_run_continues_from_its_checkpoint():
    results = train_sft(["scene"], "training/lora", model="training/base", steps=3, config="lora.yaml")
    assert [each["step"] for each in results["evaluations"]] == [0, 2, 3]
    checkpoint = load_file("training/lora/checkpoint.safetensors")
    assert {int(count) for name, count in checkpoint.items() if name.endswith("/step")} == {3}


def test_a_run_is_not_continued_with_another_conditioning():
    with pytest.raises(InputError, match="conditioning: pseudo"):
        train_sft(["scene"], "training/lora", model="training/base", config={"conditioning": "rendered"})


def test_a_reward_prefers_what_it_preferred():
    logit = Heads.load("training/reward").pairwise_logit(torch.ones(4), torch.arange(4.0))
    assert float(logit) == pytest.approx(-0.1937, abs=1e-3)


def test_a_completer_gives_the_points_that_it_gave():
    points = LearnedCompleter("training/completer")(np.random.default_rng(0).uniform(0, 1, (64, 3)), (4, 2, 1.5))
    assert points.mean(axis=0) == pytest.approx([-0.8911, 1.3198, -0.6073], abs=1e-2)


@pytest.mark.parametrize("name", ["lora/pytorch_lora_weights", "base/transformer/diffusion_pytorch_model"])
def test_a_job_notices_one_changed_byte_in_its_weights_or_their_base(stored, name):
    weights = stored / "training" / f"{name}.safetensors"
    job = Job(scenes=["scene"], formats=["coco"], generator="vace", generator_options={"model": "training/lora"})
    plan = plan_job(job)
    Provenance(plan.settings).write(plan.runs[0], stored)
    assert Provenance(plan.settings).change(plan.runs[0], stored) is None
    weights.write_bytes(weights.read_bytes()[:-1] + b"!")
    assert Provenance(plan.settings).change(plan.runs[0], stored) == "a file of weights has changed"
