"""The launcher and the stand-alone package, without ScenarioRunner."""

import re
import subprocess
import sys
import tomllib

import pytest

from reindrive_bridge.outcome import LaunchOutcome, worst
from support.carla_worlds import TESTS

PACKAGE = TESTS.parent / "carla_bridge"


def launch(*arguments, cwd):
    command = [sys.executable, "-m", "reindrive_bridge.launcher", *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env={}, timeout=120)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--scenario", "Any"], "give the agent's file with --agent"),
        (["leaderboard", "--agent", "absent.py"], "absent.py: no such file"),
        (["--agent", "agent.py"], "Set SCENARIO_RUNNER_ROOT|pip install carla"),
    ],
)
def test_what_is_missing_is_named_and_exits_with_2(arguments, message, tmp_path):
    (tmp_path / "agent.py").touch()
    done = launch(*arguments, cwd=tmp_path)
    assert done.returncode == 2 and re.search(message, done.stderr) and "Traceback" not in done.stderr


def test_one_exit_code_for_several_scenarios():
    assert worst([]) == worst([LaunchOutcome.FAILED, LaunchOutcome.ERROR]) == 2
    assert worst([LaunchOutcome.PASSED, LaunchOutcome.FAILED, LaunchOutcome.LEFT_SCENE]) == 1
    assert worst([LaunchOutcome.LEFT_SCENE, LaunchOutcome.PASSED]) == 3


def test_the_client_and_launcher_import_only_the_declared_dependencies():
    script = (
        "import sys; before = set(sys.modules); import reindrive_bridge.launcher, reindrive_bridge.service;"
        "print(*(name for name, module in sys.modules.items() if name not in before and hasattr(module, '__file__')))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120).split()
    foreign = {name.partition(".")[0] for name in loaded if name[0] != "_"} - sys.stdlib_module_names
    declared = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]["dependencies"]
    assert foreign == {"reindrive_bridge"} | {re.match(r"(?:py)?(\w+)", name)[1] for name in declared}
