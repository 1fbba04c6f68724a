"""The examples in docs/bridge.md and docs/carla.md, on the small scene. They use free ports on loopback."""

import logging
import shlex

import pytest
from typer.testing import CliRunner

from reindrive.cli import app
from reindrive_bridge.service import Service
from support.bridge import ANY_PORT, serving
from support.manual import blocks


@pytest.fixture
def checkout(scene, tmp_path, monkeypatch):
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo/scene").symlink_to(scene.folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("reindrive.bridge"), "handlers", [])  # `serve` adds one.
    return tmp_path


def test_the_commands_run(checkout, monkeypatch):
    lines = [line for page in ("bridge", "carla") for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("reindrive ")]
    with serving() as address:
        for command in commands:
            with monkeypatch.context() as patched:
                if command[0] == "serve":  # Only until it is ready.
                    command = [word for word in command if not word.startswith(("--bind", "tcp://"))]
                    command += ["--bind", ANY_PORT]
                    patched.setattr(Service, "__enter__", lambda service: service.stop() or service)
                result = CliRunner().invoke(app, [word.replace("tcp://127.0.0.1:5555", address) for word in command])
            assert result.exit_code == 0, (command, result.output, result.exception)
    assert any(checkout.glob("out/served/**/*.png"))
    assert (checkout / "out/export/scenario.xosc").is_file() and (checkout / "out/keys/client.key").is_file()


def test_the_client_closes_in_on_its_lead_car(scene, capsys):
    (script,) = blocks("bridge", "python")
    with serving([scene]) as address:
        exec(script.replace("tcp://127.0.0.1:5555", address).replace("range(10)", "(0, 9)"), {})
    first, last = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert 7.25 < last < 11.75 < first < 16.25  # The ends of its box, as the camera moves on by its length.
