"""A Python scenario on the scene's own road, in which three cars do the three stunts."""

import json
from pathlib import Path

import carla
import py_trees
from srunner.scenariomanager.carla_data_provider import CarlaDataProvider
from srunner.scenariomanager.scenarioatomics.atomic_criteria import CollisionTest
from srunner.scenarios.basic_scenario import BasicScenario

from reindrive_bridge.behaviours import Drift, Rollover, Spin


class Stunts(BasicScenario):
    def __init__(self, world, ego_vehicles, config, randomize=False, debug_mode=False):
        super().__init__("Stunts", ego_vehicles, config, world, debug_mode, criteria_enable=True)

    def _setup_scenario_trigger(self, config):
        return None

    def _initialize_actors(self, config):
        for x in (30, 50, 70):
            at = carla.Transform(carla.Location(x, 0, 0))
            self.other_actors.append(CarlaDataProvider.request_new_actor("vehicle.audi.tt", at))

    def _create_behavior(self):
        spinner, drifter, roller = self.other_actors
        stunts = py_trees.composites.Parallel(policy=py_trees.common.ParallelPolicy.SUCCESS_ON_ALL)
        stunts.add_child(Spin(spinner, degrees=450, duration=1, speed=10))
        stunts.add_child(Drift(drifter, degrees=-20, duration=1, speed=10))
        stunts.add_child(Rollover(roller, duration=1, speed=10))
        return py_trees.composites.Sequence(children=[stunts, Report(self.other_actors)])

    def _create_test_criteria(self):
        return [CollisionTest(self.ego_vehicles[0])]


class Report(py_trees.behaviour.Behaviour):
    def __init__(self, actors):
        super().__init__("Report")
        self.actors = actors

    def update(self):
        poses = [(actor.get_location(), actor.get_transform().rotation) for actor in self.actors]
        Path("ends.json").write_text(json.dumps([(at.x, at.y, at.z, to.yaw, abs(to.roll)) for at, to in poses]))
        return py_trees.common.Status.SUCCESS
