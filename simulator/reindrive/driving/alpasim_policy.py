"""A policy behind AlpaSim's driver service. Its *rig* frame is the ego's, moved back to the rear axle."""

import contextlib
import math
import uuid
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from numpy.polynomial import Polynomial
from scipy.spatial.transform import Rotation

from reindrive.driving.alpasim_messages import ANGLE_TO_PIXELS, GLOBAL_SHUTTER, MESSAGES, METHODS, SERVICE
from reindrive.driving.model_servers import MAX_ANSWER, ModelServer, centre_waypoints, microseconds
from reindrive.driving.navigation import HISTORY_TIMES
from reindrive.driving.policy import OpenPolicy
from reindrive.driving.records import Action, Observation, Setup
from reindrive.driving.sensing import read_sensors
from reindrive_bridge.policy import PolicyFailure
from reindrive_scenarios.road.curve import Curve, stacked
from reindrive_scenarios.road.track import interpolated
from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, Pose, invert, pose, transform_points
from reindrive_scene.optics import ImperfectCamera
from reindrive_scene.support.errors import InputError, require_extra
from reindrive_scene.support.threads import threaded

_ROUTE_STATIONS = np.linspace(0.0, 80.0, 20)
_PLAN_INTERVAL, _PLAN_SECONDS = 0.1, 10.0
_JPEG_QUALITY = 95
_FTHETA_POWERS = list(range(1, 13))
_QUICK = ("get_version", "close_session")
_Fields = dict[str, Any]

_SETTING_UP = "Give it the cameras of its `use_cameras` and no others, with --cameras or --rig"
_REMEDIES = {"start_session": _SETTING_UP, "submit_image_observation": _SETTING_UP, "get_version": "Is it a driver?"}
"""A driver that refuses one of these calls has been set up for something else, and has not yet driven badly."""


def check_alpasim_policy(address: str, options: Mapping[str, Any]) -> ModelServer:
    require_extra("alpasim", "grpc")
    return ModelServer.at(address, options)


def open_alpasim_policy(address: str, options: Mapping[str, Any]) -> OpenPolicy:
    server = check_alpasim_policy(address, options)
    server.connect().close()
    policy = _AlpasimPolicy(server)
    try:
        return OpenPolicy(policy.call("get_version").version_id or address, policy, options)
    except (InputError, PolicyFailure) as error:
        policy.close()
        raise (error if isinstance(error, InputError) else server.unreachable(error)) from None


class _AlpasimPolicy:
    needs = ()

    def __init__(self, server: ModelServer) -> None:
        self._server = server
        self._channel = _channel_to(server)
        self._session: str | None = None
        self._dt = self._rear_axle = 0.0
        self._told_until = -1
        """The timestamp of the newest pose that the driver has."""

    def reset(self, setup: Setup) -> None:
        self.close()
        self._server.connect().close()
        self._channel = _channel_to(self._server)  # One that has failed would wait for minutes before it tried again.
        self._dt, self._rear_axle, self._told_until = setup["dt"], setup["ego"]["wheelbase"] / 2, -1
        cameras = [_camera_fields(camera, self._rear_axle) for camera in read_sensors(setup).cameras]
        self._session = str(uuid.uuid4())
        self.call("start_session", random_seed=setup["seed"], rollout_spec={"vehicle": {"available_cameras": cameras}})

    def act(self, observation: Observation) -> Action:
        now = microseconds(observation)
        list(threaded(lambda item: self._submit_image(*item, now), observation["rgb"].items()))
        self._submit_motion(observation)
        route = Curve.through(observation["route"] + np.array([self._rear_axle, 0]))
        waypoints = route.at(_ROUTE_STATIONS - self._rear_axle)[:, :2]  # From abreast of the rig.
        self.call("submit_route", route={"timestamp_us": now, "waypoints": [_vector(*each) for each in waypoints]})
        plan = self.call("drive", time_now_us=now, time_query_us=microseconds(observation, self._dt))
        if plan.terminate_session:
            raise PolicyFailure("it ended the session before the episode was over")
        if observation["warming_up"] and not plan.trajectory.poses:
            return {"acceleration": 0.0, "steering": 0.0}
        return self._action(plan.trajectory.poses, now, observation["world_from_ego"] @ pose(-self._rear_axle))

    def for_twin(self) -> "_AlpasimPolicy":
        return self

    def close(self) -> None:
        if self._session:
            with contextlib.suppress(InputError, PolicyFailure):
                self.call("close_session")
        self._session = None
        self._channel.close()

    def call(self, method: str, **fields: Any) -> Any:
        import grpc

        request, answer = (MESSAGES[name] for name in METHODS[method])
        stub = self._channel.unary_unary(f"/{SERVICE}/{method}", request.SerializeToString, answer.FromString)
        server = self._server
        if self._session:
            fields["session_uuid"] = self._session
        try:
            return stub(request(**fields), timeout=server.timeout if method in _QUICK else server.patience)
        except grpc.RpcError as error:
            code, said = error.code(), f"answered {method} with {error.code().name}: {str(error.details())[:300]!r}"
            if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                raise server.unreachable(f"{method} ended in {str(error.details())[:300]!r}") from None
            if code is grpc.StatusCode.DEADLINE_EXCEEDED:
                raise server.hung(method) from None
            if code is grpc.StatusCode.FAILED_PRECONDITION:
                remedy = "It may need another --warm-up or --fps"
            elif method in _REMEDIES:
                remedy = _REMEDIES[method]
            else:
                raise PolicyFailure(f"its server {said}") from None
            raise InputError(f"the server at {server.address} {said}. {remedy}") from None

    def _submit_image(self, name: str, rgb: Array, now: int) -> None:
        _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
        image = {"logical_id": name, "frame_start_us": now, "frame_end_us": now, "image_bytes": jpeg.tobytes()}
        self.call("submit_image_observation", camera_image=image)

    def _submit_motion(self, observation: Observation) -> None:
        """All of the history that the driver has not been told."""
        history = observation["history"]
        yaw_rates, accelerations = np.gradient(history[:, 2:], HISTORY_TIMES, axis=0).T
        yaw_rates[-1], accelerations[-1] = observation["yaw_rate"], observation["acceleration"]
        poses, states = [], []
        for earlier, (x, y, yaw, speed), yaw_rate, acceleration, yaw_acceleration in zip(
            HISTORY_TIMES, history, yaw_rates, accelerations, np.gradient(yaw_rates, HISTORY_TIMES), strict=True
        ):
            timestamp = microseconds(observation, earlier)
            if timestamp > self._told_until + 1:  # Rounding may put the same instant a microsecond later.
                world_from_rig = observation["world_from_ego"] @ pose(x, y, yaw=yaw) @ pose(-self._rear_axle)
                poses.append({"timestamp_us": timestamp, "pose": _pose_fields(world_from_rig)})
                states.append(
                    {
                        "linear_velocity": _vector(speed),
                        "linear_acceleration": _vector(acceleration, speed * yaw_rate),
                        "angular_velocity": _vector(z=yaw_rate),
                        "angular_acceleration": _vector(z=yaw_acceleration),
                    }
                )
        self._told_until = microseconds(observation)
        self.call("submit_egomotion_observation", trajectory={"poses": poses}, dynamic_states=states)

    def _action(self, poses: Any, now: int, world_from_rig: Pose) -> Action:
        if not poses:
            raise PolicyFailure("it returned no trajectory. If it waits for more frames, give a longer --warm-up")
        times = np.array([(each.timestamp_us - now) / 1e6 for each in poses])
        places = np.array([(each.pose.vec.x, each.pose.vec.y) for each in poses])
        if (np.diff(times) <= 0).any() or times[-1] < 0.01:
            raise PolicyFailure("its trajectory's timestamps must increase, and reach past the present")
        if not np.isfinite(places).all():
            raise PolicyFailure("its trajectory holds a number that is not finite")
        # Seen from above, since drivers plan on a level plane whatever the street's slope.
        level = pose(*world_from_rig[:2, 3], yaw=math.atan2(world_from_rig[1, 0], world_from_rig[0, 0]))
        ahead = transform_points(invert(level), np.pad(places[times > 0], ((0, 0), (0, 1))))[:, :2]
        points = np.vstack([[0.0, 0.0], centre_waypoints(ahead, self._rear_axle)])
        dt = min(_PLAN_INTERVAL, times[-1])
        wanted = np.arange(dt, min(times[-1], _PLAN_SECONDS) + 1e-6, dt)
        return {"trajectory": interpolated(wanted, np.append(0.0, times[times > 0]), points), "dt": dt}


def _channel_to(server: ModelServer) -> Any:
    import grpc

    host = f"[{server.host}]" if ":" in server.host else server.host
    options = {"enable_http_proxy": 0, "use_local_subchannel_pool": 1, "max_receive_message_length": MAX_ANSWER}
    return grpc.insecure_channel(f"{host}:{server.port}", [(f"grpc.{key}", value) for key, value in options.items()])


def _camera_fields(camera: Camera, rear_axle: float) -> _Fields:
    lens: _Fields = {"resolution_w": camera.width, "resolution_h": camera.height, "shutter_type": GLOBAL_SHUTTER}
    centre = {"principal_point_x": camera.cx, "principal_point_y": camera.cy}
    k1, k2, p1, p2, k3 = camera.distortion
    # Drivers rectify AlpaSim's own cameras, and refuse to unless the lens is given as an f-theta polynomial.
    is_alpasims = camera.name.startswith("camera_") and camera.name.endswith("fov") and not any(camera.distortion)
    if is_alpasims or (isinstance(camera, ImperfectCamera) and camera.is_fisheye):
        lens["ftheta_param"] = centre | _as_ftheta(camera)
    else:
        lens["opencv_pinhole_param"] = centre | {
            "focal_length_x": camera.fx,
            "focal_length_y": camera.fy,
            "radial_coeffs": [k1, k2, k3, 0.0, 0.0, 0.0],
            "tangential_coeffs": [p1, p2],
            "thin_prism_coeffs": [0.0] * 4,
        }
    return {
        "logical_id": camera.name,
        "intrinsics": lens | {"logical_id": camera.name},
        "rig_to_camera": _pose_fields(pose(rear_axle) @ camera.ego_from_camera),  # The camera's pose, despite the name.
    }


def _as_ftheta(camera: Camera) -> _Fields:
    """Polynomials between a ray's angle to the axis and its pixel's distance from the centre, for any round lens."""
    right, down, ahead = camera.directions
    across = np.hypot(right, down)
    angles = np.linspace(0, float(np.arctan2(across, ahead)[across > 0].max(initial=0.01)) - 1e-6, 200)
    radii = camera.project(stacked(0, np.sin(angles), np.cos(angles)))[:, 1] - camera.cy

    def coefficients(given: Array, wanted: Array) -> list[float]:
        fitted = Polynomial.fit(given, wanted, _FTHETA_POWERS, domain=[-given[-1], given[-1]])
        return np.asarray(fitted.convert().coef, float).tolist()

    return {
        "reference_poly": ANGLE_TO_PIXELS,
        "angle_to_pixeldist_poly": coefficients(angles, radii),
        "pixeldist_to_angle_poly": coefficients(radii, angles),
        "max_angle": angles[-1],
        "linear_cde": {"linear_c": camera.fx / camera.fy},
    }


def _pose_fields(transform: Pose) -> _Fields:
    quaternion = Rotation.from_matrix(transform[:3, :3]).as_quat(canonical=True)
    return {"vec": _vector(*transform[:3, 3]), "quat": dict(zip("xyzw", quaternion.tolist(), strict=True))}


def _vector(x: float = 0.0, y: float = 0.0, z: float = 0.0) -> _Fields:
    return {"x": float(x), "y": float(y), "z": float(z)}
