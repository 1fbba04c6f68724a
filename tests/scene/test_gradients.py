"""The rasteriser against a plain one, and its gradients against finite differences of that."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reindrive import Camera, pose
from reindrive_scene.build.fitting.gradients import backpropagate
from reindrive_scene.build.fitting.loss import FAR_SLACK, Target, Weights, loss_gradient
from reindrive_scene.gaussians import (
    BODY,
    COLOUR,
    CORRECTION,
    OPACITY,
    ROTATION,
    SCALE,
    SUPPORT,
    Gaussians,
    Role,
    as_groups,
    as_rows,
    new_gaussians,
    paged,
)
from reindrive_scene.geometry import invert, transform_points, twist_pose
from reindrive_scene.render.splatting.rasteriser import BLUR, Scratch, draw_gaussians, viewpoint_of

PINHOLE = Camera.pinhole("test", 50, 37, fov=1.0)
WORLD_FROM_BODY = pose(1.0, -0.4, 0.2, yaw=0.2, roll=0.3)


def random_model(seed, count=24):
    random = np.random.default_rng(seed)
    positions = transform_points(invert(WORLD_FROM_BODY), random.uniform((5, -2, 0.3), (9, 2, 3), (count, 3)))
    listed = new_gaussians(
        positions, np.ones(count), random.random((count, 3)), body=0, role=Role.SOLID, opacity=1, far=64
    )
    listed.rows[:, SCALE : SCALE + 3] = random.uniform(0.05, 0.5, (count, 3))
    listed.rows[:, ROTATION : ROTATION + 4] = Rotation.random(count, rng=random).as_quat(scalar_first=True)
    listed.rows[:, OPACITY] = random.uniform(0.2, 0.8, count)
    pages, sources = paged(listed)
    return Gaussians(
        groups=as_groups(listed.rows, sources),
        pages=pages,
        bodies=np.zeros(2, BODY),
        corrections=np.zeros(0, CORRECTION),
        vignettes=np.zeros((1, 3, 2)),
    )


def plainly_drawn(rows, camera, camera_from_body):
    """Red, green, blue, inverse depth and what is left clear, in float64, with slopes by differences."""

    def image_of(points):
        return np.concatenate([camera.project(points), 1 / points[..., 2:]], axis=-1)

    planes, clear = np.zeros((4, camera.height, camera.width)), np.ones((camera.height, camera.width))
    pixels = np.dstack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)))
    centres = transform_points(camera_from_body, rows[:, :3])
    for index in np.argsort(np.linalg.norm(centres, axis=1)):
        row, centre = rows[index], centres[index]
        turn = (
            camera_from_body[:3, :3] @ Rotation.from_quat(row[ROTATION : ROTATION + 4], scalar_first=True).as_matrix()
        )
        axes = 1e-4 * (turn * row[SCALE : SCALE + 3]).T
        slopes = (image_of(centre + axes) - image_of(centre - axes)) / 2e-4
        covariance, offsets = slopes.T @ slopes, pixels - image_of(centre)[:2]
        weighted = offsets @ np.linalg.inv(covariance[:2, :2] + BLUR * np.eye(2))
        alpha = row[OPACITY] * np.maximum(1 - (weighted * offsets).sum(axis=2) / SUPPORT, 0) ** 2
        planes[:3] += clear * alpha * row[COLOUR : COLOUR + 3, None, None]
        planes[3] += clear * alpha * (1 / centre[2] + weighted @ covariance[:2, 2])
        clear = clear * (1 - alpha)
    return np.concatenate([planes, [clear]])


def nudged(rows, index, field, step):
    rows = rows.copy()
    if ROTATION <= field < ROTATION + 3:
        turn = Rotation.from_rotvec(step * np.eye(3)[field - ROTATION])
        quaternion = rows[index, ROTATION : ROTATION + 4]
        quaternion[:] = (turn * Rotation.from_quat(quaternion, scalar_first=True)).as_quat(scalar_first=True)
    elif SCALE <= field < SCALE + 3 or field == OPACITY:
        rows[index, field] *= np.exp(step)
    else:
        rows[index, field] += step
    return rows


@pytest.mark.parametrize(
    ("seed", "distortion", "tolerance"),
    # The gradient leaves out how a lens's magnification changes over one step.
    [(0, (0, 0, 0, 0, 0), 1e-3), (1, (0, 0, 0, 0, 0), 1e-3), (2, (0.04, -0.3, 1e-3, -2e-3, 0), 0.03)],
)
def test_a_drawing_and_its_gradients_are_right(seed, distortion, tolerance):
    model, camera = random_model(seed), replace(PINHOLE, distortion=distortion)
    viewpoint = viewpoint_of(model, camera, camera.ego_from_camera, [0], WORLD_FROM_BODY[None])
    scratch, camera_from_body = Scratch(), invert(camera.ego_from_camera) @ WORLD_FROM_BODY
    drawing = draw_gaussians(model, viewpoint, scratch)
    rows = as_rows(model.groups[drawing.groups]).astype(float)
    real = rows[:, OPACITY] > 0
    rows = rows[real]
    plain = plainly_drawn(rows, camera, camera_from_body)
    assert plain[4].min() < 0.2 and drawing.planes[:5, :37, :50] == pytest.approx(plain, abs=1e-4)

    by_planes = np.zeros((6, 64, 64), np.float32)
    by_planes[:5, :37, :50], by_planes[5] = np.random.default_rng(seed).normal(size=(5, 37, 50)), 1
    by_planes[3] *= 10
    by_groups, by_poses = backpropagate(model, viewpoint, drawing, by_planes, np.zeros(len(model.bodies)), scratch)

    def slope(changed):
        ahead, behind = (plainly_drawn(changed(step)[0], camera, changed(step)[1]) for step in (1e-5, -1e-5))
        return np.sum((ahead - behind) * by_planes[:5, :37, :50]) / 2e-5

    fields = [field for field in range(COLOUR + 3) if field != ROTATION + 3]
    for index in (0, 11, 23):
        expected = [
            slope(lambda step, i=index, f=field: (nudged(rows, i, f, step), camera_from_body)) for field in fields
        ]
        found = as_rows(by_groups)[real][index, fields]
        assert found == pytest.approx(expected, abs=tolerance * np.abs(expected).max())
    expected = [slope(lambda step, a=axis: (rows, twist_pose(step * a) @ camera_from_body)) for axis in np.eye(6)]
    assert by_poses[1] == pytest.approx(expected, abs=tolerance * np.abs(expected).max())


def test_the_loss_has_the_gradient_that_it_gives():
    random, weights = np.random.default_rng(0), Weights(*np.array(Weights(), np.float32))
    planes, pixels = random.uniform(0.2, 0.5, (7, 32, 32)), random.integers(80, 200, (6, 32, 32), np.uint8)
    pixels[3] = random.random((32, 32)) < 0.9
    target = Target(pixels, *random.uniform(0.3, 0.7, (2, 32, 32)).astype(np.float32))
    exposure = np.column_stack([np.log([0.9, 1.0, 1.1]), random.uniform(-0.2, 0, (3, 2))])

    def huber(error, tolerance):
        return np.where(abs(error) < tolerance, error**2 / (2 * tolerance), abs(error) - tolerance / 2)

    def loss(planes, exposure):
        gain, first, second = exposure.T[..., None, None]
        shown = planes[:3] / (1 - planes[4]) * np.exp(gain) * (1 + first * target.radii + second * target.radii**2)
        errors = np.where(pixels[3] > 0, shown - pixels[:3] / 255, np.nan)
        edges = sum(np.nansum(huber(np.diff(errors, axis=axis), weights.edge_tolerance)) for axis in (1, 2))
        misplaced = (planes[3] / (1 - planes[4]) - target.inverse_depth) / (target.inverse_depth + FAR_SLACK)
        depth = np.sum(pixels[4] / 255 * huber(misplaced, weights.depth_tolerance))
        colour = np.nansum(huber(errors, weights.colour_tolerance))
        return colour + weights.edges * edges + weights.depth * depth + weights.gaps * np.sum(planes[4] * pixels[3])

    by_planes, by_exposure = loss_gradient(
        planes.astype(np.float32), target, np.exp(exposure[:, 0]), exposure[:, 1:], weights, Scratch()
    )
    for _ in range(5):
        along, change = 1e-7 * random.normal(size=planes.shape), 1e-8 * random.normal(size=(3, 3))
        expected = (loss(planes + along, exposure + change) - loss(planes - along, exposure - change)) / 2
        assert np.sum(by_planes[:5] * along[:5]) + np.sum(by_exposure * change) == pytest.approx(expected, rel=1e-3)


def test_a_long_disc_fades_as_the_camera_passes_over_it():
    listed = new_gaussians(np.zeros((1, 3)), np.ones(1), np.ones((1, 3)), body=0, role=Role.GROUND, opacity=1, far=64)
    listed.rows[:, SCALE : SCALE + 3] = 1.0, 1.0, 0.01
    pages, sources = paged(listed)
    model, covers = replace(random_model(0), groups=as_groups(listed.rows, sources), pages=pages), []
    for x in np.arange(-7, 0, 0.05):
        viewpoint = viewpoint_of(model, PINHOLE, pose(x) @ PINHOLE.ego_from_camera, [0], np.eye(4)[None])
        covers.append(draw_gaussians(model, viewpoint, Scratch()).planes[0, : PINHOLE.height, : PINHOLE.width].sum())
    assert covers[-1] == 0 and np.abs(np.diff(covers)).max() < 0.1 * max(covers)
