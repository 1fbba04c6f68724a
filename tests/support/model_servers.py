"""Servers on loopback that speak NeuroNCAP's model API and AlpaSim's driver service."""

import base64
import contextlib
import io
import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from reindrive.driving.alpasim_messages import MESSAGES, METHODS, SERVICE
from support.stand_in_model import Received


@contextlib.contextmanager
def http_server(answer):
    """`answer(path, request)` gives a status and a body, or None to drop the connection."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            answered = answer(self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if answered:
                body = answered[1] if isinstance(answered[1], bytes) else json.dumps(answered[1]).encode()
                with contextlib.suppress(ConnectionError):
                    self.send_response(answered[0])
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def read_tensor(data):
    import torch

    return torch.load(io.BytesIO(data), weights_only=True).numpy()


def read_picture(data):
    return cv2.cvtColor(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)


def neuroncap_answers(model, read_image):
    def answer(path, request):
        if path == "/reset":
            model.reset()
            return 200, True
        try:
            images = {name: read_image(base64.b64decode(text)) for name, text in request["images"].items()}
        except Exception:
            return 500, b"Internal Server Error"
        calibration, bus = request["calibration"], request["canbus"]
        world_from_axle = np.array(request["ego2world"])
        assert len(bus) == 16 and np.allclose(bus[:3], world_from_axle[:3, 3]) and bus[9] == 9.8
        assert np.allclose(
            Rotation.from_quat(bus[3:7], scalar_first=True).as_matrix(), world_from_axle[:3, :3], atol=0.1
        )
        assert np.allclose(np.array(calibration["lidar2ego"])[:3, 1], [1, 0, 0])
        received = Received(
            time=request["timestamp"] / 1e6,
            images=images,
            image_from_axle={
                name: matrix @ np.linalg.inv(calibration["camera2ego"][name])[:3]
                for name, matrix in calibration["camera2image"].items()
            },
            world_from_axle=world_from_axle,
            speed=bus[13],
            acceleration=bus[7],
            yaw_rate=bus[12],
            turn=("right", "left", "straight")[request["command"]],
        )
        return 200, {"trajectory": model.plan(received, 0.5 * np.arange(1, 7)).tolist(), "aux_outputs": {}}

    return answer


@contextlib.contextmanager
def grpc_server(driver):
    """A method that the driver lacks answers with an empty message."""
    import grpc

    def handler(name, request, answer):
        def call(message, context):
            return answer(**(getattr(driver, name, lambda *_: None)(message, context) or {}))

        return grpc.unary_unary_rpc_method_handler(call, request.FromString, answer.SerializeToString)

    handlers = {name: handler(name, *(MESSAGES[each] for each in kinds)) for name, kinds in METHODS.items()}
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(SERVICE, handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"grpc://127.0.0.1:{port}"
    finally:
        server.stop(None).wait()


def matrix_of(pose):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_quat([pose.quat.x, pose.quat.y, pose.quat.z, pose.quat.w]).as_matrix()
    matrix[:3, 3] = pose.vec.x, pose.vec.y, pose.vec.z
    return matrix


def projection_of(camera):
    lens = camera.intrinsics.opencv_pinhole_param
    matrix = [[lens.focal_length_x, 0, lens.principal_point_x], [0, lens.focal_length_y, lens.principal_point_y]]
    return np.array([*matrix, [0, 0, 1]]) @ np.linalg.inv(matrix_of(camera.rig_to_camera))[:3]


class AlpasimDriver:
    """Like AlpaSim's own, it has no plan until it has seen a few frames."""

    def __init__(self, model):
        self.model, self.sessions = model, set()

    def get_version(self, request, context):
        return {"version_id": "stand-in"}

    def start_session(self, request, context):
        self.sessions.add(request.session_uuid)
        self.cameras = {each.logical_id: each for each in request.rollout_spec.vehicle.available_cameras}
        self.images, self.poses = {}, []
        self.model.reset()

    def close_session(self, request, context):
        self.sessions.remove(request.session_uuid)

    def submit_image_observation(self, request, context):
        image = request.camera_image
        self.images[image.logical_id] = image.frame_end_us, read_picture(image.image_bytes)

    def submit_egomotion_observation(self, request, context):
        self.poses += zip(request.trajectory.poses, request.dynamic_states, strict=True)

    def submit_route(self, request, context):
        self.route = request.route

    def drive(self, request, context):
        now, (newest, dynamics) = request.time_now_us, self.poses[-1]
        assert {newest.timestamp_us, self.route.timestamp_us, *(time for time, _ in self.images.values())} == {now}
        stamps = [each.timestamp_us for each, _ in self.poses]
        assert stamps[0] <= now - 1_500_000 and 0 < min(np.diff(stamps)) <= max(np.diff(stamps)) <= 100_001
        world_from_axle = matrix_of(newest.pose)
        route = np.array([(each.x, each.y) for each in self.route.waypoints])
        assert len(route) == 20 and math.isclose(np.hypot(*np.diff(route, axis=0).T).sum(), 80, abs_tol=0.5)
        received = Received(
            time=now / 1e6,
            images={name: image for name, (_, image) in self.images.items()},
            image_from_axle={name: projection_of(camera) for name, camera in self.cameras.items()},
            world_from_axle=world_from_axle,
            speed=dynamics.linear_velocity.x,
            acceleration=dynamics.linear_acceleration.x,
            yaw_rate=dynamics.angular_velocity.z,
            route=route,
        )
        times = 0.25 * np.arange(13)
        places = self.model.plan(received, times) @ world_from_axle[:2, :2].T + world_from_axle[:2, 3]
        poses = [
            {"timestamp_us": now + round(1e6 * time), "pose": {"vec": {"x": x, "y": y}}}
            for time, (x, y) in zip(times, places, strict=True)
        ]
        return {"trajectory": {"poses": poses if len(self.model.episodes[-1]) > 2 else []}}
