import shutil

import pytest
import torch

from reindrive_generator.registry import open_generator
from support.small_vace import save_small_vace


@pytest.fixture(scope="session")
def prompt_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, prompt_cache):
    monkeypatch.setenv("XDG_CACHE_HOME", str(prompt_cache))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.no_grad():
        yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    return save_small_vace(tmp_path_factory.mktemp("vace") / "small model")


@pytest.fixture
def model_copy(small_model, tmp_path):
    return shutil.copytree(small_model, tmp_path / "copy")


@pytest.fixture
def open_small(small_model):
    def open_with(**options):
        return open_generator("vace", **{"model": small_model, "steps": 2, "device": "cpu"} | options)

    return open_with
