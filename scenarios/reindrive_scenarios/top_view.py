"""A staging seen from above."""

from pathlib import Path

import cv2
import numpy as np

from reindrive_scenarios.road.boxes import corners
from reindrive_scenarios.road.curve import relative, stacked
from reindrive_scenarios.road.track import poses2d_of
from reindrive_scenarios.staging import Staging
from reindrive_scene.geometry import Array, Size
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import new_file

_UNSEEN, _OPEN, _ROAD, _WALL = (245, 245, 245), (214, 222, 208), (178, 182, 188), (70, 70, 76)
_EGO, _OWN, _TRAFFIC, _REMOVED, _DRIVE = (30, 100, 220), (220, 50, 40), (90, 130, 100), (235, 160, 30), (255, 255, 255)
_LEGEND = {"ego": _EGO, "scenario": _OWN, "recorded": _TRAFFIC, "removed": _REMOVED, "walls": _WALL}
_KEY = "Outlined: at the start. Filled: at the critical moment. White: the drive. Grey: drivable. Green: other ground."
_MARGIN = 12.0
_SUBPIXEL_BITS = 4


def top_view(staging: Staging, *, width: int = 1280) -> Array:
    """An RGB picture with the drive running to the right: outlines at the start, filled boxes at the critical time."""
    street, plan = staging.street, staging.plan
    times = np.linspace(plan.start, plan.end, 100)
    paths = [track.pose2d_at(times[track.present_at(times)]) for track in (plan.ego, *plan.actors)]
    first, last = (street.centre.locate(paths[0][end])[0] for end in (0, -1))
    drive = street.ego_poses2d[(street.ego_stations > first - 60) & (street.ego_stations < last + 60)]
    near = [path[np.hypot(*(path - paths[0][-1])[:, :2].T) < 60 + abs(last - first)] for path in paths]
    begins, ends = street.centre.at([min(first, last) - 10, max(first, last) + 10])
    frame = np.array([*begins[:2], np.arctan2(*(ends - begins)[1::-1])])
    shown = relative(frame, np.vstack([drive, *near]))[:, :2]
    low, high = shown.min(axis=0) - _MARGIN, shown.max(axis=0) + _MARGIN
    scale = min(width / (high[0] - low[0]), width / (high[1] - low[1]))
    height = max(round((high[1] - low[1]) * scale), 64)
    cos, sin = np.cos(frame[2]), np.sin(frame[2])
    turn = scale * np.array([[cos, sin], [sin, -cos]])
    image_from_world = np.column_stack([turn, scale * np.array([-low[0], high[1]]) - turn @ frame[:2]])
    image = _ground(staging, image_from_world, (width, height))

    def pixels(xy: Array) -> list[Array]:
        exact = xy[..., :2] @ image_from_world[:, :2].T + image_from_world[:, 2]
        return [np.rint(exact * 2**_SUBPIXEL_BITS).astype(np.int32)]

    def line(xy: Array, colour: tuple[int, int, int], *, closed: bool = False) -> None:
        cv2.polylines(image, pixels(xy), closed, colour, 2, cv2.LINE_AA, _SUBPIXEL_BITS)

    def box(pose2d: Array, size: Size, colour: tuple[int, int, int], *, filled: bool) -> None:
        outline = corners(pose2d, size)
        if filled:
            cv2.fillPoly(image, pixels(outline), colour, cv2.LINE_AA, _SUBPIXEL_BITS)
        line(outline, colour, closed=True)
        nose = (outline[1] + outline[2]) / 2
        line(
            np.array([(outline[0] + 2 * outline[1]) / 3, nose, (outline[3] + 2 * outline[2]) / 3]),
            _DRIVE if filled else colour,
        )

    line(street.ego_poses2d, _DRIVE)
    moment = plan.end if plan.critical is None else plan.critical
    for actor in staging.scene.state_at(moment).actors:
        if actor.id in plan.removed:
            box(poses2d_of(actor.world_from_actor), actor.size, _REMOVED, filled=False)
    for actor in staging.state_at(moment).actors:
        if actor.id not in staging.actor_ids:
            box(poses2d_of(actor.world_from_actor), actor.size, _TRAFFIC, filled=True)
    for track, path in zip((plan.ego, *plan.actors), paths, strict=True):
        colour = _EGO if track is plan.ego else _OWN
        if len(path):
            line(path, colour)
            box(path[0], track.size, colour, filled=False)
        if track.present_at(moment):
            box(track.pose2d_at(moment), track.size, colour, filled=True)
    return np.vstack([image, _legend(width, scale)])


def check_picture_path(path: Path, *, overwrite: bool) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"{path}: a picture's name must end in .png or .jpg")
    if path.exists() and not overwrite:
        raise InputError(f"{path}: already exists. Choose another name, or pass --overwrite")


def write_picture(rgb: Array, path: Path, *, overwrite: bool) -> None:
    check_picture_path(path, overwrite=overwrite)
    with new_file(path, overwrite=overwrite) as partial:
        partial.write_bytes(cv2.imencode(path.suffix, rgb[..., ::-1])[1].tobytes())


def _ground(staging: Staging, image_from_world: Array, size: tuple[int, int]) -> Array:
    street, ground = staging.street, staging.scene.ground
    world_from_image = cv2.invertAffineTransform(image_from_world)
    xy = stacked(*np.meshgrid(np.arange(size[0]), np.arange(size[1])), 1) @ world_from_image.T
    room = street.free_distance(xy) > 0
    kinds = np.where(room, 1 + staging.drivable_area.contains(xy), 3 * ground.blocked(xy))
    return np.array([_UNSEEN, _OPEN, _ROAD, _WALL], np.uint8)[kinds]


def _legend(width: int, scale: float) -> Array:
    strip = np.full((50, width, 3), 255, np.uint8)
    cv2.putText(strip, _KEY, (10, 41), cv2.FONT_HERSHEY_SIMPLEX, 0.5, _WALL, 1, cv2.LINE_AA)
    for number, (label, colour) in enumerate(_LEGEND.items()):
        cv2.putText(strip, label, (10 + 90 * number, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA)
    cv2.line(strip, (width - 60 - round(10 * scale), 15), (width - 60, 15), _WALL, 2)
    cv2.putText(strip, "10 m", (width - 52, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.5, _WALL, 1, cv2.LINE_AA)
    return strip
