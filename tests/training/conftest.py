import pytest
import torch

from reindrive_training.preference.training import train_preference
from reindrive_training.sft.training import train_sft
from support.training import CLIPS, SFT, save_backbone


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    """These networks are too small to gain from more."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="package")
def sft(scene, tmp_path_factory):
    folder = tmp_path_factory.mktemp("training") / "sft run"
    train_sft([scene], folder, model="small", steps=4, config=SFT)
    return folder


@pytest.fixture(scope="package")
def backbone(tmp_path_factory):
    return save_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="package")
def pair_config(backbone):
    return CLIPS | {"backbone": str(backbone), "side": 32, "clips": 12, "hidden": 32, "held_out": 0.4, "epochs": 30}


@pytest.fixture(scope="package")
def reward(scene, sft, pair_config):
    train_preference([scene], sft.with_name("reward"), model=sft, config=pair_config)
    return sft.with_name("reward")
