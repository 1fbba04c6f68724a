"""`reindrive-carla`: ScenarioRunner or the Leaderboard, unmodified, with an agent that sees a served scene."""

from __future__ import annotations

import argparse
import functools
import importlib
import logging
import sys
from collections.abc import Callable
from pathlib import Path

from reindrive_bridge import checkouts, routes
from reindrive_bridge.client import Client
from reindrive_bridge.connection import TIMEOUT, log
from reindrive_bridge.errors import BridgeError, Refused
from reindrive_bridge.outcome import LaunchOutcome, worst
from reindrive_bridge.security import DEFAULT_ADDRESS, KEYS_VARIABLE


def _server_options() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--server", default=DEFAULT_ADDRESS, metavar="tcp://HOST:PORT", help="default: %(default)s")
    parser.add_argument("--scene", metavar="NAME", help="which scene, if several are served")
    parser.add_argument("--keys", metavar="FILE", help=f"client.key, for a server off loopback (or {KEYS_VARIABLE})")
    parser.add_argument(
        "--server-timeout", type=float, default=TIMEOUT, metavar="S", help="silence after which the server is dead"
    )
    return parser


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="reindrive-carla",
        usage="%(prog)s [leaderboard] --agent FILE [options] [the runner's own arguments]\n"
        "       %(prog)s route -o FILE [options]",
        description="Run ScenarioRunner, or the Leaderboard, with an agent that sees a scene from `reindrive serve`. "
        "Every other argument goes to the runner.",
        epilog="Exit codes: 0 passed, 1 failed, 2 could not run, 3 the ego left the recorded scene.",
        parents=[_server_options()],
        allow_abbrev=False,
    )
    parser.add_argument("-a", "--agent", metavar="FILE", help="the agent's Python file, unchanged")
    parser.add_argument("--generator-seed", type=int, default=0, metavar="N", help="the seed of the cameras' streams")
    parser.add_argument(
        "--allow-unseen",
        action="append",
        default=[],
        metavar="NAME,...",
        help="cameras that may face what the log never saw",
    )
    parser.add_argument(
        "--evaluator",
        default=checkouts.EVALUATOR,
        metavar="NAME",
        help="a fork's own, such as leaderboard_evaluator_local",
    )
    return parser


def _route_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="reindrive-carla route",
        description="Write a route along a served scene's drive.",
        parents=[_server_options()],
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="a new XML file")
    parser.add_argument("--length", type=float, metavar="M", help="default: the whole drive")
    parser.add_argument(
        "--scenario",
        default=routes.PLAIN_SCENARIO,
        metavar="TYPE",
        help="one of ScenarioRunner's, such as HardBreakRoute",
    )
    return parser


def main() -> int:
    mode = sys.argv[1] if sys.argv[1:2] in (["leaderboard"], ["route"]) else None
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        if mode == "route":
            _write_route(_route_parser().parse_args(sys.argv[2:]))
            return 0
        options, theirs = _parser().parse_known_args(sys.argv[2 if mode else 1 :])
        return _launch(options, theirs, mode == "leaderboard")
    except BridgeError as error:
        log.error("error: %s", error)
    except KeyboardInterrupt:
        log.error("Interrupted.")
    except Exception:  # Python's own exit code, 1, would read as a failed scenario.
        log.exception("The runner crashed.")
    return LaunchOutcome.ERROR


def _connector(options: argparse.Namespace) -> Callable[[], Client]:
    return functools.partial(Client, options.server, keys=options.keys, timeout=options.server_timeout)


def _write_route(options: argparse.Namespace) -> None:
    with _connector(options)() as server:
        road = server.road(options.scene)
        (scene,) = (each for each in server.info()["scenes"] if each["name"] == road["scene"])
    text = routes.route_file(road, scene["length"], length=options.length, scenario=options.scenario)
    try:
        options.output.parent.mkdir(parents=True, exist_ok=True)
        with options.output.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise Refused(f"{options.output}: {error.strerror}") from None
    print(f"Wrote {options.output}")


def _launch(options: argparse.Namespace, theirs: list[str], leaderboard: bool) -> LaunchOutcome:
    listing = "--list" in theirs and not leaderboard
    connect = _connector(options)
    if not listing and not (options.agent and Path(options.agent).is_file()):
        raise Refused(f"{options.agent}: no such file" if options.agent else "give the agent's file with --agent")
    if not leaderboard and options.evaluator != checkouts.EVALUATOR:
        raise Refused("--evaluator is for `reindrive-carla leaderboard`")
    checkouts.find_runners(leaderboard=leaderboard)
    if not listing:
        with connect() as server:
            server.info()
    stock = checkouts.import_evaluator(options.evaluator) if leaderboard else importlib.import_module("scenario_runner")
    checkouts.mend_parsers()

    from reindrive_bridge.plugin.agents import Launch

    allowed = [name.strip() for names in options.allow_unseen for name in names.split(",") if name.strip()]
    run = Launch(connect, options.scene, options.generator_seed, allowed)
    sys.argv[1:] = [*theirs, "--agent", options.agent] if leaderboard else theirs
    try:
        if leaderboard:
            from reindrive_bridge.plugin import leaderboard as evaluator

            evaluator.main(run, stock)
        else:
            from reindrive_bridge.plugin import scenario_runner

            scenario_runner.main(run, options.agent)
    except SystemExit as stop:
        if stop.code:
            return LaunchOutcome.ERROR
    return LaunchOutcome.PASSED if listing else worst(run.outcomes)


if __name__ == "__main__":
    sys.exit(main())
