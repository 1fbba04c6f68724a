"""Closed-loop runs whose outcomes can be worked out by hand."""

import numpy as np

from reindrive import RunSpec, Simulator
from reindrive.driving.actions import read_action, steering_along
from reindrive.driving.scores import Outcome, score
from reindrive.driving.simulation import Simulation, constant_speed_baseline

EGO_LENGTH, CAR_LENGTH = 4.8, 4.5


def car_ahead(gap, *, left=0.0, name="car", kind="car", **more):
    """Edits that put a car `gap` metres from the front of an ego that starts where the drive does."""
    place = {"along": gap + (EGO_LENGTH + CAR_LENGTH) / 2, "left": left}
    return {"actors": {name: {"insert": kind, "place": place, **more}}}


def simulate(scene, edits, driver, *, fps=10.0):
    """The run and its scores, with no sensors. `driver` is given the simulation, and returns an action."""
    simulator = Simulator(scene, RunSpec(scenario=edits))
    staging = simulator.stage(closed_loop=True)
    bounds = simulator.bounds(staging.ego_size)
    reference, run = constant_speed_baseline(staging, bounds, fps=fps), Simulation(staging, bounds, fps=fps)
    while run.end is None:
        run.step(read_action(driver(run)))
    ending = {"end": run.end, "reason": run.reason, "collision": run.collision, "held_up": run.held_up}
    return run, score(Outcome(moments=run.moments, goal=run.route.goal, reference=reference, **ending))


def following(acceleration=0.0, *, after=0.0, left=0.0):
    """A driver who keeps `left` of the route, and accelerates from a time on."""

    def driver(run):
        ego, now = run.vehicle, run.moments[-1]
        path = run.route.ahead(ego.pose2d, now.station) + np.array([0, left])
        push = acceleration if now.time > after - 1e-6 else 0.0
        return {"acceleration": push, "steering": steering_along(path, ego.speed, ego.wheelbase)}

    return driver
