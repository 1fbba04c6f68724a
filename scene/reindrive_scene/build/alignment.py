"""Refine each image's pose and exposure against its neighbours, to well under a pixel."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from reindrive_scene.build.points import StreetPoints
from reindrive_scene.build.priors import lidar_prior
from reindrive_scene.build.recording import Recording
from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, Pose, invert, rotation_vector, twist_pose
from reindrive_scene.render.projection import project_homogeneous, unproject
from reindrive_scene.support.threads import threaded
from reindrive_scene.views import View

FEATURES = 500
PIXEL_NOISE = 0.3
POSE_TRUST = np.array([1 / np.radians(0.15)] * 3 + [1 / 0.03] * 3) ** 2
"""How firmly an image is held to its LiDAR pose, by rotation and translation."""
RIG_TRUST = np.array([1 / np.radians(0.02)] * 3 + [1 / 0.005] * 3) ** 2
"""How firmly the images of one frame are held together. Without it each camera's chain of images drifts its own way."""
EXPOSURE_TRUST = 0.002
RUN = 16
"""Images that one thread works through in order, so that most are decoded once."""


@dataclass(frozen=True, eq=False)
class _Picture:
    view: View
    camera: Camera
    """Of `grey`, which is up to twice as fine as the maps."""
    grey: Array
    small: Array
    """Colour, on the maps' grid."""


@dataclass(frozen=True, eq=False)
class _ViewLink:
    """What one image measured of another."""

    first: View
    second: View
    log_gain: Array | None
    second_from_first: Pose
    information: Array
    """6x6, of a small motion applied to the second camera."""


def align_views(recording: Recording, street: StreetPoints, ego_masks: dict[str, Array]) -> None:
    """Update the views' poses and gains, and the angles of the cameras' mounts."""
    runs = [
        views[start : start + RUN + 1]
        for views in map(recording.views_of, recording.cameras)
        for start in range(0, len(views), RUN)
    ]
    by_frame = {frame: list(views) for frame, views in itertools.groupby(recording.views, lambda view: view.frame)}
    links = [link for run in threaded(lambda run: list(_links(run, by_frame, street, ego_masks)), runs) for link in run]
    links += [_rig_link(*pair) for views in by_frame.values() for pair in itertools.combinations(views, 2)]
    corrections = dict(zip(recording.views, _pose_corrections(recording.views, links), strict=True))
    _solve_gains(recording.views, links)
    cameras = []
    for camera in recording.cameras:
        views = recording.views_of(camera)
        # What every image of a camera needs is an error in its mount, which must not end up in the ego's poses.
        shared = np.median([corrections[view] for view in views], axis=0) * (1, 1, 1, 0, 0, 0)
        cameras.append(replace(camera, ego_from_camera=camera.ego_from_camera @ twist_pose(shared)))
        map_camera = cameras[-1].stretched(*views[0].owners.shape[::-1])
        for view in views:
            view.camera, view.map_camera = cameras[-1], map_camera
            view.world_from_camera = view.world_from_camera @ twist_pose(corrections[view])
    recording.cameras = tuple(cameras)


def warp_map(points: Array, first: View, second: View, camera: Camera) -> Array:
    """(3, H, W): where points in the first view's frame fall in the second, drawn with `camera`."""
    return project_homogeneous(second.projector(camera, first.world_from_camera), points)


def inside(warped: Array, camera: Camera) -> Array:
    u, v, inverse_depth = warped
    return (inverse_depth > 0) & (u >= 0) & (u <= camera.width - 1) & (v >= 0) & (v <= camera.height - 1)


def _picture(view: View) -> _Picture:
    coarse = view.map_camera
    camera = (
        view.camera if view.camera.width <= 2 * coarse.width else coarse.stretched(2 * coarse.width, 2 * coarse.height)
    )
    image = view.image(camera)
    small = cv2.resize(image, (coarse.width, coarse.height), interpolation=cv2.INTER_AREA)
    return _Picture(view, camera, cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), small)


def _links(
    run: list[View], by_frame: dict[int, list[View]], street: StreetPoints, ego_masks: dict[str, Array]
) -> Iterator[_ViewLink]:
    # The later image is the nearer one, so all that it shows is also in the earlier one.
    for earlier, later in itertools.pairwise(map(_picture, run)):
        view = later.view
        prior = lidar_prior(street, view)
        points = unproject(view.map_camera, prior.inverse_depth, view.shutter)
        still = np.isin(prior.owners, [0, *(actor.number for actor, _ in prior.boxes if actor.parked)])
        usable = cv2.erode((still & ~ego_masks[view.camera.name]).astype(np.uint8), np.ones((7, 7), np.uint8)) > 0
        warped = warp_map(points, view, earlier.view, earlier.view.map_camera)
        shared = usable & _shows_street(warped, earlier.view, ego_masks)
        log_gain = _log_gain(later.small, earlier.small, warped, shared)
        yield _ViewLink(
            view, earlier.view, log_gain, *_relative_pose(later, earlier, points, warped, shared, prior.measured)
        )
        others = [other for other in by_frame[view.frame] if other.camera.name < view.camera.name]
        for other in others if view.frame % 3 == 1 else ():
            warped = warp_map(points, view, other, other.map_camera)
            shared = usable & _shows_street(warped, other, ego_masks)
            if shared.mean() > 0.01:
                log_gain = _log_gain(later.small, other.image(other.map_camera), warped, shared)
                yield _ViewLink(view, other, log_gain, np.eye(4), np.zeros((6, 6)))


def _rig_link(first: View, second: View) -> _ViewLink:
    return _ViewLink(
        first, second, None, invert(second.world_from_camera) @ first.world_from_camera, np.diag(RIG_TRUST)
    )


def _shows_street(warped: Array, view: View, ego_masks: dict[str, Array]) -> Array:
    own_body = cv2.remap(ego_masks[view.camera.name].astype(np.uint8), warped[0], warped[1], cv2.INTER_NEAREST)
    return inside(warped, view.map_camera) & (own_body == 0)


def _log_gain(first: Array, second: Array, warped: Array, shared: Array) -> Array | None:
    """The log of the second image's exposure over the first's, for each colour."""
    here = cv2.blur(first, (5, 5))[::3, ::3][shared[::3, ::3]]
    there = cv2.blur(cv2.remap(second, warped[0], warped[1], cv2.INTER_LINEAR), (5, 5))[::3, ::3][shared[::3, ::3]]
    exposed = (np.minimum(here, there).min(axis=1, initial=255) > 12) & (
        np.maximum(here, there).max(axis=1, initial=0) < 235
    )
    if exposed.sum() < 50:
        return None
    here, there = here[exposed].astype(np.float32), there[exposed].astype(np.float32)
    ratios = np.log(there.sum(axis=1) / here.sum(axis=1))
    typical = np.abs(ratios - np.median(ratios)) <= np.quantile(np.abs(ratios - np.median(ratios)), 0.7)
    return np.log(there[typical].sum(axis=0) / here[typical].sum(axis=0))


def _relative_pose(
    first: _Picture, second: _Picture, points: Array, warped: Array, shared: Array, measured: Array
) -> tuple[Pose, Array]:
    """Track corners into the second image, warped beforehand by the LiDAR's depth so that patches look alike."""
    second_from_first = invert(second.view.world_from_camera) @ first.view.world_from_camera
    nothing = second_from_first, np.zeros((6, 6))
    grey = cv2.cvtColor(first.small, cv2.COLOR_RGB2GRAY)
    spacing = max(np.sqrt(grey.size / FEATURES) / 2, 3)
    corners = cv2.goodFeaturesToTrack(
        np.sqrt(grey, dtype=np.float32), FEATURES, 0.003, spacing, mask=shared.astype(np.uint8)
    )
    if corners is None or len(corners) < 30:
        return nothing
    column, row = corners.reshape(-1, 2).astype(int).T
    scale = np.array([first.camera.width / grey.shape[1], first.camera.height / grey.shape[0]], np.float32)
    flow = (np.dstack([warped[0], warped[1]]) + 0.5) * scale - 0.5
    flow = cv2.resize(cv2.GaussianBlur(flow, (0, 0), 2.0), first.grey.shape[::-1])
    predicted = cv2.remap(second.grey, flow, None, cv2.INTER_LINEAR)
    starts = ((corners.reshape(-1, 2) + 0.5) * scale - 0.5).astype(np.float32)
    here, there = _flattened(first.grey), _flattened(predicted)
    ends, found, _ = cv2.calcOpticalFlowPyrLK(here, there, starts, None, winSize=(15, 15), maxLevel=2)
    found = found.ravel() > 0
    if found.sum() < 30:
        return nothing
    seen = cv2.remap(flow, ends.reshape(1, -1, 2)[:, found], None, cv2.INTER_LINEAR)[0].T
    row, column = row[found], column[found]
    features = points[:, row, column]
    spread = np.where(measured[row, column], 0.03 * features[3] + 3e-4, 0.05)
    return _fit(second, second_from_first, features, spread, seen)


def _flattened(grey: Array) -> Array:
    """Without its broad shading, which changes with exposure."""
    return cv2.addWeighted(grey, 1.5, cv2.blur(grey, (21, 21)), -1.5, 128)


def _fit(second: _Picture, second_from_first: Pose, features: Array, spread: Array, seen: Array) -> tuple[Pose, Array]:
    """Robust least squares, in which each feature may slide along its ray by the `spread` of its inverse depth."""

    def pixels(transform: Pose, points: Array = features) -> Array:
        return project_homogeneous(second.camera.projector(transform, second.view.shutter), points)[:2].astype(float)

    step = 2e-3
    expected = pixels(second_from_first)
    jacobian = np.stack([(pixels(twist_pose(step * axis) @ second_from_first) - expected) / step for axis in np.eye(6)])
    slide = (pixels(second_from_first, features + np.array([[0], [0], [0], [step]])) - expected) / step * spread
    slide, jacobian, errors = slide.T, jacobian.transpose(2, 1, 0), (seen - expected).T
    covariance = PIXEL_NOISE**2 * np.eye(2) + slide[:, :, None] * slide[:, None, :]
    whiten = np.linalg.cholesky(np.linalg.inv(covariance)).transpose(0, 2, 1)
    jacobian, errors = whiten @ jacobian, (whiten @ errors[..., None])[..., 0]
    twist = np.zeros(6)
    for tolerance in (30, 10, 5, 3, 2, 1.5, 1.5, 1.5):
        weights = 1 / (1 + np.square(errors - jacobian @ twist).sum(axis=1) / tolerance**2) ** 2
        weighted = (jacobian * weights[:, None, None]).reshape(-1, 6)
        information = weighted.T @ jacobian.reshape(-1, 6)
        twist = np.linalg.solve(information + np.diag(POSE_TRUST) / 4, weighted.T @ errors.ravel())
    return twist_pose(twist) @ second_from_first, information * (weights.sum() > 20)


def _pose_corrections(views: list[View], links: list[_ViewLink]) -> Array:
    """One linear step, as the corrections are tiny. Each is a motion of the camera in its own axes."""
    number = {view: index for index, view in enumerate(views)}
    rows, columns, values = [np.arange(6 * len(views))], [np.arange(6 * len(views))], [np.tile(POSE_TRUST, len(views))]
    pull = np.zeros(6 * len(views))
    for link in links:
        current = invert(link.second.world_from_camera) @ link.first.world_from_camera
        error = link.second_from_first @ invert(current)
        rotation, translation = current[:3, :3], current[:3, 3]
        adjoint = np.block([[rotation, np.zeros((3, 3))], [np.cross(translation, rotation.T).T, rotation]])
        jacobian = np.hstack([adjoint, -np.eye(6)])
        places = np.concatenate([6 * number[view] + np.arange(6) for view in (link.first, link.second)])
        rows.append(np.repeat(places, 12))
        columns.append(np.tile(places, 12))
        values.append((jacobian.T @ link.information @ jacobian).ravel())
        pull[places] += jacobian.T @ link.information @ np.concatenate([rotation_vector(error[:3, :3]), error[:3, 3]])
    normal = sparse.csc_array((np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))))
    return spsolve(normal, pull).reshape(-1, 6)


def _solve_gains(views: list[View], links: list[_ViewLink]) -> None:
    number = {view: index for index, view in enumerate(views)}
    measured = [link for link in links if link.log_gain is not None]
    if not measured:
        return
    # Two cameras share only their dim edges, which say less than a whole image does.
    trust = np.array([1.0 if link.first.camera is link.second.camera else 0.2 for link in measured])
    ends = [number[view] for link in measured for view in (link.first, link.second)]
    places = np.arange(len(measured)).repeat(2), ends
    differences = sparse.csc_array((np.outer(trust, (-1, 1)).ravel(), places), shape=(len(measured), len(views)))
    normal = differences.T @ differences + EXPOSURE_TRUST * sparse.eye_array(len(views))
    log_gains = spsolve(
        normal.tocsc(), differences.T @ (np.array([link.log_gain for link in measured]) * trust[:, None])
    )
    for view, log_gain in zip(views, log_gains, strict=True):
        view.gain = np.exp(log_gain)
