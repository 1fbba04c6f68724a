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
from reindrive_scene.build.maps import map_views
from reindrive_scene.build.odometry import fill_gaps, register_sweeps
from reindrive_scene.build.points import sort_points
from reindrive_scene.build.recording import SCANS, Recording, spool_log
from reindrive_scene.build.vehicles.models import Completer, build_models
from reindrive_scene.geometry import Array, invert, pose_at, transform_points
from reindrive_scene.logs import Log, MapFeature, checked_map, open_log
from reindrive_scene.scene import Scene
from reindrive_scene.storage import is_scene, new_scene_folder, write_scene
from reindrive_scene.support.errors import InputError


def build_scene(
    log: Log | str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    frames: range | None = None,
    cameras: Collection[str] | None = None,
    completer: Completer | None = None,
    overwrite: bool = False,
    progress: Callable[[str], object] = lambda step: None,
) -> Scene:
    """Build a scene from a log or its path. `progress` is told each step's name as it starts."""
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
        (partial / SCANS).unlink()
        progress("Aligning the images")
        ego_masks = {
            camera.name: ego_mask(recording.views_of(camera), street, possible=log.sees_own_body)
            for camera in recording.cameras
        }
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
            world_from_ego=_ego_poses(recording),
            actors={actor.id: actor for actor in street.actors},
            ground=street.ground,
            cloud=street.cloud,
            views=recording.views,
            map_features=[_corrected(feature, recording, recorded_poses) for feature in map_features],
        )
        write_scene(scene)
        progress("Modelling the actors")
        build_models(Scene.open(partial), completer=completer)
    return Scene.open(folder)


def _ego_poses(recording: Recording) -> Array:
    """The ego's pose at each of the main camera's exposures, so that a replay sees what that camera saw."""
    main = recording.cameras[0]
    seen = {view.frame: view.world_from_camera @ invert(main.ego_from_camera) for view in recording.views_of(main)}
    times = np.array([sweep.time for sweep in recording.sweeps])
    swept = np.array([sweep.world_from_ego for sweep in recording.sweeps])
    rough = np.array([pose_at(times, swept, time + recording.delay) for time in times])
    return np.array(fill_gaps(rough, seen, times.tolist()))


def _corrected(feature: MapFeature, recording: Recording, recorded_poses: Array) -> MapFeature:
    """The map was drawn around the recorded poses, so each point follows the correction of the nearest."""
    points = transform_points(recording.world_from_log, feature.points)
    nearest = KDTree(recorded_poses[:, :3, 3]).query(points)[1]
    for frame in np.unique(nearest):
        correction = recording.sweeps[frame].world_from_ego @ invert(recorded_poses[frame])
        points[nearest == frame] = transform_points(correction, points[nearest == frame])
    return replace(feature, points=points)
