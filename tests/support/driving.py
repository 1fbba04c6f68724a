"""Closed-loop runs whose outcomes can be worked out by hand."""

from unittest.mock import patch

import numpy as np

from reindrive import RunSpec, Simulator
from reindrive.driving import open_policy
from reindrive.driving.actions import steering_along
from reindrive.driving.sensing import Senses
from reindrive.driving.trial import Trial, open_episode
from reindrive.rig import Sensors

EGO_LENGTH, CAR_LENGTH = 4.8, 4.5


def car_ahead(gap, *, left=0.0, name="car", kind="car", **more):
    """Edits that put a car `gap` metres from the front of an ego that starts where the drive does."""
    place = {"along": gap + (EGO_LENGTH + CAR_LENGTH) / 2, "left": left}
    return {"actors": {name: {"insert": kind, "place": place, **more}}}


def simulate(scene, scenario, driver, **options):
    """The run and its scores, with no sensors. `driver` is a policy, or a function from the simulation to an action."""
    spec = RunSpec(scenario=scenario, **options)
    simulator = Simulator(scene, spec)
    policy = open_policy(_Watching(driver) if callable(driver) else driver)
    episode = open_episode(simulator, spec, simulator.stage(closed_loop=True), Sensors(()), policy)
    observe = Senses.observe

    def with_the_run(senses, run):
        _Watching.run = run
        return observe(senses, run)

    _Watching.run = episode.simulation
    with patch.object(Senses, "observe", with_the_run):
        return episode.simulation, Trial(episode, policy).run()


class _Watching:
    """A policy that is shown the simulation which was observed last: the episode's, or its twin's."""

    run = None

    def __init__(self, driver):
        self.driver = driver

    def act(self, observation):
        return self.driver(_Watching.run)


def following(acceleration=0.0, *, after=0.0, left=0.0, down_to=0.0, blind=True):
    """A driver who keeps `left` of the route, and accelerates from a time on: unless blind, only for an actor."""

    def driver(run):
        ego, now = run.vehicle, run.moments[-1]
        path = run.route.ahead(ego.pose2d, now.station) + np.array([0, left])
        is_due = now.time > after - 1e-6 and (blind or now.gap < np.inf)
        push = max(acceleration, 4 * (down_to - ego.speed)) if down_to else acceleration
        return {"acceleration": push if is_due else 0.0, "steering": steering_along(path, ego.speed, ego.wheelbase)}

    return driver
