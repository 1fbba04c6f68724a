import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from reindrive_scene.support.errors import InputError
from reindrive_training.core.loop import Diverged
from reindrive_training.core.settings import Settings, settle
from reindrive_training.core.soap import Soap
from support import training
from support.training import train_toy


def start_toy(folder, settings, *arguments, **environment):
    # -P, or the other modules beside the script would shadow packages.
    command = [sys.executable, "-P", training.__file__, folder, json.dumps(settings), *arguments]
    return subprocess.Popen(
        command, env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""} | environment
    )


def exit_codes(*processes):
    try:
        return [process.wait(300) for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    settings = {"dropout": 0.3, "schedule": "cosine", "warmup": 0.2}
    assert exit_codes(start_toy(tmp_path / "killed", settings, "5")) == [-signal.SIGKILL]
    time.sleep(1)  # TensorBoard orders its files by the second in which they were opened
    asked = []
    resumed = train_toy(tmp_path / "killed", at_step=lambda task, step: asked.append(step), **settings)
    assert asked == list(range(3, 9))
    assert_close(resumed, train_toy(tmp_path / "whole", **settings), rtol=0, atol=0)
    curves = EventAccumulator(str(tmp_path / "killed" / "curves")).Reload()
    assert [point.step for point in curves.Scalars("training/loss")] == list(range(1, 10))


def test_two_processes_give_the_update_of_one(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    # Five samples: three in one process, in two passes, and two in the other.
    both = [start_toy(tmp_path / "two", {"micro_batch": 2}, RANK=rank, LOCAL_RANK=rank, **shared) for rank in "01"]
    assert exit_codes(*both) == [0, 0]
    train_toy(tmp_path / "one")
    # With Adam's moments, which would show a gradient of the wrong scale.
    two, one = (load_file(tmp_path / name / "checkpoint.safetensors") for name in ("two", "one"))
    assert_close(two, one, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_loss_that_is_not_finite_leaves_the_last_good_checkpoint(tmp_path, bad):
    with pytest.raises(Diverged, match=r"loss is not finite at step 6.*checkpoint\.safetensors"):
        train_toy(tmp_path / "run", at_step=lambda task, step: setattr(task, "scale", bad if step == 5 else 1))
    train_toy(tmp_path / "good", steps=3)
    for name in ("checkpoint.safetensors", "toy.safetensors"):
        kept, good = (load_file(tmp_path / run / name) | {"progress": 0} for run in ("run", "good"))
        assert_close(kept, good, rtol=0, atol=0)


def test_another_run_is_not_continued_or_replaced_unasked(tmp_path):
    first = train_toy(tmp_path)
    with pytest.raises(InputError, match=r"learning_rate = 0\.05, not 0\.1.*--overwrite"):
        train_toy(tmp_path, learning_rate=0.1)
    assert_close(train_toy(tmp_path), first)
    assert not torch.equal(train_toy(tmp_path, learning_rate=0.1, overwrite=True)["0.weight"], first["0.weight"])


def test_starting_again_deletes_the_run_and_nothing_else(tmp_path):
    train_toy(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "samples").mkdir()
    for name in ("samples/clip-000009.png", "curves/my plot.png"):
        (tmp_path / name).touch()
    train_toy(tmp_path, overwrite=True, steps=1)
    names = {path.name for path in tmp_path.iterdir()}
    assert "notes.txt" in names and not names & {"samples", ".replaced"}
    assert (tmp_path / "curves/my plot.png").exists() and len(list(tmp_path.glob("curves/events*"))) == 1


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_old_run_stays_until_the_new_one_has_saved(tmp_path):
    run, killed = tmp_path / "run", tmp_path / "killed"
    weights, before = train_toy(run), contents(run)

    def fail(task, step):
        if step == 2:
            shutil.copytree(run, killed)  # as a kill would leave it
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_toy(run, overwrite=True, learning_rate=0.1, at_step=fail)
    assert contents(run) == before
    assert_close(train_toy(killed, at_step=lambda task, step: 1 / 0), weights)


def test_a_folder_in_use_or_of_other_files_is_refused(tmp_path):
    with pytest.raises(InputError, match="another run"):
        train_toy(tmp_path / "run", at_step=lambda task, step: train_toy(tmp_path / "run"))
    with pytest.raises(InputError, match="other files"):
        train_toy(tmp_path, overwrite=True)


def test_a_damaged_checkpoint_is_named(tmp_path):
    train_toy(tmp_path, steps=3)
    os.truncate(tmp_path / "checkpoint.safetensors", 100)
    with pytest.raises(InputError, match=r"checkpoint\.safetensors: is damaged"):
        train_toy(tmp_path)


def test_mixed_precision_keeps_float32_weights(tmp_path):
    mixed, full = train_toy(tmp_path / "mixed", precision="bfloat16"), train_toy(tmp_path / "full")
    assert not torch.equal(mixed["0.weight"], full["0.weight"])
    assert_close(mixed, full, rtol=0, atol=0.05)


def test_soap_solves_what_adamw_cannot_in_as_many_steps():
    random = torch.Generator().manual_seed(0)
    turn = torch.linalg.qr(torch.randn(8, 8, generator=random))[0]
    inputs = torch.randn(256, 8, generator=random) * torch.logspace(0, -2, 8) @ turn
    truth, errors = torch.randn(4, 8, generator=random), []
    for kind in (Soap, torch.optim.AdamW):
        weight = torch.zeros(4, 8, requires_grad=True)
        optimizer = kind([weight], weight_decay=0)
        for step in range(200):
            optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 200)
            optimizer.zero_grad()
            (inputs[step % 8 :: 8] @ (weight - truth).T).square().mean().backward()
            optimizer.step()
        errors.append(float((weight.detach() - truth).square().mean()))
    assert errors[0] < errors[1] / 10


def test_options_win_over_the_file_and_the_file_over_the_preset(tmp_path):
    path = tmp_path / "my settings.yaml"
    path.write_bytes(b"\xef\xbb\xbfsteps: 7\r\nlearning_rate: 3e-4\r\n")
    settings = settle(Settings, path, preset={"learning_rate": 1, "batch_size": 2}, steps=9, seed=None)
    assert (settings.steps, settings.learning_rate, settings.batch_size, settings.seed) == (9, 3e-4, 2, 0)
    path.write_text("lerning_rate: 1")
    with pytest.raises(InputError, match=r"my settings\.yaml.*Did you mean 'learning_rate'"):
        settle(Settings, path)
