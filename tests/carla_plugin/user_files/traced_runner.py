"""ScenarioRunner's stock `main`, with the pose of every actor's box written down at each tick."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import scenario_runner
from srunner.scenariomanager.carla_data_provider import CarlaDataProvider

MIRROR = np.diag([1, -1, 1, 1])
trace, braking, on_tick = [], [], CarlaDataProvider.on_carla_tick


def base(actor):
    origin_from_base = np.eye(4)
    origin_from_base[2, 3] = actor.bounding_box.location.z - actor.bounding_box.extent.z
    return (MIRROR @ actor.get_transform().get_matrix() @ MIRROR @ origin_from_base).tolist()


def traced():
    on_tick()
    trace.append({actor.attributes["role_name"]: base(actor) for _, actor in CarlaDataProvider.get_actors()})
    states = CarlaDataProvider.get_world().get_vehicles_light_states()
    braking.append(
        [actor.attributes["role_name"] for id, actor in CarlaDataProvider.get_actors() if states.get(id, 0) & 8]
    )


CarlaDataProvider.on_carla_tick = traced
code = scenario_runner.main()
Path("trace.json").write_text(json.dumps(trace))
Path("braking.json").write_text(json.dumps(braking))
sys.stdout.flush()
os._exit(code)  # After an exception, the stock watchdog would keep the process alive.
