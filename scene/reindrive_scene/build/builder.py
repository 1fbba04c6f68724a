"""The steps from a log to a scene folder."""

import os
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from threadpoolctl import threadpool_limits

from reindrive_scene.build.alignment import align_views
from reindrive_scene.build.boxes import gather_tracks
from reindrive_scene.build.colours import colour_points
from reindrive_scene.build.detection import find_road_users
from reindrive_scene.build.ego_body import ego_mask
from reindrive_scene.build.fitting.scenes import check_quality, fitted
from reindrive_scene.build.lidar import learn_lidar
from reindrive_scene.build.maps import map_views
from reindrive_scene.build.odometry import fill_gaps, register_sweeps
from reindrive_scene.build.points import sort_points
from reindrive_scene.build.recording import SCANS, Recording, spool_log
from reindrive_scene.build.saving import write_fit, write_lidar, write_scene
from reindrive_scene.build.vehicles.models import Completer, build_models
from reindrive_scene.geometry import Array, invert, median_pose, spline_poses, transform_points
from reindrive_scene.logs import Log, MapFeature, checked_map, open_log
from reindrive_scene.scene import Scene
from reindrive_scene.storage import is_scene, new_scene_folder
from reindrive_scene.support.errors import InputError


def build_scene(
    log: Log | str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    frames: range | None = None,
    cameras: Collection[str] | None = None,
    completer: Completer | None = None,
    quality: float = 1.0,
    overwrite: bool = False,
    progress: Callable[[str], object] = lambda step: None,
) -> Scene:
    """Build a scene from a log or its path. `progress` is told each step's name as it starts.

    The time spent on fitting is in proportion to `quality`.
    """
    check_quality(quality)
    if isinstance(log, str | os.PathLike):
        if is_scene(Path(log)):
            raise InputError(f"{log}: is already a scene, and a build takes a log")
        log = open_log(log)
    # How BLAS shares a sum between its threads shows in the last bits, and the kernels' threads use the cores anyway.
    with new_scene_folder(Path(folder), overwrite=overwrite) as partial, threadpool_limits(1, user_api="blas"):
        progress("Reading the log")
        recording = spool_log(log, partial, frames, cameras)
        map_features = checked_map(log)
        progress("Registering the scans")
        recorded_poses = np.array([sweep.world_from_ego for sweep in recording.sweeps])
        register_sweeps(recording)
        progress("Finding road users")
        find_road_users(recording)
        progress("Gathering the points")
        street = sort_points(recording, gather_tracks(recording))
        progress("Aligning the images")
        ego_masks = {
            camera.name: ego_mask(recording.views_of(camera), street, possible=log.sees_own_body)
            for camera in recording.cameras
        }
        rough_poses = _rough_ego_poses(recording)
        align_views(recording, street, ego_masks)
        for camera in recording.cameras:
            progress(f"Finding depth in {camera.name}")
            map_views(recording.views_of(camera), street, ego_masks[camera.name])
        progress("Colouring the points")
        colour_points(recording.views, street)
        scene = Scene(
            folder=partial,
            name=log.name,
            terms=log.terms,
            cameras=recording.cameras,
            ego_size=recording.ego_size,
            world_from_log=recording.world_from_log,
            frame_numbers=np.array([sweep.number for sweep in recording.sweeps]),
            times=np.array([sweep.time - recording.sweeps[0].time for sweep in recording.sweeps]),
            world_from_ego=_ego_poses(recording, rough_poses),
            actors={actor.id: actor for actor in street.actors},
            ground=street.ground,
            cloud=street.cloud,
            views=recording.views,
            map_features=[_corrected(feature, recording, recorded_poses) for feature in map_features],
        )
        write_scene(scene)
        progress("Modelling the actors")
        scene = Scene.open(partial)
        build_models(scene, completer=completer)
        progress("Learning the LiDAR")
        write_lidar(replace(scene, lidar=learn_lidar(scene, recording)))
        (partial / SCANS).unlink()
        write_fit(fitted(scene, quality, progress))
    return Scene.open(folder)


def _rough_ego_poses(recording: Recording) -> Array:
    """The log's pose at each of the main camera's exposures, whether or not it kept the image.

    A spline through the scans' poses and the images' own follows the body's pitching, which a straight line cuts.
    """
    main, times = recording.cameras[0], np.array([sweep.time for sweep in recording.sweeps])
    swept = np.array([sweep.world_from_ego for sweep in recording.sweeps])
    if len(times) == 1:
        return swept
    views = [view for view in recording.views_of(main) if np.abs(times - view.time).min() > 0.1 * np.diff(times).min()]
    if not views:
        return spline_poses(times, swept, times + recording.delay)
    exposures = np.array([view.time for view in views])
    seen = np.array([view.world_from_camera for view in views]) @ invert(main.ego_from_camera)
    # An error in the mount would set the two kinds of pose apart, and the spline would swing between them.
    offset = median_pose(invert(spline_poses(times, swept, exposures)) @ seen)
    knots, order = np.unique(np.concatenate([times, exposures]), return_index=True)
    return spline_poses(knots, np.concatenate([swept @ offset, seen])[order], times + recording.delay)


def _ego_poses(recording: Recording, rough: Array) -> Array:
    """The ego's pose at each of the main camera's exposures, so that a replay sees what that camera saw."""
    main = recording.cameras[0]
    seen = {view.frame: view.world_from_camera @ invert(main.ego_from_camera) for view in recording.views_of(main)}
    return np.array(fill_gaps(rough, seen, [sweep.time for sweep in recording.sweeps]))


def _corrected(feature: MapFeature, recording: Recording, recorded_poses: Array) -> MapFeature:
    """The map was drawn around the recorded poses, so each point follows the correction of the nearest."""
    points = transform_points(recording.world_from_log, feature.points)
    nearest = KDTree(recorded_poses[:, :3, 3]).query(points)[1]
    for frame in np.unique(nearest):
        correction = recording.sweeps[frame].world_from_ego @ invert(recorded_poses[frame])
        points[nearest == frame] = transform_points(correction, points[nearest == frame])
    return replace(feature, points=points)
