"""Write a log's frames as a vehicle's drivers would have published them."""

import math
from dataclasses import dataclass

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

from reindrive_scene.geometry import invert, pose, transform_points
from reindrive_scene.logs.image_files import decoded
from reindrive_scene.logs.trajectory import EgoTrajectory

EPOCH = 1_700_000_000
SWEEP = 0.1


@dataclass
class Entry:
    topic: str
    arrival: float
    message: object


class Recorder:
    """`entries` may be edited before they are written. `container` is mcap, db3 or bag."""

    def __init__(self, container):
        self.container, self.entries = container, []
        self.store = get_typestore(Stores.ROS1_NOETIC if container == "bag" else Stores.ROS2_HUMBLE)
        if container == "bag":
            self.store.register(
                get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
            )

    def make(self, name, *values, **fields):
        return self.store.types[name.replace("/", "/msg/")](*values, **fields)

    def header(self, time, frame):
        stamp = self.make("builtin_interfaces/Time", *divmod(round(time * 1e9) + EPOCH * 10**9, 10**9))
        return self.make("std_msgs/Header", *[0] * (self.container == "bag"), stamp, frame)

    def add(self, topic, time, message):
        self.entries.append(Entry(topic, time, message))

    def on(self, topic):
        return [entry.message for entry in self.entries if entry.topic == topic]

    def drop(self, *topics):
        self.entries = [entry for entry in self.entries if entry.topic not in topics]

    def transform(self, topic, time, parent, child, matrix):
        turn = self.make("geometry_msgs/Quaternion", *Rotation.from_matrix(matrix[:3, :3]).as_quat())
        both = self.make("geometry_msgs/Transform", self.make("geometry_msgs/Vector3", *matrix[:3, 3]), turn)
        stamped = self.make("geometry_msgs/TransformStamped", self.header(time, parent), child, both)
        self.add(topic, time, self.make("tf2_msgs/TFMessage", [stamped]))

    def odometry(self, topic, time, child, matrix):
        turn = self.make("geometry_msgs/Quaternion", *Rotation.from_matrix(matrix[:3, :3]).as_quat())
        place = self.make("geometry_msgs/Pose", self.make("geometry_msgs/Point", *matrix[:3, 3]), turn)
        still = self.make("geometry_msgs/Twist", *[self.make("geometry_msgs/Vector3", 0, 0, 0)] * 2)
        place = self.make("geometry_msgs/PoseWithCovariance", place, np.zeros(36))
        still = self.make("geometry_msgs/TwistWithCovariance", still, np.zeros(36))
        self.add(topic, time, self.make("nav_msgs/Odometry", self.header(time, "odom"), child, place, still))

    def cloud(self, topic, time, frame, /, **columns):
        rows = np.rec.fromarrays(list(columns.values()), names=list(columns))
        codes = {"u1": 2, "u4": 6, "f4": 7, "f8": 8}
        fields = [
            self.make("sensor_msgs/PointField", name, offset, codes[dtype.str[1:]], 1)
            for name, (dtype, offset) in rows.dtype.fields.items()
        ]
        layout = 1, len(rows), fields, False, rows.itemsize, rows.nbytes, np.frombuffer(rows.tobytes(), np.uint8), True
        self.add(topic, time + SWEEP + 0.02, self.make("sensor_msgs/PointCloud2", self.header(time, frame), *layout))

    def picture(self, camera, time, data):
        header, topic = self.header(time, camera.name), f"/{camera.name}"
        if self.container == "bag":
            rgb = decoded(data, "")[..., ::-1].ravel()
            layout = camera.height, camera.width, "rgb8", 0, 3 * camera.width, rgb
            self.add(f"{topic}/image_raw", time + 0.04, self.make("sensor_msgs/Image", header, *layout))
        else:
            image = self.make("sensor_msgs/CompressedImage", header, "", np.frombuffer(data, np.uint8))
            self.add(f"{topic}/image_raw/compressed", time + 0.04, image)
        projection = np.column_stack([camera.matrix, np.zeros(3)]).ravel()
        lens = "plumb_bob", np.array(camera.distortion), camera.matrix.ravel(), np.eye(3).ravel(), projection
        whole = self.make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        info = self.make("sensor_msgs/CameraInfo", header, camera.height, camera.width, *lens, 0, 0, whole)
        self.add(f"{topic}/camera_info", time + 0.04, info)

    def drive(self, cameras, frames):
        """Scans are skewed, with each point's time. Poses come at 47 Hz, as tf and as an IMU's odometry."""
        start = frames[0].time
        known = [(frame.time, frame.world_from_ego) for frame in frames] + [
            (image.time, image.world_from_camera @ invert(camera.ego_from_camera))
            for camera in cameras
            for frame in frames
            if (image := frame.images.get(camera.name)) and image.time is not None
        ]
        path = EgoTrajectory.through(
            np.array([time - start for time, _ in known]), np.array([each for _, each in known])
        )
        ego_from_lidar, ego_from_imu = pose(*frames[0].scans[0].origin, yaw=1.0), pose(0.5, -0.2, 0.3, yaw=-0.5)
        mounts = {"lidar": ego_from_lidar, "imu": ego_from_imu} | {each.name: each.ego_from_camera for each in cameras}
        for name, mount in mounts.items():
            self.transform("/tf_static", 0, "base_link", name, mount)
        for time in np.arange(-0.09, path.times[-1] + 0.1, 1 / 47):
            self.transform("/tf", time, "odom", "base_link", path.at(time))
            self.odometry("/odom", time, "imu", path.at(time) @ ego_from_imu)
        for frame in frames:
            time, points = frame.time - start, frame.scans[0].points
            steps = np.rint((0.5 - np.arctan2(points[:, 1], points[:, 0]) / math.tau) * 100).astype(int)
            skewed = np.empty_like(points)
            for step in np.unique(steps):
                lidar_from_ego = invert(path.at(time + SWEEP * (step / 100 - 0.5)) @ ego_from_lidar) @ path.at(time)
                skewed[steps == step] = transform_points(lidar_from_ego, points[steps == step])
            seconds = steps / 100 * SWEEP
            clock = {
                "mcap": {"t": np.uint32(seconds * 1e9)},
                "db3": {"timestamp": EPOCH + time - SWEEP / 2 + seconds},
                "bag": {"time": np.float32(seconds)},
            }[self.container]
            place = dict(zip("xyz", skewed.T, strict=True))
            self.cloud("/points", time - SWEEP / 2, "lidar", **place, intensity=np.full(len(points), 51, "u1"), **clock)
            for camera in cameras:
                if image := frame.images.get(camera.name):
                    self.picture(camera, time if image.time is None else image.time - start, image.data)
        return self

    def write(self, folder):
        """Gives the path that a user would name: the file of a ROS 1 bag or an MCAP, or the folder of a ROS 2 bag."""
        path = folder / ("drive.bag" if self.container == "bag" else "drive")
        if self.container == "bag":
            writer, serialize = rosbag1.Writer(path), self.store.serialize_ros1
        else:
            plugin = rosbag2.StoragePlugin.MCAP if self.container == "mcap" else rosbag2.StoragePlugin.SQLITE3
            writer, serialize = rosbag2.Writer(path, version=9, storage_plugin=plugin), self.store.serialize_cdr
        connections = {}
        with writer:
            for entry in sorted(self.entries, key=lambda entry: entry.arrival):
                kind = entry.message.__msgtype__
                if entry.topic not in connections:
                    connections[entry.topic] = writer.add_connection(entry.topic, kind, typestore=self.store)
                arrival = EPOCH * 10**9 + round(entry.arrival * 1e9)
                writer.write(connections[entry.topic], arrival, serialize(entry.message, kind))
        return next(path.glob("*.mcap"), path)
