"""What is fitted beside the Gaussians: each image's pose and exposure, each lens's vignetting, and actors' poses."""

from dataclasses import replace

import numpy as np

from reindrive_scene.build.fitting.adam import SmallAdam
from reindrive_scene.build.odometry import fill_gaps
from reindrive_scene.gaussians import CORRECTION, Gaussians
from reindrive_scene.geometry import Array, invert, median_pose, pose_at, twist_pose
from reindrive_scene.render.bodies import recorded_placement
from reindrive_scene.render.splatting.footprints import Viewpoint
from reindrive_scene.scene import Scene
from reindrive_scene.views import View

VIEW_RATES = np.repeat([2e-4, 2e-3], 3)
MOUNT_RATES = np.repeat([5e-5, 1e-3], 3)
ACTOR_RATES = np.array([1e-3, 1e-3, 3e-3, 0.015, 0.015, 0.008])
GAIN_RATE, VIGNETTE_RATE = 0.005, 0.004
SETTLING = 0.05
_SKY_SLOT = 2


class Calibration:
    """Twists here are small motions of a camera or an actor in its own axes."""

    def __init__(self, scene: Scene, model: Gaussians) -> None:
        self._scene, self._model = scene, model
        self._cameras = np.array([scene.cameras.index(view.camera) for view in scene.views])
        self._placements = [recorded_placement(scene, model, view) for view in scene.views]
        moving = {actor.number for actor in scene.actors.values() if not actor.parked}
        self._instants: dict[tuple[int, int], int] = {}
        """By actor and frame, the row of its twist."""
        self._moving = []
        for view, placement in zip(scene.views, self._placements, strict=True):
            entries = [index for index, number in enumerate(placement.actors.tolist()) if number in moving]
            rows = [self._instants.setdefault((placement.actors[i], view.frame), len(self._instants)) for i in entries]
            self._moving.append((np.array(entries, int), np.array(rows, int)))
        self._views, self._mounts = SmallAdam(len(scene.views), VIEW_RATES), SmallAdam(len(scene.cameras), MOUNT_RATES)
        self._actors = SmallAdam(len(self._instants), ACTOR_RATES)
        self._log_gains = SmallAdam(len(scene.views), np.full(3, GAIN_RATE))
        self._vignettes = SmallAdam(len(scene.cameras), np.full((3, 2), VIGNETTE_RATE))
        self._vignettes.values[:] = model.vignettes
        self._viewpoints: dict[int, Viewpoint] = {}

    def view(self, index: int) -> View:
        view = self._scene.views[index]
        twist = self._mounts.values[self._cameras[index]] + self._views.values[index]
        gain = view.gain * np.exp(self._log_gains.values[index] - self._log_gains.values.mean(axis=0))
        return replace(view, world_from_camera=view.world_from_camera @ twist_pose(twist), gain=gain)

    def of(self, index: int) -> tuple[Viewpoint, Array, Array]:
        """A view's viewpoint, gain and vignetting as they now are."""
        view, placement, (entries, rows) = self.view(index), self._placements[index], self._moving[index]
        poses = placement.world_from_bodies.copy()
        poses[entries] = poses[entries] @ _small_motions(self._actors.values[rows])
        viewpoint = self._viewpoints[index] = replace(placement, world_from_bodies=poses).seen_by(self._model, view)
        return viewpoint, view.gain, self._vignettes.values[self._cameras[index]].astype(np.float32)

    def step(self, index: int, by_poses: Array, by_exposure: Array, pace: float) -> None:
        camera, (entries, rows) = self._cameras[index], self._moving[index]
        poses, (torques, forces) = (
            self._viewpoints.pop(index).camera_from_bodies[entries + 1],
            np.hsplit(by_poses[entries + 1], 2),
        )
        by_twists = np.stack([torques - np.cross(poses[:, :, 3], forces), forces], axis=1) @ poses[:, :, :3]
        self._actors.step(rows, by_twists.reshape(-1, 6), pace)
        # A camera that moves one way sees the street move the other.
        by_poses[_SKY_SLOT, 3:] = by_poses[entries + 1] = 0
        self._views.step(index, -by_poses.sum(axis=0), pace)
        # Otherwise the images and the Gaussians could drift away from the LiDAR together.
        self._views.values[index] *= 1 - SETTLING * pace
        if camera > 0:
            self._mounts.step(camera, -by_poses.sum(axis=0), pace)
        self._log_gains.step(index, by_exposure[:, 0], pace)
        self._vignettes.step(camera, by_exposure[:, 1:], pace)

    def applied(self, model: Gaussians) -> Scene:
        """The scene with all that was found. The ego follows the main camera, and each other mount suits its images."""
        scene, views = self._scene, [self.view(index) for index in range(len(self._scene.views))]
        of_camera = [[view for view in views if view.camera is camera] for camera in scene.cameras]
        mounts = [scene.cameras[0].ego_from_camera]
        seen = {view.frame: view.world_from_camera @ invert(mounts[0]) for view in of_camera[0]}
        world_from_ego = np.array(fill_gaps(scene.world_from_ego, seen, scene.times.tolist()))
        for camera, own in zip(scene.cameras[1:], of_camera[1:], strict=True):
            mounted = np.array(
                [pose_at(scene.times, world_from_ego, view.time) @ camera.ego_from_camera for view in own]
            )
            offsets = invert(mounted) @ np.array([view.world_from_camera for view in own])
            mounts.append(camera.ego_from_camera @ median_pose(offsets))
        cameras = [replace(each, ego_from_camera=mount) for each, mount in zip(scene.cameras, mounts, strict=True)]
        for camera, own in zip(cameras, of_camera, strict=True):
            map_camera = camera.stretched(*own[0].owners.shape[::-1])
            for view in own:
                view.camera, view.map_camera = camera, map_camera
        model = replace(model, corrections=self._corrections(), vignettes=self._vignettes.values.astype(np.float32))
        return replace(scene, cameras=tuple(cameras), views=views, world_from_ego=world_from_ego, gaussians=model)

    def _corrections(self) -> Array:
        rows = []
        for (actor, frame), row in sorted(self._instants.items()):
            time = self._scene.times[frame]
            rows.append((actor, time, self._model.twist_at(actor, time) + self._actors.values[row]))
        return np.array(rows, CORRECTION)


def _small_motions(twists: Array) -> Array:
    """`twist_pose` to first order, for many at once."""
    motions = np.tile(np.eye(4), (len(twists), 1, 1))
    motions[:, :3, :3] += np.cross(np.eye(3), twists[:, None, :3])
    motions[:, :3, 3] = twists[:, 3:]
    return motions
