"""`reindrive-carla`: ScenarioRunner or the Leaderboard, unmodified, with an agent that sees a served scene."""

from __future__ import annotations

import argparse
import functools
import importlib.util
import logging
import os
import sys
from pathlib import Path

from reindrive_bridge.client import Client
from reindrive_bridge.connection import TIMEOUT, log
from reindrive_bridge.errors import BridgeError, Refused
from reindrive_bridge.outcome import LaunchOutcome, worst
from reindrive_bridge.security import DEFAULT_ADDRESS, KEYS_VARIABLE

_NEEDS = {
    "carla": "Install CARLA's client: pip install carla==0.9.16",
    "scenario_runner": "Set SCENARIO_RUNNER_ROOT to a checkout of ScenarioRunner 0.9.16",
    "agents": "Set CARLA_ROOT to a CARLA release, or put its PythonAPI/carla folder on PYTHONPATH",
    "py_trees": "Install ScenarioRunner's requirements.txt in this environment",
    "leaderboard": "Set LEADERBOARD_ROOT to a checkout of the Leaderboard",
}
_ROOTS = {"SCENARIO_RUNNER_ROOT": "", "LEADERBOARD_ROOT": "", "CARLA_ROOT": "PythonAPI/carla"}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="reindrive-carla",
        usage="%(prog)s [leaderboard] --agent FILE [options] [the runner's own arguments]",
        description="Run ScenarioRunner, or the Leaderboard, with an agent that sees a scene from `reindrive serve`. "
        "Every other argument goes to the runner.",
        epilog="Exit codes: 0 passed, 1 failed, 2 could not run, 3 the ego left the recorded scene.",
        allow_abbrev=False,
    )
    parser.add_argument("-a", "--agent", metavar="FILE", help="the agent's Python file, unchanged")
    parser.add_argument("--server", default=DEFAULT_ADDRESS, metavar="tcp://HOST:PORT", help="default: %(default)s")
    parser.add_argument("--scene", metavar="NAME", help="which scene, if several are served")
    parser.add_argument("--keys", metavar="FILE", help=f"client.key, for a server off loopback (or {KEYS_VARIABLE})")
    parser.add_argument(
        "--server-timeout", type=float, default=TIMEOUT, metavar="S", help="silence after which the server is dead"
    )
    parser.add_argument("--generator-seed", type=int, default=0, metavar="N", help="the seed of the cameras' streams")
    return parser


def main() -> int:
    leaderboard = sys.argv[1:2] == ["leaderboard"]
    options, theirs = _parser().parse_known_args(sys.argv[1 + leaderboard :])
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        return _launch(options, theirs, leaderboard)
    except BridgeError as error:
        log.error("error: %s", error)
    except KeyboardInterrupt:
        log.error("Interrupted.")
    except Exception:  # Python's own exit code, 1, would read as a failed scenario.
        log.exception("The runner crashed.")
    return LaunchOutcome.ERROR


def _launch(options: argparse.Namespace, theirs: list[str], leaderboard: bool) -> LaunchOutcome:
    listing = "--list" in theirs and not leaderboard
    connect = functools.partial(Client, options.server, keys=options.keys, timeout=options.server_timeout)
    if not listing and not (options.agent and Path(options.agent).is_file()):
        raise Refused(f"{options.agent}: no such file" if options.agent else "give the agent's file with --agent")
    _find_runners(leaderboard)
    if not listing:
        with connect() as server:
            server.info()

    from reindrive_bridge.plugin.agents import Launch

    run = Launch(connect, options.scene, options.generator_seed)
    sys.argv[1:] = [*theirs, "--agent", options.agent] if leaderboard else theirs
    try:
        if leaderboard:
            from reindrive_bridge.plugin import leaderboard as evaluator

            evaluator.main(run)
        else:
            from reindrive_bridge.plugin import scenario_runner

            scenario_runner.main(run, options.agent)
    except SystemExit as stop:
        if stop.code:
            return LaunchOutcome.ERROR
    return LaunchOutcome.PASSED if listing else worst(run.outcomes)


def _find_runners(leaderboard: bool) -> None:
    """Neither runner can be installed, so they are found as their own instructions say."""
    sys.path[:0] = [str(Path(os.environ[name], inner)) for name, inner in _ROOTS.items() if os.environ.get(name)]
    for module, advice in _NEEDS.items():
        found = importlib.util.find_spec(module)
        if found is None and (module != "leaderboard" or leaderboard):
            raise Refused(f"the module {module} was not found. {advice}")
        if module == "scenario_runner" and found and found.origin:
            os.environ.setdefault("SCENARIO_RUNNER_ROOT", str(Path(found.origin).parent))


if __name__ == "__main__":
    sys.exit(main())
