"""Comparing a scene with the drive that it was built from."""

import copy
from dataclasses import replace

from reindrive import LiveCamera, Renderer, open_generator
from reindrive_scene.geometry import invert


def frame_of(scene, camera, state, *channels):
    return LiveCamera(Renderer(scene), open_generator(), camera, channels=channels).step(state)


def true_state(scene, state):
    """A scene's state in the synthetic street's world."""
    log_from_world = invert(scene.world_from_log)
    actors = tuple(replace(each, world_from_actor=log_from_world @ each.world_from_actor) for each in state.actors)
    return replace(state, world_from_ego=log_from_world @ state.world_from_ego, actors=actors)


def changed_frames(log, change):
    """The same log, with each frame passed through a function."""
    changed = copy.copy(log)
    changed.frames = lambda numbers=None, cameras=None: map(change, log.frames(numbers, cameras))
    return changed
