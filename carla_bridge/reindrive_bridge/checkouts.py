"""Finding ScenarioRunner and the Leaderboard, neither of which can be installed, and checking that they match."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from xml.etree import ElementTree

from reindrive_bridge.errors import Refused

EVALUATOR = "leaderboard_evaluator"
_PAIRS = (
    "Leaderboard 2.0 and 2.1 need ScenarioRunner's branch leaderboard-2.0, leaderboard-2.1 or tag v0.9.15, and the "
    "Leaderboard's master needs v0.9.16. Bench2Drive and carla_garage have their own, in scenario_runner/"
)
_NEEDS = {
    "carla": "Install CARLA's client of your server's version: pip install carla==0.9.15, or 0.9.16",
    "scenario_runner": f"Set SCENARIO_RUNNER_ROOT to a checkout of ScenarioRunner. {_PAIRS}",
    "agents": "Set CARLA_ROOT to a CARLA release, or put its PythonAPI/carla folder on PYTHONPATH",
    "py_trees": "Install ScenarioRunner's requirements.txt in this environment",
    "leaderboard": "Set LEADERBOARD_ROOT to a checkout of the Leaderboard",
}
_ROOTS = {"SCENARIO_RUNNER_ROOT": "", "LEADERBOARD_ROOT": "", "CARLA_ROOT": "PythonAPI/carla"}
_PARSERS = ("srunner.tools.scenario_parser", "srunner.tools.route_parser", "leaderboard.utils.route_parser")


def find_runners(*, leaderboard: bool) -> None:
    """They are found as their own instructions say."""
    sys.path[:0] = [str(Path(os.environ[name], inner)) for name, inner in _ROOTS.items() if os.environ.get(name)]
    for module, advice in _NEEDS.items():
        if importlib.util.find_spec(module) is None and (module != "leaderboard" or leaderboard):
            raise Refused(f"the module {module} was not found. {advice}")
    runner = _folder("scenario_runner")
    os.environ.setdefault("SCENARIO_RUNNER_ROOT", str(runner))
    if leaderboard:
        check_pair(_folder("leaderboard").parent, runner)


def _folder(module: str) -> Path:
    found = importlib.util.find_spec(module)
    assert found
    return Path(found.origin).parent if found.origin else Path(next(iter(found.submodule_search_locations or ())))


def check_pair(leaderboard: Path, runner: Path) -> None:
    """A mismatch would crash only when a scenario triggers, and version numbers do not tell: forks keep theirs.

    So this compares what differs: how many fields the Leaderboard gives each trigger, and how many are unpacked.
    """
    routes = leaderboard / "leaderboard/scenarios/route_scenario.py"
    if not routes.is_file():
        raise Refused(f"{leaderboard} has no leaderboard/scenarios/route_scenario.py. {_NEEDS['leaderboard']}")
    calls = (node for node in _nodes(routes) if isinstance(node, ast.Call) and _is_member(node.func, "add_blackboard"))
    given = {len(each.elts) for call in calls for each in call.args if isinstance(each, (ast.List, ast.Tuple))}
    if not given:
        raise Refused(f"{leaderboard} is a Leaderboard from before 2.0. Run the agent with Leaderboard 2.0 or later")
    behaviours = _nodes(runner / "srunner/scenariomanager/scenarioatomics/atomic_behaviors.py")
    loops = (node for node in behaviours if isinstance(node, ast.For) and _is_member(node.iter, "_blackboard_list"))
    if given != {len(loop.target.elts) for loop in loops if isinstance(loop.target, ast.Tuple)}:
        raise Refused(f"the Leaderboard in {leaderboard} does not match the ScenarioRunner in {runner}. {_PAIRS}")


def _nodes(file: Path) -> list[ast.AST]:
    return list(ast.walk(ast.parse(file.read_bytes())))


def _is_member(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == name


def import_evaluator(name: str) -> ModuleType:
    """One of the files beside the Leaderboard's own evaluator, given by its name or its path."""
    folder = _folder("leaderboard")
    file = folder / f"{Path(name).stem}.py"
    if not file.is_file() or (Path(name).parent.parts and Path(name).resolve() != file.resolve()):
        known = ", ".join(sorted(each.stem for each in folder.glob("*evaluator*.py")))
        raise Refused(f"--evaluator: {name} is not in {folder}, which has: {known}")
    return importlib.import_module(f"leaderboard.{file.stem}")


class _Element(ElementTree.Element):
    def getchildren(self) -> list[Any]:
        return list(self)


def mend_parsers() -> None:
    """The older runners read scenarios with `getchildren`, which the Pythons of CARLA 0.9.16 no longer have."""

    def parse(source: Any) -> Any:
        builder = ElementTree.TreeBuilder(element_factory=_Element)
        return ElementTree.parse(source, ElementTree.XMLParser(target=builder))

    for name in _PARSERS:
        if name in sys.modules:
            vars(sys.modules[name])["ET"] = SimpleNamespace(**{**vars(ElementTree), "parse": parse})
