"""A staging as OpenSCENARIO 1.0 on the scene's road, for CARLA's ScenarioRunner and other players."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import numpy as np
from lxml import etree

from reindrive_scenarios.export.cues import DECISION, SLOT, Cue, cue_for
from reindrive_scenarios.export.lights import switchings
from reindrive_scenarios.export.opendrive import opendrive_text
from reindrive_scenarios.export.spawns import WAITING_DEPTH, Spawns
from reindrive_scenarios.road.plan import sample_times, unused_id
from reindrive_scenarios.road.track import STEP, Track
from reindrive_scenarios.road.traffic import traffic_of
from reindrive_scenarios.road.vehicle_signals import FLASH
from reindrive_scenarios.scenario import HEAVIEST_RAIN
from reindrive_scenarios.staging import Staging
from reindrive_scenarios.xmlfile import Element, add, printable, xml_text
from reindrive_scene.geometry import Array, angles_of
from reindrive_scene.state import MAX_VISIBILITY, Kind, Weather
from reindrive_scene.support.files import new_folder

SCENARIO_FILE, ROAD_FILE, REPORT_FILE = "scenario.xosc", "road.xodr", "fit.json"
LIGHTS_FILE = "scenario-1.3.xosc"
"""The same with its vehicles' lights, which need a version that ScenarioRunner refuses."""
_CONTROLLER = "reindrive_bridge.trajectory_control"
_NEAR = 60.0
"""Recorded actors that never come this close to the ego's route are left out."""
_TOLERANCE = 0.01
_MAX_TURN = 0.04
"""Radians between two vertices. Players differ in how they spread a turn along a segment."""
_CATEGORIES = {Kind.MOTORCYCLE: "motorbike", Kind.CYCLIST: "bicycle"}


def export_scenario(staging: Staging, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
    """Write the scenario, the road and the fit report into a new folder, and return the scenario's path.

    Coordinates are the scene's, time 0 is `staging.start_time`, and an entity's origin is the centre of its box's base.
    """
    with new_folder(Path(folder), marker=REPORT_FILE, overwrite=overwrite) as partial:
        (partial / ROAD_FILE).write_bytes(opendrive_text(staging.scene).encode())
        writer = _Writer(staging)
        (partial / SCENARIO_FILE).write_bytes(xml_text(writer.root).encode())
        if writer.add_lights():
            (partial / LIGHTS_FILE).write_bytes(xml_text(writer.root).encode())
        (partial / REPORT_FILE).write_text(json.dumps({"format_version": 1, **staging.report}, indent=1))
    return Path(folder) / SCENARIO_FILE


def _recorded_traffic(staging: Staging) -> Iterator[Track]:
    """Trajectories cannot give way, so whoever would run into an ego that had stopped on its way is left out."""
    plan, traffic = staging.plan, traffic_of(staging.street)
    behind: set[str] = set()
    for stopped in np.arange(plan.start, plan.end + 0.25, 0.25):
        times = sample_times(min(stopped, plan.end), plan.horizon)
        behind |= traffic.in_the_way(times, np.tile(plan.ego.pose2d_at(times[0]), (len(times), 1)), plan.ego.size)
    times = sample_times(plan.start, plan.horizon)[::5]
    for name in staging.traffic_ids:
        track = traffic.tracks[name]
        apart = track.pose2d_at(times[track.present_at(times)])[:, None, :2] - staging.route[::10]
        if name not in behind and (np.linalg.norm(apart, axis=-1) < _NEAR).any():
            yield track


def _label(name: str) -> str:
    """An entity's name within the names of story elements, which ScenarioRunner never marks done if they hold a dot."""
    return quote(name, safe=" ").replace(".", "%2E")


def _nested(parent: Element, *tags: str) -> Element:
    for tag in tags:
        parent = add(parent, tag)
    return parent


def _manoeuvre_names(actor: str, cue: Cue) -> list[str]:
    """Of the events, one of which the cue starts."""
    if cue.standing:
        return [f"{_label(actor)} acts"]
    return [f"{_label(actor)} acts in slot {number}" for number in range(1, len(cue.manoeuvres) + 1)]


def _environment_action(parent: Element, weather: Weather) -> Element:
    """Version 1.0 demands a time, a sun and a road's grip too, so they are those of a plain day."""
    action = add(parent, "GlobalAction")
    environment = add(add(action, "EnvironmentAction"), "Environment", name=str(weather) or "clear")
    add(environment, "TimeOfDay", animation="false", dateTime="2025-06-21T12:00:00")
    sky = add(environment, "Weather", cloudState="free" if weather.is_clear else "overcast")
    add(sky, "Sun", intensity=0.85, azimuth=0, elevation=1.3)
    add(sky, "Fog", visualRange=weather.visibility or MAX_VISIBILITY)
    share = min(weather.rain / HEAVIEST_RAIN, 1.0)
    add(sky, "Precipitation", precipitationType="rain" if weather.rain else "dry", intensity=share)
    add(environment, "RoadCondition", frictionScaleFactor=1)
    return action


class _Writer:
    def __init__(self, staging: Staging) -> None:
        self._staging, self._plan = staging, staging.plan
        self._duration = self._plan.horizon - self._plan.start
        self.root = root = etree.Element("OpenSCENARIO")
        description = printable(f"The scenario {staging.name} on {staging.scene.name}. {staging.scene.terms}".strip())
        date = "2025-01-01T00:00:00"  # Fixed, so that the same inputs give the same bytes.
        add(root, "FileHeader", revMajor=1, revMinor=0, date=date, description=description, author="ReinDriveGen")
        self._parameters = add(root, "ParameterDeclarations")
        add(root, "CatalogLocations")
        add(add(root, "RoadNetwork"), "LogicFile", filepath=ROAD_FILE)
        self._entities, storyboard = add(root, "Entities"), add(root, "Storyboard")
        self._init = _nested(storyboard, "Init", "Actions")
        self._story = add(storyboard, "Story", name="story")
        self._act = self._new_act("motion")
        self._spawns = Spawns()
        self._actors: list[tuple[Track, Cue | None]] = []

        tracks = [*self._plan.actors, *_recorded_traffic(staging)]
        taken: set[str] = set()
        names = {}
        for track in tracks:
            names[track.id] = unused_id(printable(track.id).replace("$", "_"), taken)  # $ would mark a parameter.
            taken.add(names[track.id])
        self._ego = unused_id("hero", taken)
        self._add_actor(replace(self._plan.ego, id=self._ego), None)
        cues = self._plan.cues()
        for track in tracks:
            named = replace(track, id=names[track.id])
            cue = cue_for(staging.street, self._plan, named, cues[track.id]) if track.id in cues else None
            self._add_actor(named, cue)
            self._actors.append((named, cue))
        self._add_weather()
        self._time_is_past(self._trigger(self._act, "StartTrigger"), -1.0)
        for parent in (self._act, storyboard):
            self._time_is_past(self._trigger(parent, "StopTrigger"), self._duration)
        criteria = add(storyboard[-1], "ConditionGroup")
        collisions = _nested(self._condition(criteria, "criteria_CollisionTest"), "ByValueCondition")
        add(collisions, "ParameterCondition", parameterRef="", value="", rule="lessThan")

    def add_lights(self) -> bool:
        """Make it OpenSCENARIO 1.3, and switch the lamps. Returns whether any is ever lit."""
        self.root[0].set("revMinor", "3")  # Lights came with 1.2, whose schema has a slip that lets none pass.
        etree.strip_elements(self.root, "OverrideControllerValueAction")
        any_lit = False
        for track, cue in self._actors:
            if not (changes := switchings(track, self._plan.start, self._plan.horizon)):
                continue
            any_lit, label = True, _label(track.id)
            maneuver = self._new_maneuver(self._act, f"{label} lights", track.id)
            self._act.insert(0, self._act[-1])  # The schema wants it before the act's triggers.
            for number, (time, lamp, mode) in enumerate(changes, 1):
                event = add(maneuver, "Event", name=f"{label} lights {number}", priority="parallel")
                action = add(event, "Action", name=f"{label} lights {number}: action")
                action = _nested(action, "PrivateAction", "AppearanceAction", "LightStateAction")
                add(add(action, "LightType"), "VehicleLight", vehicleLightType=lamp)
                flash = {"flashingOnDuration": FLASH[0], "flashingOffDuration": FLASH[1]} if mode == "flashing" else {}
                add(action, "LightState", mode=mode, **flash)
                if cue and time >= cue.time:
                    self._after_any(add(event, "StartTrigger"), _manoeuvre_names(track.id, cue), time - cue.time)
                else:
                    self._time_is_past(self._trigger(event, "StartTrigger"), time - self._plan.start - STEP / 2)
        return any_lit

    def _add_weather(self) -> None:
        plan = self._plan
        if not (first := plan.weather_at(plan.start)).is_clear:
            self._init.insert(0, _environment_action(self._init, first))
        changes = [(time, weather) for time, weather in plan.weather if plan.start < time <= plan.horizon]
        if changes and not (first.is_clear and all(weather.is_clear for _, weather in changes)):
            maneuver = self._new_maneuver(self._act, "the weather", self._ego)
            for number, (time, weather) in enumerate(changes, 1):
                event = add(maneuver, "Event", name=f"weather {number}", priority="parallel")
                _environment_action(add(event, "Action", name=f"weather {number}: action"), weather)
                self._time_is_past(self._trigger(event, "StartTrigger"), time - plan.start - STEP / 2)

    def _add_actor(self, track: Track, cue: Cue | None) -> None:
        start = self._plan.start
        vertices = self._vertices(cue.waiting if cue else track, start, self._plan.horizon)
        spawn = vertices[0].copy()  # If this goes underground, the trajectory brings the actor up at the first tick.
        model, spawn[3] = self._spawns.claim(track.kind, track.size, *spawn[1:5])
        self._declare(track, model)
        private = add(self._init, "Private", entityRef=track.id)
        self._position(_nested(private, "PrivateAction", "TeleportAction"), spawn)
        self._assign_controller(_nested(private, "PrivateAction", "ControllerAction"))
        speed = _nested(private, "PrivateAction", "LongitudinalAction", "SpeedAction")
        add(speed, "SpeedActionDynamics", dynamicsShape="step", value=0, dynamicsDimension="time")
        # ScenarioRunner refuses a negative starting speed. The trajectory does the reversing.
        add(add(speed, "SpeedActionTarget"), "AbsoluteTargetSpeed", value=max(track.speed_at(start), 0.0))
        # One who stands still has a trajectory too, as ScenarioRunner spawns it in the air.
        maneuver = self._new_maneuver(self._act, _label(track.id), track.id)
        self._time_is_past(self._follow(maneuver, f"{_label(track.id)} begins", vertices), -1.0)
        if cue and cue.standing:
            manoeuvre = cue.manoeuvres[0]
            vertices = self._vertices(manoeuvre, manoeuvre.times[0], self._plan.horizon)
            self._ego_is_at(self._follow(maneuver, _manoeuvre_names(track.id, cue)[0], vertices), track.id, cue)
        elif cue:
            self._add_slots(maneuver, track.id, cue)

    def _add_slots(self, maneuver: Element, name: str, cue: Cue) -> None:
        """A short act before each slot looks at the ego. The first to find it there chooses that slot.

        ScenarioRunner remembers conditions that have once held, counts an act's times from its start, and takes
        declared values for text. So a counter opens and closes the acts, and both parameters are set before use.
        """
        counter, chosen = (f"{role}_{len(self._parameters) // 2 + 1}" for role in ("open_slot", "chosen_slot"))
        for parameter in (counter, chosen):
            add(self._parameters, "ParameterDeclaration", name=parameter, parameterType="double", value=0)
        counting = self._new_maneuver(self._act, counter, name)
        self._time_is_past(self._set(counting, chosen, 0), -1.0)
        starts = [float(manoeuvre.times[0]) - self._plan.start for manoeuvre in cue.manoeuvres]
        for number, begins in enumerate([*starts, starts[-1] + SLOT], 1):
            self._time_is_past(self._set(counting, counter, number), begins - DECISION[0] - STEP / 2)
        for number, (begins, manoeuvre) in enumerate(zip(starts, cue.manoeuvres, strict=True), 1):
            vertices = self._vertices(manoeuvre, manoeuvre.times[0], self._plan.horizon)
            trigger = self._follow(maneuver, _manoeuvre_names(name, cue)[number - 1], vertices)
            self._time_is_past(trigger, begins - STEP / 2)
            self._parameter_is(trigger, chosen, "equalTo", number)

            act = self._new_act(label := f"{_label(name)} decides on slot {number}")
            trigger = self._set(self._new_maneuver(act, label, name), chosen, number)
            self._ego_is_at(trigger, name, cue)
            self._parameter_is(trigger, chosen, "equalTo", 0)
            self._parameter_is(self._trigger(act, "StartTrigger"), counter, "equalTo", number)
            self._parameter_is(self._trigger(act, "StopTrigger"), counter, "equalTo", number + 1)

    def _set(self, maneuver: Element, parameter: str, value: int) -> Element:
        """Add an event that sets a parameter, and return its trigger."""
        event = add(maneuver, "Event", name=f"{parameter} becomes {value}", priority="parallel")
        action = add(add(event, "Action", name=f"{parameter} becomes {value}: action"), "GlobalAction")
        add(add(action, "ParameterAction", parameterRef=parameter), "SetAction", value=value)
        return self._trigger(event, "StartTrigger")

    def _declare(self, track: Track, model: str) -> None:
        length, width, height = track.size
        entity = add(self._entities, "ScenarioObject", name=track.id)
        if track.kind is Kind.PEDESTRIAN:
            body = add(entity, "Pedestrian", model=model, name=model, mass=75, pedestrianCategory="pedestrian")
        elif track.kind is Kind.OBSTACLE:
            body = add(entity, "MiscObject", name=model, mass=50, miscObjectCategory="obstacle")
        else:
            body = add(entity, "Vehicle", name=model, vehicleCategory=_CATEGORIES.get(track.kind, track.kind.value))
            add(body, "Performance", maxSpeed=100, maxAcceleration=200, maxDeceleration=200)
            axles = add(body, "Axles")
            for tag, steering, x in (("FrontAxle", 0.6, 0.3 * length), ("RearAxle", 0.0, -0.3 * length)):
                add(axles, tag, maxSteering=steering, wheelDiameter=0.6, trackWidth=width, positionX=x, positionZ=0.3)
        box = add(body, "BoundingBox")
        add(box, "Center", x=0, y=0, z=height / 2)
        add(box, "Dimensions", width=width, length=length, height=height)
        role = "ego_vehicle" if track.id == self._ego else "simulation"
        add(properties := add(body, "Properties"), "Property", name="type", value=role)
        if track.class_name:
            add(properties, "Property", name="class_name", value=track.class_name)

    def _vertices(self, track: Track, start: float, end: float) -> Array:
        """Rows of time from `start`, x, y, z, heading, pitch and roll: as few as follow the track to a centimetre."""
        times = start + STEP * np.arange(max(int((end - start) / STEP), 0) + 3)
        present = track.present_at(times)
        poses2d, tilts = track.pose2d_at(times), track.tilts_at(times)
        shape = np.column_stack([poses2d, tilts[:, ::-1], self._staging.scene.ground.height(poses2d) / 3])
        shown = np.maximum.accumulate(np.where(present, np.arange(len(times)), np.argmax(present)))
        rows = []
        for row in _corners(np.column_stack([shape[shown], present])):
            pose = track.state_at(float(times[shown[row]]), self._staging.scene.ground).world_from_actor
            x, y, z = pose[:3, 3]
            rows.append((times[row] - start, x, y, z - WAITING_DEPTH * (not present[row]), *angles_of(pose)))
        return np.array(rows)

    def _follow(self, maneuver: Element, name: str, vertices: Array) -> Element:
        """Add an event that follows a trajectory, and return its trigger."""
        event = add(maneuver, "Event", name=name, priority="overwrite")
        action = add(event, "Action", name=f"{name}: action")
        follow = _nested(action, "PrivateAction", "RoutingAction", "FollowTrajectoryAction")
        polyline = _nested(add(follow, "Trajectory", name=name, closed="false"), "Shape", "Polyline")
        for vertex in vertices:
            self._position(add(polyline, "Vertex", time=vertex[0]), vertex)
        add(add(follow, "TimeReference"), "Timing", domainAbsoluteRelative="relative", scale=1, offset=0)
        add(follow, "TrajectoryFollowingMode", followingMode="position")
        return self._trigger(event, "StartTrigger")

    def _new_act(self, name: str) -> Element:
        return add(self._story, "Act", name=name)

    @staticmethod
    def _new_maneuver(act: Element, name: str, actor: str) -> Element:
        group = add(act, "ManeuverGroup", name=f"{name}: group", maximumExecutionCount=1)
        add(add(group, "Actors", selectTriggeringEntities="false"), "EntityRef", entityRef=actor)
        return add(group, "Maneuver", name=f"{name}: maneuver")

    @staticmethod
    def _position(parent: Element, vertex: Array) -> None:
        add(add(parent, "Position"), "WorldPosition", **dict(zip("xyzhpr", vertex[1:].round(4), strict=True)))

    @staticmethod
    def _assign_controller(action: Element) -> None:
        controller = add(add(action, "AssignControllerAction"), "Controller", name="exact")
        add(add(controller, "Properties"), "Property", name="module", value=_CONTROLLER)
        overrides = add(action, "OverrideControllerValueAction")
        for tag in ("Throttle", "Brake", "Clutch", "ParkingBrake", "SteeringWheel"):
            add(overrides, tag, value=0, active="false")
        add(overrides, "Gear", number=0, active="false")

    @staticmethod
    def _trigger(parent: Element, tag: str) -> Element:
        return _nested(parent, tag, "ConditionGroup")

    @staticmethod
    def _condition(group: Element, name: str, delay: float = 0) -> Element:
        return add(group, "Condition", name=name, delay=delay, conditionEdge="none")

    def _after_any(self, trigger: Element, events: list[str], delay: float) -> None:
        for name in events:
            condition = self._condition(add(trigger, "ConditionGroup"), f"{name} has begun", round(delay, 3))
            state = {"storyboardElementType": "event", "storyboardElementRef": name, "state": "startTransition"}
            add(add(condition, "ByValueCondition"), "StoryboardElementStateCondition", **state)

    def _time_is_past(self, group: Element, time: float) -> None:
        by_value = add(self._condition(group, f"time is past {1000 * time:.0f} ms"), "ByValueCondition")
        add(by_value, "SimulationTimeCondition", value=time, rule="greaterThan")

    def _parameter_is(self, group: Element, parameter: str, rule: str, value: int) -> None:
        by_value = add(self._condition(group, f"{parameter} {rule} {value}"), "ByValueCondition")
        add(by_value, "ParameterCondition", parameterRef=parameter, value=value, rule=rule)

    def _ego_is_at(self, group: Element, name: str, cue: Cue) -> None:
        by_entity = add(self._condition(group, "the ego is at its cue"), "ByEntityCondition")
        add(add(by_entity, "TriggeringEntities", triggeringEntitiesRule="any"), "EntityRef", entityRef=self._ego)
        add(
            add(by_entity, "EntityCondition"),
            "RelativeDistanceCondition",
            entityRef=name,
            relativeDistanceType="cartesianDistance",
            value=cue.distance,
            freespace="false",
            rule=cue.rule,
        )


def _corners(samples: Array) -> list[int]:
    """The rows between which straight lines pass close to all the others. Columns 2 to 4 are angles."""
    kept, spans = {0, len(samples) - 1}, [(0, len(samples) - 1)]
    while spans:
        first, last = spans.pop()
        errors = np.abs(samples[first : last + 1] - np.linspace(samples[first], samples[last], last - first + 1))
        worst = first + int(np.argmax(errors.max(axis=1)))
        turns = np.abs(samples[last, 2:5] - samples[first, 2:5]).max() > _MAX_TURN and last - first > 1
        if turns or errors.max() > _TOLERANCE:
            worst = (first + last) // 2 if turns else worst
            kept.add(worst)
            spans += [(first, worst), (worst, last)]
    return sorted(kept)
