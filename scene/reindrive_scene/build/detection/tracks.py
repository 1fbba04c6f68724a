"""One box, and its pose in each scan, from all the sightings of something that moves."""

import math
from dataclasses import dataclass

import numpy as np

from reindrive_scene.build.boxes import smoothed
from reindrive_scene.build.detection.following import ScanSighting
from reindrive_scene.build.detection.found import Found
from reindrive_scene.build.detection.outlines import best_yaw, turned
from reindrive_scene.geometry import Array, Size
from reindrive_scene.logs.kinds import vehicle_kind
from reindrive_scene.state import USUAL_SIZE, Kind

LONGEST, WIDEST = 20.0, 3.2
RUNNING, PEDALLING = 2.8, 9.0
"""m/s that people on foot, and on bicycles, seldom keep up."""
WALKER = (0.8, 0.7, 1.75)


def track_of(sightings: list[ScanSighting], known: tuple[Kind, Size] | None = None) -> Found | None:
    """Nothing if it is no road user's size. `known` is its kind and size, where a label gives them."""
    times, shifts = np.array([each.scan.time for each in sightings]), np.array([each.shift for each in sightings])
    counts = np.array([len(each.members) for each in sightings])
    velocities = np.gradient(smoothed(times, shifts, seconds=0.35), times, axis=0)
    speeds = np.hypot(*velocities.T)
    yaws = _headings(times, velocities)
    views = _Views.of(sightings, yaws)
    length, width = views.extent()
    if max(length, width) > 2.4 or width > 1.3:
        yaws = _along_sides(sightings, times, yaws, speeds)
        views = _Views.of(sightings, yaws)
        length, width = views.extent()
    height = float(np.quantile([_top(each) for each in sightings], 0.9, weights=counts, method="inverted_cdf")) + 0.05
    if not known and (width > WIDEST or length > LONGEST or height < 0.9):
        return None
    kind, size = known or _kind_and_size((length, width, height), float(np.quantile(speeds, 0.8)), counts.max() < 30)
    centres = views.centres(size, shifts, times)
    return Found(kind, size, np.array([each.scan.frame for each in sightings]), times, centres, yaws)


def _top(sighting: ScanSighting) -> float:
    """Clusters stop below the tree crowns, so a tall vehicle's top is looked for above its cluster."""
    points, scan = sighting.points, sighting.scan
    top = float(points[:, 2].max())
    if top > 2.0:
        above = scan.near(points[:, :2].min(axis=0) - 0.1, points[:, :2].max(axis=0) + 0.1)
        for height in np.sort(scan.points[above[scan.gone[above]], 2]).tolist():
            top = max(top, height) if height < top + 0.6 else top
    return top


def _headings(times: Array, velocities: Array) -> Array:
    """The way that it goes, held while it stands."""
    speeds = np.hypot(*velocities.T)
    going = speeds >= min(1.0, speeds.max() / 2)
    return np.interp(times, times[going], np.unwrap(np.arctan2(velocities[going, 1], velocities[going, 0])))


def _along_sides(sightings: list[ScanSighting], times: Array, yaws: Array, speeds: Array) -> Array:
    """A slow vehicle's sides say more about its heading than its motion does."""
    yaws = np.unwrap(yaws, period=math.pi)
    turns = np.radians(np.arange(-30, 31, 1.5))
    sides = np.array([best_yaw(each.points, yaw + turns) for each, yaw in zip(sightings, yaws, strict=True)])
    trust = np.array([len(each.members) / 300 * np.hypot(*np.ptp(each.points[:, :2], axis=0)) for each in sightings])
    weights = trust + (speeds / 4) ** 2
    blended = yaws + (sides - yaws) * trust / weights
    return smoothed(times, blended[:, None], weights / weights.mean(), seconds=0.4)[:, 0]


def _kind_and_size(seen: Size, speed: float, faint: bool) -> tuple[Kind, Size]:
    """What was not seen of it is as large as is usual for its kind. Of a faint one, the speed says most."""
    length, width, height = seen
    if faint and speed < RUNNING:
        return Kind.PEDESTRIAN, (*WALKER[:2], min(max(height, 1.2), 2.0))
    if length < 2.5 and width < 1.25 and height < 2.3 and not (faint and speed > PEDALLING):
        rides = speed > RUNNING or length > 1.4
        kind = Kind.MOTORCYCLE if speed > PEDALLING else Kind.CYCLIST if rides else Kind.PEDESTRIAN
        usual = WALKER if kind is Kind.PEDESTRIAN else USUAL_SIZE[kind]
        return kind, (max(length, usual[0]), max(width, usual[1]), max(height, 1.2))
    kind = vehicle_kind((length, max(width, 1.5), height))
    usual = USUAL_SIZE[kind]
    length = length + 0.2 if length > 0.8 * usual[0] else usual[0]
    width = width + 0.05 if width > 0.85 * usual[1] else usual[1]
    return kind, (length, width, max(height, 1.4))


@dataclass(frozen=True, eq=False)
class _Views:
    """Each sighting's rectangle and its sensor, in the world's axes turned to the heading of that moment."""

    yaws: Array
    lows: Array
    highs: Array
    sensors: Array
    counts: Array

    @classmethod
    def of(cls, sightings: list[ScanSighting], yaws: Array) -> "_Views":
        points = [turned(each.points, yaw) for each, yaw in zip(sightings, yaws, strict=True)]
        lows, highs = np.array([np.quantile(each, (0.005, 0.995), axis=0) for each in points]).swapaxes(0, 1)
        sensors = np.array([turned(each.scan.sensor, yaw) for each, yaw in zip(sightings, yaws, strict=True)])
        return cls(yaws, lows, highs, sensors, np.array([len(each) for each in points]))

    def extent(self) -> tuple[float, float]:
        length, width = np.quantile(self.highs - self.lows, 0.8, axis=0, weights=self.counts, method="inverted_cdf")
        return float(length), float(width)

    def centres(self, size: Size, shifts: Array, times: Array) -> Array:
        """The shifts are steady but drift. The faces towards the sensor do not drift, but may be partly hidden."""
        half, middles = np.array(size[:2]) / 2, (self.lows + self.highs) / 2
        unseen = np.maximum(half - (self.highs - self.lows) / 2, 0) * (size[0] > 1.5)
        away = np.clip((middles - self.sensors) / half, -1, 1)
        placed = np.array([turned(each, -yaw) for each, yaw in zip(middles + away * unseen, self.yaws, strict=True)])
        drift = placed - shifts
        weights = self.counts / self.counts.mean()
        steady = drift
        for _ in range(4):
            doubt = 1 + (np.hypot(*(drift - steady).T) / 0.15) ** 2
            steady = smoothed(times, drift, weights / doubt, seconds=0.7)
        return shifts + steady
