"""Who is in the street, and how they move."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from reindrive_scene.geometry import Pose, Size, pose
from reindrive_scene.state import USUAL_SIZE, ActorState, Kind
from reindrive_scene.synthetic.road import CYCLE_LANE_WIDTH, LANE_WIDTH, PARKING_WIDTH, SyntheticRoad
from reindrive_scene.synthetic.vehicles import BODIES


@dataclass(frozen=True, kw_only=True)
class StreetActor:
    """An actor that follows the street at a steady speed."""

    id: str
    kind: Kind = Kind.CAR
    station: float
    """Metres ahead of where the ego starts, at time 0."""
    offset: float = 0.0
    """Metres left of the middle of the ego's lane."""
    speed: float = 0.0
    oncoming: bool = False
    size: Size | None = None
    labelled: bool = True

    def station_at(self, time: float) -> float:
        return self.station + (-1 if self.oncoming else 1) * self.speed * time

    def state(self, road: SyntheticRoad, world_from_street: Pose, time: float) -> ActorState:
        place = road.pose(self.station_at(time), self.offset, road.surface_height(self.offset))
        return ActorState(
            id=self.id,
            kind=self.kind,
            world_from_actor=world_from_street @ place @ pose(yaw=math.pi * self.oncoming),
            size=self.size or USUAL_SIZE[self.kind],
            speed=self.speed,
            travelled=self.speed * time,
        )


def usual_traffic(road: SyntheticRoad, seed: int, ego_speed: float, duration: float) -> Iterator[StreetActor]:
    """Parked and moving vehicles, pedestrians and a cyclist. None of them enters the ego's lane."""
    cycle_lane = -(LANE_WIDTH + CYCLE_LANE_WIDTH) / 2
    yield StreetActor(id="cyclist", kind=Kind.CYCLIST, station=17.0, offset=cycle_lane, speed=4.0)
    yield StreetActor(id="pedestrian", kind=Kind.PEDESTRIAN, station=21.0, offset=road.right_kerb - 1.9, speed=1.3)
    for index, station in enumerate(np.arange(45.0, road.end - 60, 55.0)):
        offset = road.right_kerb - 2.9 if index % 2 else road.left_kerb + 2.2
        yield StreetActor(
            id=f"pedestrian_{index}", kind=Kind.PEDESTRIAN, station=station, offset=offset, speed=1.2, oncoming=True
        )

    def row(
        name: str, stream: int, offset: float, speed: float, stations: tuple[float, float], gaps: tuple[float, float]
    ) -> Iterator[StreetActor]:
        rng = np.random.default_rng([seed, 3, stream])
        station, index = stations[0], 0
        while station < stations[1]:
            style = rng.choice(list(BODIES), p=(0.35, 0.3, 0.25, 0.1)) if index else "saloon"
            if speed or np.all(np.abs(road.crossings - station) > 6):
                yield StreetActor(
                    id=f"{name}_{index}",
                    kind=Kind.VAN if style == "van" else Kind.CAR,
                    station=station,
                    offset=offset,
                    speed=speed,
                    oncoming=offset > road.centre_line,
                    size=BODIES[style].size,
                )
            station, index = station + rng.uniform(*gaps), index + 1

    end = road.end - 60
    yield from row("parked_right", 0, road.right_kerb + PARKING_WIDTH / 2, 0.0, (11.0, end), (13.0, 24.0))
    yield from row("parked_left", 1, road.left_kerb - PARKING_WIDTH / 2, 0.0, (-14.0, end), (7.0, 22.0))
    yield from row("oncoming", 2, road.lanes * LANE_WIDTH, 8.0, (38.0, end + 8.0 * duration), (35.0, 60.0))
    for lane in range(1, road.lanes):
        # A little slower than the ego, which so gets a long, close look at the first one's rear.
        speed = max(ego_speed - 1.5 * lane, 2.0)
        yield from row(f"lane{lane}", 2 + lane, lane * LANE_WIDTH, speed, (6.0 + 8 * lane, end), (35.0, 60.0))
