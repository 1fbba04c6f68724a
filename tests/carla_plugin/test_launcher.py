"""The launcher and the stand-alone package, without ScenarioRunner."""

import ast
import io
import os
import re
import subprocess
import sys
import tomllib
from contextlib import nullcontext
from types import ModuleType
from xml.etree import ElementTree

import pytest

from reindrive_bridge.checkouts import check_pair, mend_parsers
from reindrive_bridge.errors import Refused
from reindrive_bridge.outcome import LaunchOutcome, worst
from support.carla_worlds import TESTS
from support.manual import blocks

PACKAGE = TESTS.parent / "carla_bridge"


def launch(*arguments, cwd):
    command = [sys.executable, "-m", "reindrive_bridge.launcher", *arguments]
    return subprocess.run(
        command, capture_output=True, text=True, cwd=cwd, env={"PYTHONPATH": str(PACKAGE)}, timeout=120
    )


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


@pytest.fixture
def checkouts(tmp_path):
    """A Leaderboard that gives each trigger some fields, and a ScenarioRunner that unpacks some."""

    def checkouts(given, unpacked):
        sources = {
            "leaderboard/scenarios/route_scenario.py": f"self.triggerer.add_blackboard([{given}])" if given else "",
            "srunner/scenariomanager/scenarioatomics/atomic_behaviors.py": f"for {unpacked} in it._blackboard_list: 0",
        }
        for name, source in sources.items():
            (tmp_path / name).parent.mkdir(parents=True)
            (tmp_path / name).write_text(source)
        return tmp_path, tmp_path

    return checkouts


@pytest.mark.parametrize(
    ("given", "unpacked", "message"),
    [
        ("a, b", "a, b", None),
        ("a, b, c", "a, b, c", None),
        ("a, b", "a, b, c", "does not match the ScenarioRunner.*branch leaderboard-2.0"),
        ("a, b, c", "a, b", "does not match the ScenarioRunner.*master needs v0.9.16"),
        ("", "a, b", "from before 2.0"),
    ],
)
def test_runners_that_do_not_match_are_named_at_the_start(checkouts, given, unpacked, message):
    with pytest.raises(Refused, match=message) if message else nullcontext():
        check_pair(*checkouts(given, unpacked))


def test_a_route_follows_the_drive_and_replaces_no_file(scene, server, tmp_path):
    arguments = ("route", "--server", server, "-o", "my routes/a.xml")
    assert launch(*arguments, "--length", "25", cwd=tmp_path).returncode == 0
    route = ElementTree.parse(tmp_path / "my routes/a.xml").find("route")
    places = [[float(each.get(axis)) for axis in "xy"] for each in route.iter("position")]
    assert route.get("town") == "OpenDriveMap" and route.find("scenarios/scenario/trigger_point") is not None
    assert places[0] == pytest.approx([4, 0], abs=0.3) and places[-1] == pytest.approx([29, 0], abs=0.3)
    for more, message in (([], "File exists"), (["--length", "500"], r"may be 10 to \d+ m long")):
        done = launch(*arguments, *more, cwd=tmp_path)
        assert done.returncode == 2 and re.search(message, done.stderr)


@pytest.mark.skipif(not os.environ.get("REINDRIVE_OLD_PYTHON"), reason="REINDRIVE_OLD_PYTHON is not set")
def test_an_old_python_with_its_carla_client_imports_the_bridge_and_gets_frames(server):
    script = (
        "import sys, pkgutil, importlib, reindrive_bridge as bridge\n"
        "for module in pkgutil.walk_packages(bridge.__path__, 'reindrive_bridge.'):\n"
        "    try: importlib.import_module(module.name)\n"
        "    except ModuleNotFoundError as error: assert error.name in sys.argv, error\n"
    )
    (example,) = blocks("bridge", "python")
    script += example.replace("tcp://127.0.0.1:5555", server).replace("range(10)", "range(1)")
    runners = ("srunner", "scenario_runner", "leaderboard", "py_trees")
    command = [os.environ["REINDRIVE_OLD_PYTHON"], "-c", script, *runners]
    environment = os.environ | {"PYTHONPATH": str(PACKAGE)}
    assert "(480, 832, 3)" in subprocess.check_output(command, text=True, env=environment, timeout=120)


def test_the_bridge_is_written_for_python_3_7():
    assert tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]["requires-python"] == ">=3.7"
    for file in PACKAGE.glob("reindrive_bridge/**/*.py"):
        ast.parse(file.read_bytes(), file, feature_version=(3, 7))


def test_an_older_runners_parser_still_gets_its_children(monkeypatch):
    parser = ModuleType("parser")
    monkeypatch.setitem(sys.modules, "leaderboard.utils.route_parser", parser)
    mend_parsers()
    (scenario,) = parser.ET.parse(io.StringIO("<a><scenario><b/><c/></scenario></a>")).iter("scenario")
    assert [child.tag for child in scenario.getchildren()] == ["b", "c"]
