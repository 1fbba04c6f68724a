"""What the protocols ask a generator to show, and what was recorded at the same times."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from reindrive_scene.conditions import Channel
from reindrive_scene.geometry import Array, footprint, pose
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.scene import Scene
from reindrive_scene.state import ActorState, WorldState
from reindrive_scene.support.errors import InputError, suggestion

MAX_LENGTH = 200
MAX_SHIFT = 50.0
_CANDIDATES, _LOOKS, _LOOK_WIDTH = 4, 5, 192


@dataclass(frozen=True, eq=False)
class EvaluationClip:
    """uint8 RGB images from the scene's main camera, and the state that each is meant to show."""

    scene: Scene
    states: Sequence[WorldState]
    images: Sequence[Array]


def recorded_states(scene: Scene, start: int, length: int) -> list[WorldState]:
    if not 3 <= length <= MAX_LENGTH or start < 0:
        raise InputError(f"a clip has 3 to {MAX_LENGTH} frames and starts at 0 or later, got {length} from {start}")
    if start + length > len(scene.times):
        raise InputError(
            f"{scene.name}: has {len(scene.times)} frames, and the clip is {length} from frame {start}. "
            "Lower --length or --start"
        )
    return [scene.state_at(float(time)) for time in scene.times[start : start + length]]


def recorded_clip(scene: Scene, start: int, length: int) -> EvaluationClip:
    """Frames whose image the log lacks are left out."""
    states = recorded_states(scene, start, length)
    main = scene.cameras[0].name
    views = [view for view in scene.views if view.camera.name == main and start <= view.frame < start + length]
    return EvaluationClip(scene, [states[view.frame - start] for view in views], [view.image() for view in views])


def check_shift(shift: float) -> None:
    if not abs(shift) <= MAX_SHIFT:
        raise InputError(f"the shift may be at most {MAX_SHIFT:g} m either way, got {shift}")


def lane_change(states: Sequence[WorldState], shift: float) -> list[WorldState]:
    """As in DriveDreamer4D, the ego slides along its first frame's y axis, and keeps its heading."""
    step = states[0].world_from_ego[:3, 1] * shift / len(states)
    return [replace(state, world_from_ego=pose(*n * step) @ state.world_from_ego) for n, state in enumerate(states)]


def vehicle_shift(scene: Scene, states: Iterable[WorldState], target: str, shift: float) -> list[WorldState]:
    """One vehicle moved to its own left, and kept as high above the ground as it was."""

    def moved(actor: ActorState) -> ActorState:
        placed = actor.world_from_actor @ pose(y=shift)
        before, after = scene.ground.height(np.array([actor.world_from_actor[:2, 3], placed[:2, 3]]))
        placed[2, 3] = actor.world_from_actor[2, 3] + after - before
        return replace(actor, world_from_actor=placed)

    return [
        replace(state, actors=tuple(moved(actor) if actor.id == target else actor for actor in state.actors))
        for state in states
    ]


def choose_vehicle(
    renderer: Renderer, states: Sequence[WorldState], shift: float, named: str | None
) -> tuple[str, float]:
    """The vehicle and the side that are best in view both before and after the shift, clear of the ego.

    A vehicle that is shifted out of sight would leave nothing to judge. A named one moves to the side asked for.
    """
    scene = renderer.scene
    vehicles = list(dict.fromkeys(actor.id for state in states for actor in state.actors if actor.kind.is_vehicle))
    if named is not None:
        if named not in vehicles:
            raise InputError(f"{scene.name}: has no vehicle {named!r} in these frames. {suggestion(named, vehicles)}")
        return named, shift
    looks = states[:: -(-len(states) // _LOOKS)]
    before = _pixels_of(renderer, looks, vehicles)
    scores = {}
    for number in np.argsort(-np.sqrt(before).sum(0), kind="stable")[:_CANDIDATES]:
        target = vehicles[number]
        for side in (shift, -shift):
            if not any(_meets_ego(scene, vehicle_shift(scene, states, target, side), target)):
                after = _pixels_of(renderer, vehicle_shift(scene, looks, target, side), [target])[:, 0]
                scores[target, side] = np.sqrt(np.minimum(before[:, number], after)).sum()
    if not any(scores.values()):
        raise InputError(
            f"{scene.name}: no vehicle stays in view and clear of the ego when it is shifted by {abs(shift):g} m. "
            "Change --start or --shift, or name one with --actor"
        )
    return max(scores, key=scores.__getitem__)


def _pixels_of(renderer: Renderer, states: Sequence[WorldState], ids: Sequence[str]) -> Array:
    """(states, ids)."""
    main = renderer.scene.cameras[0]
    camera = main.stretched(_LOOK_WIDTH, max(_LOOK_WIDTH * main.height // main.width, 1))
    rows = []
    for state in states:
        shown = renderer.conditions(camera, state, [Channel.INSTANCES])
        counts = np.bincount(np.asarray(shown.instances).ravel(), minlength=len(shown.actor_ids) + 1)[1:]
        by_id = dict(zip(shown.actor_ids, counts, strict=False))
        rows.append([by_id.get(name, 0) for name in ids])
    return np.array(rows)


def _meets_ego(scene: Scene, states: Iterable[WorldState], target: str) -> Iterator[bool]:
    for state in states:
        ego = shapely.Polygon(footprint(state.world_from_ego, scene.ego_size))
        for actor in state.actors:
            if actor.id == target:
                yield ego.intersects(shapely.Polygon(footprint(actor.world_from_actor, actor.size)))
