from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reindrive_scene.build.boxes import smoothed
from reindrive_scene.build.voxels import STEP, make_cloud, positions, voxel_codes
from reindrive_scene.camera import Camera
from reindrive_scene.cloud import CHUNK_SIDE, VOXEL
from reindrive_scene.geometry import (
    angles_of,
    blend_poses,
    checked_pose,
    invert,
    pose,
    rotation_matrix,
    rotation_vector,
    transform_points,
)
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.render.projection import project_homogeneous, project_points, unproject
from reindrive_scene.render.splats import draw_cloud
from reindrive_scene.support.errors import InputError

SEEDS = range(20)
LENS = replace(Camera.pinhole("lens", 320, 200, fov=0.9), distortion=(0.04, -0.33, 0.001, -0.002, 0.01))


def random_pose(random):
    yaw, pitch, roll = random.uniform(-1, 1, 3) * (3.1, 1.5, 3.1)
    return pose(*random.normal(0, 50, 3), yaw=yaw, pitch=pitch, roll=roll)


@pytest.mark.parametrize("seed", SEEDS)
def test_poses_round_trip_through_angles_and_rotation_vectors(seed):
    original = random_pose(np.random.default_rng(seed))
    yaw, pitch, roll = angles_of(original)
    assert np.allclose(pose(*original[:3, 3], yaw=yaw, pitch=pitch, roll=roll), original)
    assert np.allclose(rotation_vector(original[:3, :3]), Rotation.from_matrix(original[:3, :3]).as_rotvec())
    assert np.allclose(rotation_matrix(rotation_vector(original[:3, :3])), original[:3, :3])


def test_half_a_turn_has_a_rotation_vector():
    turned = pose(yaw=np.pi)[:3, :3]
    assert np.allclose(rotation_matrix(rotation_vector(turned)), turned)


def test_blending_takes_the_short_way_round():
    assert np.allclose(blend_poses(pose(yaw=3.0), pose(2, yaw=-3.0), 0.5), pose(1, yaw=np.pi))


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (np.eye(3), "4x4"),
        (pose(1, 2, 3).T, "transposed"),
        (np.diag([1, -1, 1, 1]), "right-handed"),
        (np.eye(4) * np.nan, "finite"),
    ],
)
def test_a_matrix_that_is_no_pose_is_refused(matrix, cause):
    with pytest.raises(InputError, match=cause):
        checked_pose(matrix, "mine")


@pytest.mark.parametrize("seed", SEEDS)
def test_both_projections_agree_with_opencv(seed):
    random = np.random.default_rng(seed)
    world_from_camera = random_pose(random)
    points = random.uniform((-0.45, -0.3, 1), (0.45, 0.3, 1), (50, 3)) * random.uniform(2, 80, (50, 1))
    expected = cv2.projectPoints(points, np.zeros(3), np.zeros(3), LENS.matrix, np.array(LENS.distortion))[0][:, 0]
    u, v, inverse_depth = project_points(
        LENS.projector(invert(world_from_camera)), transform_points(world_from_camera, points)
    )
    assert np.abs(LENS.project(points) - expected).max() < 1e-6
    assert np.abs(np.column_stack([u, v]) - expected).max() < 0.02
    assert np.allclose(1 / inverse_depth, points[:, 2], rtol=1e-4)


def test_points_behind_the_camera_or_past_the_fold_do_not_project():
    points = np.array([[0.0, 0, -5], [1.3, 0, 1]])
    assert np.isnan(LENS.project(points)).all()
    assert (project_points(LENS.projector(np.eye(4)), points)[2] < 0).all()


def test_unprojecting_undoes_projecting_with_a_rolling_shutter():
    shutter = np.array([0.044, 0, 12, 0, 3, 0, 0.3, 0])
    points = unproject(LENS, np.full((200, 320), 1 / 15, np.float32), shutter)
    rows, columns = np.indices((200, 320))
    u, v, _ = project_homogeneous(LENS.projector(np.eye(4), shutter), points)
    assert max(np.abs(u - columns).max(), np.abs(v - rows).max()) < 0.6
    assert np.abs(project_homogeneous(LENS.projector(np.eye(4)), points)[0] - columns).max() > 5


def test_resizing_crops_about_the_centre_and_keeps_pixels_square():
    resized = LENS.resized(80, 80)
    assert resized.fx == resized.fy == pytest.approx(LENS.fx * 0.4)
    assert resized.project(np.array([0.0, 0, 1])) == pytest.approx([39.5, 39.5])


def test_smoothing_keeps_steady_motion_at_uneven_times_and_removes_jitter():
    random = np.random.default_rng(0)
    times = np.cumsum(random.uniform(0.05, 0.2, 60))
    steady = np.outer(times, [3.0, -1.0])
    assert np.allclose(smoothed(times, steady), steady)
    assert np.std(smoothed(times, steady + random.normal(0, 0.1, steady.shape)) - steady) < 0.06


@pytest.mark.parametrize("seed", range(5))
def test_a_cloud_has_one_point_for_each_occupied_voxel_at_every_level(seed):
    random = np.random.default_rng(seed)
    points = (random.normal(0, (3, 3, 0.1), (20_000, 3)) + random.uniform(-900, 900, 3)).astype(np.float32)
    codes = voxel_codes(points)
    cloud = make_cloud(codes, codes[:0])
    cells = np.floor(points / STEP).astype(int)
    for level in range(cloud.chunks["counts"].shape[1]):
        kept = np.concatenate(
            [cloud.points["xyz"][chunk["start"] :][: chunk["counts"][level]] for chunk in cloud.chunks]
        )
        expected = np.unique(cells >> (2 + level), axis=0)
        assert len(kept) == len(expected)
        assert np.array_equal(np.unique(np.floor(kept / STEP).astype(int) >> (2 + level), axis=0), expected)
    for chunk in cloud.chunks:
        assert (
            np.abs(cloud.points["xyz"][chunk["start"] :][: chunk["counts"][0]] - chunk["centre"]).max()
            <= CHUNK_SIDE / 2
        )
    assert len(positions(codes)) == len(cloud.points)


@pytest.mark.parametrize("seed", range(5))
def test_culling_keeps_every_point_in_view_and_drops_most_others(seed):
    random = np.random.default_rng(seed)
    codes = voxel_codes(random.uniform(-40, 40, (30_000, 3)))
    cloud = make_cloud(codes, codes[:0])
    world_from_camera = random_pose(random)
    world_from_camera[:3, 3] /= 10
    kept = np.zeros(len(cloud.points), bool)
    for start, count, _ in cloud.runs(LENS, world_from_camera, pixels=0):
        kept[start : start + count] = True
    u, v = LENS.project(transform_points(invert(world_from_camera), cloud.points["xyz"])).T
    in_view = (u > 0) & (u < 319) & (v > 0) & (v < 199)
    assert in_view.any() and kept[in_view].all() and kept.mean() < 0.3


def test_a_near_wall_of_points_hides_a_far_one_without_gaps():
    y, z = np.mgrid[-8 : 8 : VOXEL / 2, -4 : 7 : VOXEL / 2].reshape(2, -1)
    codes = voxel_codes(np.concatenate([np.column_stack([np.full_like(y, x), y, z]) for x in (9.01, 12.01)]))
    camera = Camera.pinhole("ahead", 160, 100, fov=1.0)
    canvas = Canvas.blank(camera, camera.ego_from_camera)
    draw_cloud(canvas, make_cloud(codes, codes[:0]), pixels=1)
    assert np.mean(np.abs(canvas.inverse_depth - 1 / 8.01) < 1e-3) > 0.97
