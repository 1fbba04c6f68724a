"""Recorded views, rendered as badly as an edited scene is, so that the photograph shows what to mend."""

import hashlib
import math
from dataclasses import replace

import cv2
import numpy as np

from reindrive_scene.assets.shapes import BUILT_IN
from reindrive_scene.geometry import Array, pose
from reindrive_scene.scene import Scene
from reindrive_scene.state import ActorState, Rgb, WorldState
from reindrive_scene.tracks import RecordedActor

REDRAWN = "redrawn "
"""Goes before a recorded actor's id, to make that of an inserted one."""
WITHHELD_FRAMES = (1, 4, 1)
"""For each variant of a view: the length of the stretch of frames around it whose images it is rendered without."""
WITH_INSERTED = (1, 4, 0, 0)
"""The same, with variants that withhold nothing, and whose vehicles are any that a scenario might insert."""
_AS_RECORDED, _BORROWED, _BUILT_IN = 0.1, 0.15, 0.1
"""Shares of the actors. The rest are inserted copies of themselves."""


def lot(name: str) -> float:
    """A number from 0 to 1 that a name always draws, so that adding data moves little across a split."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:6]) / 2**48


def every_other_stretch(scene: Scene, frames: int, parity: int) -> Scene:
    """The scene with only half of its images. Its Gaussians and meshes were still fitted to all of them."""
    return replace(scene, views=[view for view in scene.views if view.frame // frames % 2 == parity])


def aligned(photograph: Array, picture: Array) -> Array:
    """The photograph, warped onto the picture. A model that cannot move an edge would blur one that is out of place."""
    greys = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (picture, photograph)]
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(greys[0], greys[1], None)
    pixels = np.indices(picture.shape[:2], np.float32)[::-1].transpose(1, 2, 0)
    return cv2.remap(photograph, pixels + flow, None, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE)


def _paint(actor: RecordedActor) -> Rgb | None:
    """At the height of the doors, where tyres and shade are the darker points."""
    share = actor.points["xyz"][:, 2] / actor.size[2]
    colours = actor.points["rgb"][actor.points["coloured"] & (share > 0.3) & (share < 0.6)]
    return tuple(np.percentile(colours, 75, axis=0).astype(int).tolist()) if len(colours) else None


def _as_a_scenario_would(actor: ActorState, chance: float, variant: int) -> ActorState:
    """Any vehicle of its size, in any paint. Every other variant has a seed, which brings in more built-in models."""
    return replace(actor, looks_like=None, seed=int(chance * 2**31) if variant % 2 else None)


def redrawn(
    scene: Scene, state: WorldState, variant: int, turned: float, *, inserted: bool = False
) -> tuple[WorldState, list[str]]:
    """A recorded state with inserted actors in the place of its own, and the ids of those that have another shape.

    A share of the vehicles is `turned` round, to show the sides that no camera saw. With `inserted`, no vehicle is a
    plain copy of itself.
    """
    actors: list[ActorState] = []
    stand_ins = []
    for actor in state.actors:
        chance = lot(f"{scene.name}/{actor.id}/{variant}")
        copy = replace(actor, id=REDRAWN + actor.id, looks_like=actor.id)
        if chance < _AS_RECORDED:
            actors.append(actor)
        elif not actor.kind.is_vehicle:
            actors.append(copy)
        elif chance > 1 - turned:
            actors.append(replace(copy, world_from_actor=actor.world_from_actor @ pose(yaw=math.pi)))
        elif inserted:
            actors.append(_as_a_scenario_would(copy, chance, variant))
        elif chance < _AS_RECORDED + _BORROWED + _BUILT_IN:
            looks_like = None if chance < _AS_RECORDED + _BORROWED else BUILT_IN
            actors.append(replace(copy, looks_like=looks_like, colour=_paint(scene.actors[actor.id])))
        else:
            actors.append(copy)
        if actors[-1] is not actor and (actors[-1] is not copy or not actor.kind.is_vehicle):
            stand_ins.append(copy.id)
    return replace(state, actors=tuple(actors)), stand_ins
