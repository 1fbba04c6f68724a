"""Actors drawn alone."""

import cv2
import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import pose
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.state import USUAL_SIZE, ActorState

CAMERA = Camera.pinhole("front", 400, 240, fov=1.0)


def actor(kind, place=None, **fields):
    usual = {"id": "inserted", "size": USUAL_SIZE[kind], "world_from_actor": pose() if place is None else place}
    return ActorState(kind=kind, **usual | fields)


def drawn(actor_renderer, state, *, camera=CAMERA, colour=True, **options):
    canvas = Canvas.blank(camera, camera.ego_from_camera, colour=colour)
    actor_renderer.draw(canvas, [(1, state)], **options)
    return canvas


def road(camera):
    """A canvas that holds level grey ground."""
    canvas = Canvas.blank(camera, camera.ego_from_camera, colour=True)
    across, down, forward, height = camera.ego_from_camera[2]
    canvas.inverse_depth[:] = np.maximum(-(across * camera.rays[0] + down * camera.rays[1] + forward) / height, 1e-4)
    canvas.rgb[:] = 150
    return canvas


def bounds(mask):
    """Left, top, width and height."""
    return cv2.boundingRect(mask.view(np.uint8))
