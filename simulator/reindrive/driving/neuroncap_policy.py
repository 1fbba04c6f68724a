"""A policy behind NeuroNCAP's model API, as its UniAD and VAD servers implement it."""

import contextlib
import hashlib
import http.client
import json
import math
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pybase64

from reindrive.driving.actions import read_action
from reindrive.driving.model_servers import MAX_ANSWER, ModelServer, centre_waypoints, microseconds
from reindrive.driving.policy import OpenPolicy
from reindrive.driving.records import Action, Observation, Setup, is_fisheye
from reindrive.driving.torch_bytes import tensor_bytes
from reindrive.named_rigs import NAMED_RIGS, NUSCENES_REAR_AXLE
from reindrive.outputs.images import encode_png
from reindrive_bridge.policy import PolicyFailure
from reindrive_scene.geometry import Array, angles_of, pose
from reindrive_scene.support.checksums import cache_folder
from reindrive_scene.support.errors import InputError, suggestion
from reindrive_scene.support.locks import locked
from reindrive_scene.support.threads import threaded

CAMERAS = tuple(NAMED_RIGS["nuscenes"]["cameras"])
WAYPOINT_INTERVAL = 0.5
_ENCODERS: dict[str, Callable[[Array], bytes]] = {"tensor": tensor_bytes, "png": encode_png}
"""UniAD's server reads the first and VAD's the second, and nothing in the API says which."""
_AXLE_FROM_EGO, _EGO_FROM_AXLE = pose(NUSCENES_REAR_AXLE), pose(-NUSCENES_REAR_AXLE)
_AXLE_FROM_LIDAR = pose(0.94, 0.0, 1.84, yaw=-math.pi / 2)
"""The models work in the axes of nuScenes' LiDAR, whose y points forward."""
_GRAVITY = 9.8
_NOT_THE_POLICY = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)


class _ServerRaised(PolicyFailure):
    pass


def check_neuroncap_policy(address: str, options: Mapping[str, Any]) -> ModelServer:
    if str(options.get("images", "png")).lower() not in _ENCODERS:
        raise InputError(f"unknown images {options['images']!r}. {suggestion(str(options['images']), _ENCODERS)}")
    return ModelServer.at(address, options, other_options=("images",))


def open_neuroncap_policy(address: str, options: Mapping[str, Any]) -> OpenPolicy:
    formats = [str(options["images"]).lower()] if "images" in options else list(_ENCODERS)
    policy = _NeuroNcapPolicy(check_neuroncap_policy(address, options), formats)
    # Not /alive, which a server that is busy with someone else's episode would be slow to answer.
    policy.server.connect().close()
    return OpenPolicy(address, policy, options, while_driving=policy.alone)


class _NeuroNcapPolicy:
    needs = ()

    def __init__(self, server: ModelServer, formats: list[str]) -> None:
        self.server = server
        self._formats = formats
        self._calibration: dict[str, Any] = {}

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """The API has no sessions, so two episodes at once would mix in the model's memory."""
        with self.server.connect() as connection:
            peer = repr(connection.getpeername()[:2])
        folder = cache_folder("model servers")
        folder.mkdir(parents=True, exist_ok=True)
        while True:
            with locked(folder / hashlib.sha256(peer.encode()).hexdigest()[:16]) as is_free:
                if is_free:
                    yield
                    return
            time.sleep(0.05)

    def reset(self, setup: Setup) -> None:
        cameras = setup["cameras"]
        if missing := [name for name in CAMERAS if name not in cameras]:
            raise InputError(f"NeuroNCAP's models need the cameras {', '.join(missing)}. Give --rig nuscenes")
        if len({(cameras[name]["width"], cameras[name]["height"]) for name in CAMERAS}) > 1:
            raise InputError("NeuroNCAP's models need images of one size. Give --size")
        if bent := [name for name in CAMERAS if any(cameras[name]["distortion"]) or is_fisheye(cameras[name])]:
            raise InputError(f"NeuroNCAP's models know no lens distortion, which {bent[0]} has. Give --rig nuscenes")
        self._calibration = {
            "camera2image": {name: cameras[name]["matrix"] for name in CAMERAS},
            "camera2ego": {name: (_AXLE_FROM_EGO @ cameras[name]["ego_from_camera"]).tolist() for name in CAMERAS},
            "lidar2ego": _AXLE_FROM_LIDAR.tolist(),
        }
        self._post("/reset", [b"{}"])

    def act(self, observation: Observation) -> Action:
        answer = self._infer(observation)
        try:
            points = read_action({"trajectory": json.loads(answer)["trajectory"]})["trajectory"]
        except (InputError, ValueError, TypeError, KeyError, OverflowError, RecursionError):
            raise PolicyFailure(f"its answer has no trajectory of finite x and y: {_quoted(answer)}") from None
        return {"trajectory": centre_waypoints(np.array(points), NUSCENES_REAR_AXLE), "dt": WAYPOINT_INTERVAL}

    def for_twin(self) -> "_NeuroNcapPolicy":
        return self

    def close(self) -> None:
        pass

    def _infer(self, observation: Observation) -> bytes:
        """A server decodes the images before its model sees them, so trying the wrong format changes nothing in it."""
        failures = []
        for name in self._formats:
            try:
                answer = self._post("/infer", self._request(observation, _ENCODERS[name]))
            except _ServerRaised as failure:
                failures.append(failure)
            else:
                self._formats = [name]
                return answer
        raise failures[0]

    def _request(self, observation: Observation, encode: Callable[[Array], bytes]) -> list[bytes]:
        """In parts. Passing megabytes of base64 through the JSON encoder would take longer than all the rest."""
        world_from_axle = observation["world_from_ego"] @ _EGO_FROM_AXLE
        fields = {
            "ego2world": world_from_axle.tolist(),
            "canbus": _can_bus(observation, world_from_axle),
            "timestamp": microseconds(observation),
            "command": int(observation["command"]),
            "calibration": self._calibration,
            "images": dict.fromkeys(CAMERAS, "IMAGE"),
        }
        first, *between = json.dumps(fields).encode().split(b"IMAGE")
        images = threaded(lambda name: pybase64.b64encode(encode(observation["rgb"][name])), CAMERAS)
        return [first, *(part for pair in zip(images, between, strict=True) for part in pair)]

    def _post(self, path: str, parts: Sequence[bytes]) -> bytes:
        server = self.server
        try:
            status, answer = _exchange(server, urlsplit(server.address).path.rstrip("/") + path, parts)
        except TimeoutError:
            raise server.hung(path) from None
        except (OSError, http.client.HTTPException) as error:
            raise server.unreachable(f"{path} ended in {type(error).__name__}: {str(error)[:100]!r}") from None
        if status == HTTPStatus.OK:
            return answer
        said = f"answered {path} with {status}: {_quoted(answer)}"
        if status in _NOT_THE_POLICY:
            raise server.unreachable(f"something in between {said}")
        if status < HTTPStatus.INTERNAL_SERVER_ERROR:
            raise InputError(f"the server at {server.address} does not speak NeuroNCAP's model API. It {said}")
        raise _ServerRaised(f"its server {said}. The server's log has the cause")


def _exchange(server: ModelServer, path: str, parts: Sequence[bytes]) -> tuple[int, bytes]:
    """One connection for each request, since a server closes those that wait for a slow frame."""
    with contextlib.closing(http.client.HTTPConnection(server.host, server.port)) as connection:
        link = connection.sock = server.connect()
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.settimeout(server.patience)
        deadline = time.monotonic() + server.patience
        headers = {"Content-Type": "application/json", "Content-Length": str(sum(map(len, parts)))}
        # A server may refuse a request without reading it. Its answer then says why.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.request("POST", path, parts, headers)
        with connection.getresponse() as response:
            answer = bytearray()
            while part := response.read1(1 << 20):
                answer += part
                if time.monotonic() > deadline:
                    raise TimeoutError
                if len(answer) > MAX_ANSWER:
                    raise PolicyFailure(f"its answer to {path} is over {MAX_ANSWER >> 20} MiB")
            if response.length:
                raise http.client.IncompleteRead(b"", response.length)
            return response.status, bytes(answer)


def _can_bus(observation: Observation, world_from_axle: Array) -> list[float]:
    """nuScenes' pose message: position, orientation, acceleration, rotation rate and velocity."""
    yaw = angles_of(world_from_axle)[0]
    speed, yaw_rate = float(observation["speed"]), float(observation["yaw_rate"])
    return [
        *world_from_axle[:3, 3].tolist(),
        *(math.cos(yaw / 2), 0.0, 0.0, math.sin(yaw / 2)),
        *(float(observation["acceleration"]), speed * yaw_rate, _GRAVITY),
        *(0.0, 0.0, yaw_rate),
        *(speed, 0.0, 0.0),
    ]


def _quoted(answer: bytes) -> str:
    return repr(answer[:200].decode(errors="replace"))
