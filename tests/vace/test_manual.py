"""The examples in docs/vace.md, with small random weights in place of each download."""

import shlex

import pytest
import torch
from typer.testing import CliRunner

from reindrive.cli import app
from reindrive_generator.vace import loading
from reindrive_generator.vace.tiny_codec import PUBLISHED_TINY_VAE, TinyAutoencoder
from support.manual import blocks
from support.small_vace import small_transformer
from support.streets import tiny_street


@pytest.fixture
def checkout(built, small_model, tmp_path, monkeypatch):
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo/scene").symlink_to(built("tiny street for vace", tiny_street(frames=2)).folder)
    main_branch = {key: each for key, each in small_transformer().state_dict().items() if not key.startswith("vace_")}
    torch.save(main_branch, tmp_path / "distilled.pt")
    torch.save(TinyAutoencoder().state_dict(), tmp_path / "tiny.pt")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        loading, "find_file", lambda name: tmp_path / ("tiny.pt" if name == PUBLISHED_TINY_VAE else "distilled.pt")
    )
    small = {"model": small_model, "size": "32x16", "steps": 1, "device": "cpu"}
    monkeypatch.setattr("reindrive_generator.vace.open_vace", lambda **given: loading.open_vace(**given | small))
    return tmp_path


def test_the_examples_render(checkout):
    for line in blocks("vace", "sh")[0].splitlines():
        if line.startswith("reindrive render"):
            result = CliRunner().invoke(app, shlex.split(line, comments=True)[1:])
            assert result.exit_code == 0, (line, result.exception)
    exec(blocks("vace", "python")[0], {})
    assert len(list(checkout.glob("out/*/front/rgb/*.png"))) == 3 * 2
