"""The other road users as boxes seen from above: near misses, first contact, and whose fault it was."""

from dataclasses import dataclass

import numpy as np

from reindrive.driving.vehicle import Vehicle
from reindrive_scenarios.road.boxes import overlaps, time_to_collision
from reindrive_scenarios.road.curve import relative, wrapped
from reindrive_scene.geometry import Array, Size
from reindrive_scene.state import WorldState

STANDING = 0.2
"""m/s under which something counts as standing."""
LONGEST_TTC = 10.0
_FASTEST_SLIDE = 30.0
"""m/s by which a move may exceed an actor's stated speed before it counts as a teleport."""
_SHARES = np.linspace(0, 1, 101)


@dataclass(frozen=True, eq=False, kw_only=True)
class Others:
    """One row for each of a state's actors."""

    ids: tuple[str, ...]
    poses2d: Array
    sizes: Array
    velocities: Array
    earlier: Array
    """Their places one step before; for those who have just appeared, where they are now."""
    earlier_velocities: Array
    accelerations: Array
    """How their speeds changed over the last step."""
    appeared: Array
    level: Array
    """Whether they share any height with the ego, and are not on a bridge over it."""

    @staticmethod
    def of(state: WorldState, ego_size: Size, before: "Others | None" = None, dt: float = 1.0) -> "Others":
        poses = np.array([actor.world_from_actor for actor in state.actors]).reshape(-1, 4, 4)
        sizes = np.array([actor.size for actor in state.actors]).reshape(-1, 3)
        speeds = np.array([actor.speed for actor in state.actors])
        ids = tuple(actor.id for actor in state.actors)
        yaws = np.arctan2(poses[:, 1, 0], poses[:, 0, 0])
        poses2d = np.column_stack([poses[:, :2, 3], yaws])
        rows = {name: row for row, name in enumerate(before.ids)} if before else {}
        earlier = poses2d.copy()
        appeared = np.array([name not in rows for name in ids], bool)
        known = [rows[name] for name in ids if name in rows]
        if before:
            earlier[~appeared] = before.poses2d[known]
        jumped = np.hypot(*(poses2d - earlier)[:, :2].T) > (np.abs(speeds) + _FASTEST_SLIDE) * dt
        earlier[jumped] = poses2d[jumped]
        # An actor states its speed along its heading only, so a slide is measured.
        sideways = -relative(poses2d, earlier)[:, 1] / dt
        cos, sin = np.cos(yaws), np.sin(yaws)
        velocities = np.column_stack([speeds * cos - sideways * sin, speeds * sin + sideways * cos])
        earlier_velocities = velocities.copy()
        if before:
            earlier_velocities[~appeared] = before.velocities[known]
        rise = (poses[:, :3, 3] - state.world_from_ego[:3, 3]) @ state.world_from_ego[:3, 2]
        leeway = 0.1 * np.hypot(*(poses2d[:, :2] - state.world_from_ego[:2, 3]).T)  # For hills between them.
        return Others(
            ids=ids,
            poses2d=poses2d,
            sizes=sizes,
            velocities=velocities,
            earlier=earlier,
            earlier_velocities=earlier_velocities,
            accelerations=(np.hypot(*velocities.T) - np.hypot(*earlier_velocities.T)) / dt,
            appeared=appeared | jumped,
            level=(rise < ego_size[2] + leeway) & (rise + sizes.max(axis=1) > -leeway),
        )

    def between(self, row: int, share: float | Array) -> Array:
        """An actor's place part of the way through the last step."""
        change = self.poses2d[row] - self.earlier[row]
        return self.earlier[row] + np.multiply.outer(share, [*change[:2], wrapped(change[2])])

    def velocity_between(self, row: int, share: float) -> Array:
        return self.earlier_velocities[row] + share * (self.velocities[row] - self.earlier_velocities[row])


@dataclass(frozen=True, eq=False, kw_only=True)
class Moment:
    time: float
    """Seconds from the episode's start."""
    vehicle: Vehicle
    station: float = 0.0
    offset: float = 0.0
    time_to_collision: float = np.inf
    gap: float = np.inf
    """Metres to the nearest of the scenario's own actors."""
    on_road: bool = True
    others: Others | None = None


@dataclass(frozen=True, kw_only=True)
class Collision:
    time: float
    actor: str | None
    """None for a wall, a pole or another part of the street."""
    kind: str
    ego_side: str
    at_fault: bool
    impact_speed: float
    """Relative, in m/s."""
    ego_speed: float


def first_touch(start: Array, end: Array, size: Size, others: Others) -> tuple[int, float] | None:
    """Whom an ego that moves between two places touches first, and at what share of the step."""
    moved = np.hypot(*(end - start)[:2]) + np.hypot(*(others.poses2d - others.earlier)[:, :2].T)
    reach = (np.hypot(*size[:2]) + np.hypot(*others.sizes[:, :2].T)) / 2 + moved
    path = start + np.multiply.outer(_SHARES, end - start)
    touches = []
    for row in np.flatnonzero(others.level & (np.hypot(*(others.poses2d - end)[:, :2].T) <= reach)).tolist():
        touching = overlaps(path, size, others.between(row, _SHARES), others.sizes[row])
        touching[:-1] &= ~others.appeared[row]
        if touching.any():
            touches.append((float(_SHARES[np.argmax(touching)]), row))
    return min(touches)[::-1] if touches else None


def shortest_time_to_collision(ego: Vehicle, size: Size, others: Others) -> float:
    """If all held their velocities. As in nuPlan, a standing ego has none, and those behind it are left out."""
    ahead = others.level & (relative(ego.pose2d, others.poses2d)[:, 0] > -size[0] / 2)
    if ego.speed < STANDING or not ahead.any():
        return np.inf
    times = time_to_collision(
        ego.pose2d, ego.velocity, size, others.poses2d[ahead], others.velocities[ahead], others.sizes[ahead]
    )
    return float(times.min()) if times.min() <= LONGEST_TTC else np.inf


def is_at_fault(side: str, ego_speed: float, other_speed: float, *, left_its_lane: bool) -> bool:
    """nuPlan's rules, for a contact on that side of the ego."""
    if ego_speed < STANDING:
        return False
    if other_speed < STANDING or side == "front":
        return True
    return side != "rear" and left_its_lane
