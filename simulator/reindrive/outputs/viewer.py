"""A scene in Rerun, with its points and boxes drawn over the images to check the calibration."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.cloud import as_words
from reindrive_scene.geometry import BOX_EDGES, Array, box_corners, transform_points
from reindrive_scene.render.projection import project_points
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError, require_extra
from reindrive_scene.support.files import new_file
from reindrive_scene.views import View

MAX_POINTS = 3_000_000
OVERLAY_POINTS = 6_000
OVERLAY_REACH = 40.0


@contextmanager
def _without_usage_reports() -> Iterator[None]:
    """Rerun and the viewer that it starts report nothing under `CI`. Its other switch is in the user's settings."""
    before = {name: os.environ.pop(name) for name in ("CI", "FORCE_RERUN_ANALYTICS") if name in os.environ}
    os.environ["CI"] = "1"
    try:
        yield
    finally:
        del os.environ["CI"]
        os.environ.update(before)


@_without_usage_reports()
def view_scene(scene: Scene, output: Path | None = None, *, overwrite: bool = False) -> None:
    """Open the viewer, or write a recording (.rrd) that `rerun FILE` opens on any machine."""
    require_extra("view", "rerun")
    import rerun

    recording = rerun.RecordingStream("reindrive")
    if output is None:
        if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            raise InputError("there is no display to show it on. Write a recording with -o FILE.rrd, and open that")
        recording.spawn(hide_welcome_screen=True)  # Its examples would be fetched from the web.
        _log_scene(recording, scene)
        recording.disconnect()
        return
    with new_file(output, overwrite=overwrite) as partial:
        recording.save(partial)
        _log_scene(recording, scene)
        recording.disconnect()


def points_over_image(scene: Scene, view: View) -> tuple[Array, Array]:
    """The pixels and depths of the LiDAR points that a view sees, without the ground's, which would hide the rest."""
    runs = scene.cloud.runs(view.map_camera, view.world_from_camera, pixels=3, ground=False, distance=OVERLAY_REACH)
    parts = [as_words(scene.cloud.points)[start : start + count, :3] for start, count, _ in runs]
    for actor in scene.state_at(view.time).actors:
        parts.append(transform_points(actor.world_from_actor, scene.actors[actor.id].points_at(view.time)["xyz"][::4]))
    u, v, inverse_depth = project_points(view.projector(view.camera), np.concatenate([np.zeros((0, 3)), *parts]))
    inside = np.flatnonzero(
        (inverse_depth > 0) & (u > 0) & (u < view.camera.width - 1) & (v > 0) & (v < view.camera.height - 1)
    )
    scale = view.map_camera.width / view.camera.width
    surface = view.inverse_depth[
        np.minimum(v[inside] * scale, view.map_camera.height - 1).astype(int), (u[inside] * scale).astype(int)
    ]
    # Only what is well behind a surface is hidden, so that a point that misses its object still shows.
    shown = inside[inverse_depth[inside] > 0.7 * surface]
    shown = shown[:: len(shown) // OVERLAY_POINTS + 1]
    return np.column_stack([u[shown], v[shown]]), 1 / inverse_depth[shown]


def boxes_over_image(scene: Scene, view: View) -> Array:
    """(N, 2, 2): the ends of the box edges in front of a view, in pixels."""
    corners = [box_corners(actor.world_from_actor, actor.size) for actor in scene.state_at(view.time).actors]
    ends = np.reshape(corners, (-1, 8, 3))[:, BOX_EDGES]
    projected = project_points(view.projector(view.camera), ends.reshape(-1, 3)).T.reshape(-1, 2, 3)
    return projected[((projected[..., 2] > 0) & (projected[..., 2] < 1)).all(axis=1), :, :2]


def _log_scene(recording: Any, scene: Scene) -> None:
    import rerun
    from rerun import blueprint

    def image_path(camera: Camera) -> str:
        return f"images/{rerun.escape_entity_path_part(camera.name)}"

    images = [blueprint.Spatial2DView(origin=image_path(camera), name=camera.name) for camera in scene.cameras]
    recording.send_blueprint(blueprint.Vertical(blueprint.Spatial3DView(origin="world"), blueprint.Horizontal(*images)))
    recording.log("world", rerun.ViewCoordinates.RIGHT_HAND_Z_UP, static=True)
    points = scene.cloud.points[:: len(scene.cloud.points) // MAX_POINTS + 1]
    colours = np.where(points["coloured"][:, None], points["rgb"], np.uint8(70))
    recording.log("world/street", rerun.Points3D(np.array(points["xyz"]), colors=colours, radii=0.03), static=True)
    recording.log("world/path", rerun.LineStrips3D([scene.world_from_ego[:, :3, 3]], colors=(60, 220, 90)), static=True)
    recording.log("world/map", rerun.LineStrips3D([each.points for each in scene.map_features]), static=True)
    for time, number in zip(scene.times, scene.frame_numbers, strict=True):
        recording.set_time("frame", sequence=int(number))
        state = scene.state_at(time)
        boxes = [
            ("ego", state.world_from_ego, scene.ego_size),
            *((a.id, a.world_from_actor, a.size) for a in state.actors),
        ]
        corners = np.array([box_corners(placed, size) for _, placed, size in boxes])
        recording.log("world/boxes", rerun.LineStrips3D(corners[:, BOX_EDGES].reshape(-1, 2, 3), colors=(255, 200, 0)))
        recording.log(
            "world/ids",
            rerun.Points3D(corners[:, 1::2].mean(axis=1), labels=[name for name, _, _ in boxes], show_labels=True),
        )
        owned = [(actor.world_from_actor, scene.actors[actor.id].points_at(time)[::4]) for actor in state.actors]
        if owned:
            xyz = np.concatenate([transform_points(placed, each["xyz"]) for placed, each in owned])
            recording.log(
                "world/actors",
                rerun.Points3D(xyz, colors=np.concatenate([each["rgb"] for _, each in owned]), radii=0.05),
            )
    for view in scene.views:
        recording.set_time("frame", sequence=int(scene.frame_numbers[view.frame]))
        path = image_path(view.camera)
        recording.log(
            path,
            rerun.EncodedImage(
                contents=view.encoded.tobytes(), media_type="image/png" if view.encoded[0] == 0x89 else "image/jpeg"
            ),
        )
        pixels, depths = points_over_image(scene, view)
        shades = (255 * np.clip(1 - depths / OVERLAY_REACH, 0, 1)).astype(np.uint8)
        colours = cv2.applyColorMap(np.append(shades, np.uint8(0)), cv2.COLORMAP_TURBO).reshape(-1, 3)[:-1, ::-1]
        # Rerun puts the first pixel's centre at one half.
        recording.log(f"{path}/lidar", rerun.Points2D(pixels + 0.5, colors=colours, radii=view.camera.width / 1000))
        recording.log(f"{path}/boxes", rerun.LineStrips2D(boxes_over_image(scene, view) + 0.5, colors=(255, 200, 0)))
