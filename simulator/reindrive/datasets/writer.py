"""Rendering one run into a clip: its sensors' files, and labels.json. docs/datasets.md gives the layout."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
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
from reindrive_scene.conditions import Channel, PixelClass
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.state import ActorState, WorldState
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
        self._cameras = sensors.cameras
        self._renderer, self._lidar = renderer, sensors.lidar
        self._images, self._channels, self._check = images, list(channels), check
        self._labellers = {camera.name: Labeller(renderer.actor_renderer, camera) for camera in self._cameras}
        self._unlabelled = Unlabelled(renderer.scene, detections or {})

    def write(
        self, folder: Path, generator: Generator, states: Sequence[WorldState], *, edited: Collection[str], seed: int
    ) -> None:
        """`edited` are the ids of the scenario's own actors."""
        states = list(states)
        channels = {Channel.DEPTH, Channel.INSTANCES, Channel.CLASSES, *self._channels}
        images: list[dict[str, Any]] = [{} for _ in states]
        for camera in self._cameras:
            frames = render_frames(self._renderer, generator, camera, states, channels=channels, seed=seed)
            for index, frame in enumerate(frames):
                write_frame(folder, index, frame, self._channels, self._images)
                images[index][camera.name] = self._labels(frame)
        labels = {
            "cameras": [asdict(camera) for camera in self._cameras],
            "lidar": self._lidar and asdict(self._lidar),
            "images": self._images,
            "channels": self._channels,
            "frames": [
                self._describe(state, images[index], self._write_scan(folder, index, state), edited)
                for index, state in enumerate(states)
            ],
        }
        (folder / LABELS).write_text(json.dumps(labels, separators=(",", ":"), default=lambda array: array.tolist()))

    def _labels(self, frame: Frame) -> dict[str, Any]:
        sightings = self._labellers[frame.camera.name].sightings(frame.state, frame.conditions)
        regions = self._unlabelled.regions(frame.state, frame.conditions, sightings)
        fault = None
        if self._check:
            detections = [each for each in self._check(frame.rgb) if not _is_own_body(each, frame)]
            fault = disagreement(detections, frame.state, sightings, regions, frame.camera.height)
        return {
            "observed": round(frame.observed, 4),
            "torn": any(sighting.is_torn for sighting in sightings),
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
        self, state: WorldState, images: dict[str, Any], hits: list[int] | None, edited: Collection[str]
    ) -> dict[str, Any]:
        shown = {sighting["instance"] for image in images.values() for sighting in image["objects"]}
        actors = [
            describe_actor(instance, actor)
            | self._provenance(actor, state.time)
            | {"edited": actor.id in edited, "lidar_points": hits and hits[instance]}
            for instance, actor in enumerate(state.actors, 1)
            if instance in shown or (hits and hits[instance] >= MIN_LIDAR_POINTS)
        ]
        return describe_ego(state) | {"actors": actors, "images": images}

    def _provenance(self, actor: ActorState, time: float) -> dict[str, Any]:
        scene = self._renderer.scene
        recorded = scene.actors.get(actor.id)
        return {
            "source": "inserted" if recorded is None else "recorded" if scene.is_unedited(actor, time) else "moved",
            "found": recorded is not None and recorded.found,
            "look": self._renderer.actor_renderer.look(actor),
        }


def _is_own_body(detection: Detection, frame: Frame) -> bool:
    """Detectors take the ego's bonnet for a car."""
    assert frame.conditions.classes is not None
    left, top, right, bottom = map(round, detection.box)
    classes = frame.conditions.classes[top:bottom, left:right]
    return bool(np.count_nonzero(classes == np.uint8(PixelClass.EGO)) > classes.size / 3)
