"""Rendering one run into a clip: its sensors' files, and labels.json. docs/datasets.md gives the layout."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from reindrive.datasets.clips import LABELS
from reindrive.datasets.detection import Detect, disagreement
from reindrive.datasets.ignore import Unlabelled
from reindrive.datasets.labels import Labeller
from reindrive.outputs.frame_files import describe_actor, describe_ego, write_frame, write_scan
from reindrive.rig import Sensors
from reindrive_generator.frames import Frame, render_frames
from reindrive_generator.generator import Generator
from reindrive_scene.conditions import Channel
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.state import WorldState
from reindrive_training.detector import Detection

MIN_LIDAR_POINTS = 5
"""For an actor that no camera shows to be labelled."""


class ClipWriter:
    """Writes any number of one scene's clips."""

    def __init__(
        self,
        renderer: Renderer,
        sensors: Sensors,
        *,
        images: str = "png",
        channels: Collection[Channel] = (),
        detections: Mapping[int, Sequence[Detection]] | None = None,
        check: Detect | None = None,
    ) -> None:
        """`detections` are those of the scene's own views, and `check` is a detector to try each frame with."""
        # nuScenes and KITTI have no place for a lens's distortion.
        self._cameras = [replace(camera, distortion=(0.0,) * 5) for camera in sensors.cameras]
        self._renderer, self._lidar = renderer, sensors.lidar
        self._images, self._channels, self._check = images, list(channels), check
        self._labellers = {camera.name: Labeller(renderer.actor_renderer, camera) for camera in self._cameras}
        self._unlabelled = Unlabelled(renderer.scene, detections or {})

    def write(
        self, folder: Path, generator: Generator, states: Sequence[WorldState], *, edited: Collection[str], seed: int
    ) -> None:
        """`edited` are the ids of the scenario's own actors."""
        states = list(states)
        recorded = self._renderer.scene.actors.keys() - edited
        found = {actor.id for actor in self._renderer.scene.actors.values() if actor.found}
        channels = {Channel.DEPTH, Channel.INSTANCES, Channel.CLASSES, *self._channels}
        images: list[dict[str, Any]] = [{} for _ in states]
        for camera in self._cameras:
            frames = render_frames(self._renderer, generator, camera, states, channels=channels, seed=seed)
            for index, frame in enumerate(frames):
                write_frame(folder, index, frame, self._channels, self._images)
                images[index][camera.name] = self._labels(frame, recorded)
        labels = {
            "cameras": [asdict(camera) for camera in self._cameras],
            "lidar": self._lidar and asdict(self._lidar),
            "images": self._images,
            "channels": self._channels,
            "frames": [
                _describe(state, images[index], self._write_scan(folder, index, state), edited, found)
                for index, state in enumerate(states)
            ],
        }
        (folder / LABELS).write_text(json.dumps(labels, separators=(",", ":"), default=lambda array: array.tolist()))

    def _labels(self, frame: Frame, recorded: Collection[str]) -> dict[str, Any]:
        sightings = self._labellers[frame.camera.name].sightings(frame.state, frame.conditions, recorded)
        regions = self._unlabelled.regions(frame.state, frame.conditions, sightings)
        fault = None
        if self._check:
            fault = disagreement(self._check(frame.rgb), frame.state, sightings, regions, frame.camera.height)
        return {
            "observed": round(frame.observed, 4),
            "disagreement": fault,
            "objects": [vars(sighting) for sighting in sightings if sighting.is_clear],
            "ignore": [vars(region) for region in regions],
        }

    def _write_scan(self, folder: Path, index: int, state: WorldState) -> list[int] | None:
        """Returns the number of points on each instance."""
        if self._lidar is None:
            return None
        scan = self._renderer.lidar(self._lidar, state)
        write_scan(folder, index, scan)
        return list(np.bincount(scan.instances, minlength=len(state.actors) + 1).tolist())


def _describe(
    state: WorldState, images: dict[str, Any], hits: list[int] | None, edited: Collection[str], found: Collection[str]
) -> dict[str, Any]:
    shown = {sighting["instance"] for image in images.values() for sighting in image["objects"]}
    actors = [
        describe_actor(instance, actor)
        | {"edited": actor.id in edited, "found": actor.id in found, "lidar_points": hits and hits[instance]}
        for instance, actor in enumerate(state.actors, 1)
        if instance in shown or (hits and hits[instance] >= MIN_LIDAR_POINTS)
    ]
    return describe_ego(state) | {"actors": actors, "images": images}
