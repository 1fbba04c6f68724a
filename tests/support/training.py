"""Small stand-ins for training runs. As a script, it trains the toy: FOLDER SETTINGS_JSON [STEP_TO_DIE_AT]."""

import json
import os
import signal
import sys

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from reindrive_training.core.loader import Loader
from reindrive_training.core.loop import Task, fit
from reindrive_training.core.run import open_run
from reindrive_training.core.settings import Settings

CLIPS = {"frames": 5, "size": "320x192", "crop": "48x32", "sampling_steps": 2}
SFT = CLIPS | {"batch_size": 2, "evaluation_clips": 2, "conditioning": "pseudo"}
RETOUCHER = {"size": "320x192", "crop": "48x32", "batch_size": 2, "feature_weight": 0, "texture_weight": 0}


def save_backbone(folder):
    """DINOv3's own class, with random weights."""
    from transformers import DINOv3ViTConfig, DINOv3ViTImageProcessor, DINOv3ViTModel

    torch.manual_seed(0)
    config = DINOv3ViTConfig(
        hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2, initializer_range=0.1
    )
    DINOv3ViTModel(config).save_pretrained(folder)
    DINOv3ViTImageProcessor().save_pretrained(folder)
    return folder


def toy_sample(random, number):
    return {"x": random.normal(size=3).astype(np.float32)}


class Toy(Task):
    def __init__(self, run, dropout, at_step):
        self.network = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, 1))
        self._loader, self._at_step, self.scale = Loader(run, toy_sample), at_step, 1.0

    def batches(self, step):
        self._at_step(self, step)
        return self._loader.batches(step)

    def losses(self, batch):
        return self.scale * (self.network(batch["x"])[:, 0] - batch["x"].prod(1)).square()

    def export(self, folder):
        save_file(self.network.state_dict(), folder / "toy.safetensors")


def train_toy(folder, *, dropout=0.0, at_step=lambda task, step: None, overwrite=False, **settings):
    settings = Settings(**{"steps": 9, "batch_size": 5, "learning_rate": 0.05, "save_every": 3} | settings)
    with open_run(folder, "toy", settings, {}, overwrite=overwrite) as run:
        fit(run, Toy(run, dropout, at_step))
        return load_file(run.folder / "toy.safetensors")


if __name__ == "__main__":

    def die(task, step):
        if str(step) in sys.argv[3:]:
            os.kill(os.getpid(), signal.SIGKILL)

    train_toy(sys.argv[1], at_step=die, **json.loads(sys.argv[2]))
