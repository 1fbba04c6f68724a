"""nuScenes' tables. A clip is a scene, every frame is a key frame, and a ReinDriveGen scene is a log with a map."""

import hashlib
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from reindrive.datasets.classes import BARRIER, CONE, ClassMap, finest_class
from reindrive.datasets.clips import REPEATED, Exporter, JsonList, Record, StoredClip, compact
from reindrive.outputs.images import write_png
from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, invert, pose, rotation_vector, transform_points
from reindrive_scene.ground import SEEN
from reindrive_scene.scene import Scene
from reindrive_scene.state import Kind

VERSION = "v1.0-trainval"
LIDAR = "LIDAR_TOP"
CATEGORIES: dict[str, str] = {
    Kind.CAR: "vehicle.car",
    Kind.VAN: "vehicle.car",
    Kind.TRUCK: "vehicle.truck",
    Kind.BUS: "vehicle.bus.rigid",
    Kind.MOTORCYCLE: "vehicle.motorcycle",
    Kind.CYCLIST: "vehicle.bicycle",
    Kind.PEDESTRIAN: "human.pedestrian.adult",
    Kind.OBSTACLE: "movable_object.debris",
    CONE: "movable_object.trafficcone",
    BARRIER: "movable_object.barrier",
}
_ATTRIBUTES = (
    *("vehicle.moving", "vehicle.stopped", "vehicle.parked"),
    *("cycle.with_rider", "pedestrian.moving", "pedestrian.standing"),
)
_VISIBILITIES = ("v0-40", "v40-60", "v60-80", "v80-100")
_TABLES = (
    *("attribute", "calibrated_sensor", "category", "ego_pose", "instance", "log", "map", "sample"),
    *("sample_annotation", "sample_data", "scene", "sensor", "visibility", "ignore_region"),
)
_MAP_PIXEL, _MAP_MARGIN = 0.1, 100.0
_MOVING = 0.3
_SCRIPT = "with_splits.py"


def _token(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


class NuScenesExporter(Exporter):
    needs_lidar = True

    def __init__(self, folder: Path, splits: list[str], classes: ClassMap, files: ExitStack) -> None:
        super().__init__(folder, splits, classes, files)
        self._counts: Counter[str] = Counter()
        self._tables = {name: JsonList(self.open(f"{VERSION}/{name}.json")) for name in _TABLES}
        self._samples = self.open("samples.jsonl")
        self._scene_names: dict[str, list[str]] = {split: [] for split in splits}
        self._channels: set[str] = set()
        self._logs: dict[str, tuple[Array, set[str]]] = {}
        self._clock = 10**15
        """Microseconds. Clips follow one another, as some loaders sort all samples by time."""
        categories = dict.fromkeys([*CATEGORIES.values(), *(CATEGORIES.get(name, name) for name in classes.numbers)])
        for table, names in (("category", categories), ("attribute", _ATTRIBUTES)):
            for name in names:
                self._tables[table].add({"token": _token(name), "name": name, "description": ""})
        for number, level in enumerate(_VISIBILITIES, 1):
            self._tables["visibility"].add({"token": str(number), "level": level, "description": ""})

    def add(self, clip: StoredClip) -> None:
        run = clip.run["id"]
        frames = {
            index: frame
            for index, frame in enumerate(clip.labels["frames"])
            if not all(map(clip.why_dropped, frame["images"].values()))
        }
        if not frames:
            return
        self._counts["samples"] += len(frames)
        origin, parked = self._log(clip)
        start = min(frame["time"] for frame in frames.values())
        stamps = {index: self._clock + round((frame["time"] - start) * 1e6) for index, frame in frames.items()}
        self._clock = max(stamps.values()) + 100 * 10**6
        samples = [{"token": _token(run, i), "timestamp": stamps[i], "scene_token": _token(run)} for i in frames]
        self._add_chain("sample", samples)
        scene = {"token": _token(run), "name": run, "description": compact(clip.origin), "nbr_samples": len(samples)}
        ends = {"first_sample_token": samples[0]["token"], "last_sample_token": samples[-1]["token"]}
        self._tables["scene"].add(scene | ends | {"log_token": _token(clip.run["scene_digest"])})
        self._scene_names[clip.split].append(run)
        for index, frame in frames.items():
            sample = {"sample": _token(run, index), "frame": index, "time": frame["time"]}
            self._samples.write(compact(sample | clip.origin) + "\n")
        for channel, camera in (*zip(_channels(clip.cameras), clip.cameras, strict=True), (LIDAR, None)):
            self._add_sensor(clip, channel, camera, frames, stamps, origin)
        self._add_tracks(clip, frames, origin, parked)

    def finish(self) -> None:
        for table in self._tables.values():
            table.close()
        # The devkit takes the plain names for its own lists of scenes.
        json.dump(
            {f"reindrive_{split}": names for split, names in self._scene_names.items()},
            self.open(f"{VERSION}/splits.json"),
        )
        self.open(_SCRIPT).write(Path(__file__).with_name(_SCRIPT).read_text())
        self.notes.append(
            f"It has {self._counts['samples']} samples. As each needs every camera, they also hold "
            f"{self._counts['repeated']} repeated images, and {self._counts['blank']} blanks for other images that "
            "were left out."
        )

    def _add_chain(self, table: str, records: list[Record]) -> None:
        tokens = ["", *(record["token"] for record in records), ""]
        for place, record in enumerate(records):
            self._tables[table].add(record | {"prev": tokens[place], "next": tokens[place + 2]})

    def _log(self, clip: StoredClip) -> tuple[Array, set[str]]:
        """The corner of the log's map, from which nuScenes measures, and the ids of its parked actors."""
        digest = clip.run["scene_digest"]
        if digest not in self._logs:
            scene, token = Scene.open(clip.scene_folder), _token(digest)
            origin, mask = _open_ground(scene)
            write_png(self.path(f"maps/{token}.png"), mask)
            log = {"token": token, "logfile": scene.name, "location": scene.name, "vehicle": "", "date_captured": ""}
            self._tables["log"].add(log)
            entry = {"token": _token(digest, "map"), "category": "semantic_prior", "filename": f"maps/{token}.png"}
            self._tables["map"].add(entry | {"log_tokens": [token]})
            self._logs[digest] = origin, {actor.id for actor in scene.actors.values() if actor.parked}
        return self._logs[digest]

    def _add_sensor(
        self,
        clip: StoredClip,
        channel: str,
        camera: Camera | None,
        frames: dict[int, Record],
        stamps: dict[int, int],
        origin: Array,
    ) -> None:
        run = clip.run["id"]
        if channel not in self._channels:
            self._channels.add(channel)
            sensor = {"token": _token(channel), "channel": channel, "modality": "camera" if camera else "lidar"}
            self._tables["sensor"].add(sensor)
        mount = camera.ego_from_camera if camera else clip.labels["lidar"]["ego_from_lidar"]
        calibration = {"token": _token(run, channel), "sensor_token": _token(channel), **_placed(mount)}
        self._tables["calibrated_sensor"].add(
            calibration | {"camera_intrinsic": camera.matrix.tolist() if camera else []}
        )
        records = []
        for index, frame in frames.items():
            token, stem = _token(run, channel, index), f"{channel}/{run}__{channel}__{stamps[index]}"
            common = {"token": token, "timestamp": stamps[index]}
            self._tables["ego_pose"].add(common | _placed(frame["world_from_ego"], origin))
            record = common | {"sample_token": _token(run, index), "ego_pose_token": token, "is_key_frame": True}
            record["calibrated_sensor_token"] = calibration["token"]
            if camera is None:
                scan, name = clip.scan(index), f"samples/{stem}.pcd.bin"
                rows = np.zeros((len(scan), 5), "<f4")
                rows[:, :3], rows[:, 3], rows[:, 4] = scan["xyz"], np.rint(255 * scan["intensity"]), scan["beam"]
                self.path(name).write_bytes(rows.tobytes())
                records.append(record | {"filename": name, "fileformat": "pcd", "width": 0, "height": 0})
                continue
            record |= {"filename": f"samples/{stem}.{clip.labels['images']}", "fileformat": clip.labels["images"]}
            record |= {"width": camera.width, "height": camera.height}
            if not _is_shown(clip, frame["images"][camera.name]):
                records.append(self._blank(record, camera, channel))
                continue
            self._counts["repeated"] += clip.why_dropped(frame["images"][camera.name]) == REPEATED
            for kind, path in clip.files(camera, index).items():
                self.link(path, f"{'samples' if kind == 'rgb' else kind}/{stem}{path.suffix}")
            records.append(record | {"blank": False})
            for number, region in enumerate(frame["images"][camera.name]["ignore"]):
                entry = {"token": _token(token, number), "sample_data_token": token, "bbox": region["box"]}
                self._tables["ignore_region"].add(entry | {"found_by": region["found_by"]})
        self._add_chain("sample_data", records)

    def _blank(self, record: Record, camera: Camera, channel: str) -> Record:
        """A black image, whose camera looks straight up from over the traffic, so that no box projects into it."""
        self._counts["blank"] += 1
        black = np.zeros((camera.height, camera.width, 3), np.uint8)
        self.path(record["filename"]).write_bytes(cv2.imencode(f".{record['fileformat']}", black)[1])
        token = _token(record["token"], "blank")
        calibration = {"token": token, "sensor_token": _token(channel), **_placed(pose(z=50))}
        self._tables["calibrated_sensor"].add(calibration | {"camera_intrinsic": camera.matrix.tolist()})
        return record | {"calibrated_sensor_token": token, "blank": True}

    def _add_tracks(self, clip: StoredClip, frames: dict[int, Record], origin: Array, parked: set[str]) -> None:
        run, tracks, kinds, categories = clip.run["id"], defaultdict(list), {}, {}
        for index, frame in frames.items():
            sightings = defaultdict(list)
            for image in frame["images"].values():
                for sighting in image["objects"] if _is_shown(clip, image) else ():
                    sightings[sighting["instance"]].append(sighting)
            world_from_ego = _as_read(_placed(frame["world_from_ego"], origin))
            world_from_lidar = world_from_ego @ _as_read(_placed(clip.labels["lidar"]["ego_from_lidar"]))
            points = transform_points(world_from_lidar, clip.scan(index)["xyz"].astype(float))
            points = points[np.argsort(points[:, 0])]
            for actor in frame["actors"]:
                name, (length, width, height) = actor["id"], actor["size"]
                kinds[name] = Kind(actor["kind"])
                own = finest_class(actor) if actor["class"] == actor["kind"] else actor["class"]
                categories[name] = CATEGORIES.get(own, own)
                world_from_centre = np.array(actor["world_from_actor"])
                world_from_centre[:3, 3] += world_from_centre[:3, 2] * height / 2
                placed = _placed(world_from_centre, origin)
                attribute = _attribute(
                    kinds[name], abs(actor["speed"]) > _MOVING, name in parked and actor["source"] == "recorded"
                )
                annotation = {
                    "token": _token(run, index, "actor", name),
                    "sample_token": _token(run, index),
                    "instance_token": _token(run, "actor", name),
                    "visibility_token": _visibility(sightings[actor["instance"]]),
                    "attribute_tokens": [_token(attribute)] if attribute else [],
                    **placed,
                    "size": [width, length, height],
                    "num_lidar_pts": _points_in_box(points, _as_read(placed), actor["size"]),
                    "num_radar_pts": 0,
                    **{key: actor[key] for key in ("instance", "source", "found")},
                }
                tracks[name].append(annotation)
        for name, track in tracks.items():
            self._add_chain("sample_annotation", track)
            instance = {"token": track[0]["instance_token"], "category_token": _token(categories[name])}
            ends = {"first_annotation_token": track[0]["token"], "last_annotation_token": track[-1]["token"]}
            self._tables["instance"].add(instance | ends | {"nbr_annotations": len(track), "actor": name})


def _is_shown(clip: StoredClip, image: Record) -> bool:
    return clip.why_dropped(image) in (None, REPEATED)


def _points_in_box(points: Array, world_from_centre: Array, size: list[float]) -> int:
    """As the devkit counts them: whatever they hit. The `points` are sorted by x."""
    half = np.array(size) / 2
    reach = np.linalg.norm(half)
    first, last = np.searchsorted(points[:, 0], world_from_centre[0, 3] + np.array([-reach, reach]))
    local = transform_points(invert(world_from_centre), points[first:last])
    return int((np.abs(local) <= half).all(axis=1).sum())


def _channels(cameras: Sequence[Camera]) -> list[str]:
    """Tools look for CAM_FRONT, so a first camera that faces forwards is given that name if none has it."""
    names = ["CAM_" + re.sub(r"\W", "_", camera.name.upper()).removeprefix("CAM_") for camera in cameras]
    if "CAM_FRONT" not in names and cameras[0].ego_from_camera[0, 2] > 0.95:
        names[0] = "CAM_FRONT"
    return [f"{name}_{place}" if name in names[:place] else name for place, name in enumerate(names)]


def _placed(transform: Array | list[list[float]], origin: Array | float = 0.0) -> Record:
    matrix = np.asarray(transform)
    turn = rotation_vector(matrix[:3, :3])
    angle = math.hypot(*turn)
    quaternion = np.array([math.cos(angle / 2), *(turn * (math.sin(angle / 2) / angle if angle else 0))])
    return {"translation": (matrix[:3, 3] - origin).round(6).tolist(), "rotation": quaternion.round(9).tolist()}


def _as_read(placed: Record) -> Array:
    """The pose with the tables' rounding, which decides whether a point on a box's face is inside."""
    matrix = pose(*placed["translation"])
    matrix[:3, :3] = Rotation.from_quat(np.roll(placed["rotation"], -1)).as_matrix()
    return matrix


def _attribute(kind: Kind, moving: bool, parked: bool) -> str | None:
    if kind.is_vehicle:
        return "vehicle.moving" if moving else "vehicle.parked" if parked else "vehicle.stopped"
    if kind is Kind.PEDESTRIAN:
        return "pedestrian.moving" if moving else "pedestrian.standing"
    return None if kind is Kind.OBSTACLE else "cycle.with_rider"


def _visibility(sightings: list[Record]) -> str:
    """The level of the share that shows, over all the cameras."""
    whole = sum(sighting["pixels"] / sighting["visibility"] for sighting in sightings)
    share = sum(sighting["pixels"] for sighting in sightings) / whole if whole else 0
    return str(1 + sum(share >= limit for limit in (0.4, 0.6, 0.8)))


def _open_ground(scene: Scene) -> tuple[Array, Array]:
    """The lower left corner of a map around the drive, and its mask of seen ground on which nothing stands."""
    path = scene.world_from_ego[:, :2, 3]
    low, high = np.floor(path.min(axis=0) - _MAP_MARGIN), np.ceil(path.max(axis=0) + _MAP_MARGIN)
    world_from_pixel = np.array([[_MAP_PIXEL, 0, low[0]], [0, -_MAP_PIXEL, high[1]], [0, 0, 1]])
    size = np.rint((high - low) / _MAP_PIXEL).astype(int).tolist()
    free = (scene.ground.flags == SEEN).astype(np.uint8) * 255
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return np.append(low, 0.0), cv2.warpAffine(free, scene.ground.grid_from_world @ world_from_pixel, size, flags=flags)
