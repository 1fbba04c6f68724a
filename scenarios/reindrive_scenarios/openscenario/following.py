"""Following a trajectory, at the entity's own speed or by the trajectory's times."""

import math

from reindrive_scenarios.openscenario.actions import Action
from reindrive_scenarios.openscenario.context import ParseContext
from reindrive_scenarios.openscenario.nodes import EPSILON, Node
from reindrive_scenarios.openscenario.paths import Path
from reindrive_scenarios.openscenario.positions import read_position
from reindrive_scenarios.openscenario.trajectories import find_trajectory, has_times, read_trajectory
from reindrive_scenarios.openscenario.world import Control, World

_DRIVABLE_ACCELERATION = 10.0


def _ramps(path: Path, speed: float) -> list[tuple[float, float]] | None:
    """For each segment, the speed at its start and the steady acceleration that covers it in its time.

    None if that takes more than a car can do, as when a small mismatch swings the speed from segment to segment.
    """
    assert path.times is not None
    ramps = []
    for i in range(len(path.times) - 1):
        length, duration = path.distances[i + 1] - path.distances[i], path.times[i + 1] - path.times[i]
        if length < EPSILON or duration < EPSILON:
            ramps.append((0.0, 0.0))
            speed = 0.0
            continue
        end = max(2 * length / duration - speed, 0.0)
        ramps.append((speed, (end**2 - speed**2) / (2 * length)))
        speed = end
    return ramps if all(abs(rate) <= _DRIVABLE_ACCELERATION for _, rate in ramps) else None


class FollowTrajectory(Action):
    moves = guides = True

    def __init__(self, context: ParseContext, node: Node) -> None:
        trajectory = find_trajectory(context, node)
        # Exporters ask for timing whether or not the trajectory has times.
        self._timing = timing = node.find("TimeReference/Timing") if has_times(trajectory) else None
        self.propels = timing is not None
        self.controls = Control.LATERAL | (Control.LONGITUDINAL if timing else Control.NONE)
        self._trajectory = read_trajectory(context, trajectory, read_position, timed=timing is not None)
        self._roadless = not context.names_road
        self._offset = node.amount("initialDistanceOffset", 0.0)
        mode = node.find("TrajectoryFollowingMode")
        self._gradual = mode is not None and mode.choice("followingMode", ("position", "follow")) == "follow"
        if timing:
            self._absolute = timing.choice("domainAbsoluteRelative", ("absolute", "relative")) == "absolute"
            self._scale, self._delay = timing.number("scale", 1.0), timing.number("offset", 0.0)
            if self._scale < EPSILON:
                raise timing.fault(f"has scale={self._scale:g}, which must be above zero")

    def start(self, world: World) -> None:
        body = self.body
        self._path = path = self._trajectory(world, body)
        self._distance = min(self._offset, path.length)
        index, share = path.segment_at(self._distance) if self._distance else (0, 0.0)
        self._backwards = body.speed < 0 and not self._timing
        place = path.place(index, share, gradual=self._gradual, backwards=self._backwards)
        self._backwards = self._reversed(index, place.heading)
        if path.times:
            speed = abs(body.speed) * self._scale
            self._ramps = _ramps(path, speed) if self._gradual and not path.curved else None
            duration = path.times[index + 1] - path.times[index]
            skipped = path.times[index] + share * duration - path.times[0]
            self._origin = self._delay + (0.0 if self._absolute else world.time - skipped * self._scale)
            if not self._ramps and duration > EPSILON:
                speed = (path.distances[index + 1] - path.distances[index]) / duration
            body.speed = speed / self._scale * (-1 if self._backwards else 1)
        body.jumped = not body.present or math.dist((body.x, body.y), place[:2]) > 0.1
        body.present = True
        body.put(place)
        if path.times and self._trajectory_time(world.time) > path.times[0] + EPSILON:
            self._distance = path.distance_of(*self._segment_at(self._trajectory_time(world.time)))
            body.jumped |= self._distance > self._offset + 0.1

    def _reversed(self, index: int, heading: float) -> bool:
        return math.cos(heading - self._path.tangents[index]) < -EPSILON

    def _trajectory_time(self, time: float) -> float:
        time, times = (time - self._origin) / self._scale, self._path.times
        if self._path.closed and times and time >= times[-1] > times[0]:
            return times[0] + (time - times[0]) % (times[-1] - times[0])
        return time

    def _segment_at(self, time: float) -> tuple[int, float]:
        path = self._path
        index, share = path.segment_at_time(time)
        length = path.distances[index + 1] - path.distances[index]
        if self._ramps and path.times and length > EPSILON and share < 1:
            speed, rate = self._ramps[index]
            elapsed = min(share * (path.times[index + 1] - path.times[index]), -speed / rate if rate < 0 else math.inf)
            share = min((speed + rate * elapsed / 2) * elapsed / length, 1.0)
        return index, share

    def step(self, world: World, dt: float) -> bool:
        body, path = self.body, self._path
        if path.times:
            time = self._trajectory_time(world.time + dt)
            index, share = self._segment_at(time)
            late = (time - path.times[-1]) * self._scale
            over = late > -EPSILON and not path.closed
            distance = path.distance_of(index, share)
        else:
            distance = self._distance + body.speed * dt * (-1 if self._backwards else 1)
            if path.closed and path.length:
                distance %= path.length
            leaving = distance > self._distance or not path.length
            over = not path.closed and distance != self._distance
            over = over and (distance > path.length - EPSILON if leaving else distance < EPSILON)
            index, share = path.segment_at(distance)
        place = path.place(index, share, gradual=self._gradual, backwards=self._backwards)
        if path.times:
            if dt and late < EPSILON:
                covered = distance - self._distance
                covered += path.length if path.closed and covered < -EPSILON else 0.0
                body.speed = covered / dt * (-1 if self._reversed(index, place.heading) else 1)
            beyond = body.speed * min(late, dt)
        else:
            beyond = math.copysign(distance - path.distance_of(index, share), body.speed)
        self._distance = distance
        if over:
            x, y = place.x + beyond * math.cos(place.heading), place.y + beyond * math.sin(place.heading)
            place = place._replace(x=x, y=y, along=None)
        body.put(place)
        body.way_ended = over and self._roadless
        body.holds_lane = over and not body.continuous
        return over

    def interrupt(self) -> None:
        self.body.along = None
