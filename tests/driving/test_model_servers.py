"""NeuroNCAP's model API and AlpaSim's driver service, over real sockets."""

import contextlib
import json
import socket
import threading
import time

import numpy as np
import pytest
from numpy.polynomial.polynomial import polyval

from reindrive import InputError, Rig, RunSpec, Simulator
from reindrive.driving import drive, open_policy, replay, run_episode
from reindrive.driving.model_servers import centre_waypoints
from reindrive.driving.sensing import describe_sensors
from reindrive.driving.torch_bytes import tensor_bytes
from reindrive.jobs import plan_job, run_job
from reindrive.named_rigs import NAMED_RIGS
from reindrive_generator.reproject import Reproject
from reindrive_scenarios.staging import stage
from support.jobs import write_job
from support.model_servers import (
    AlpasimDriver,
    grpc_server,
    http_server,
    neuroncap_answers,
    read_picture,
    read_tensor,
)
from support.stand_in_model import StandInModel, check_received, violet_cars

SIX = list(NAMED_RIGS["nuscenes"]["cameras"])
UNSEEN = SIX[1:]
BRIEFLY = {"scenario": {"end": 0.5}, "size": "32x18", "fps": 1, "warm_up": 0}
ONWARD = [[5.0 * step, 0.0] for step in range(1, 7)]


@pytest.fixture(scope="module")
def lane_change(scene):
    """Between two violet cars, then over to the left, where a third stands."""
    ego = {"speed": 5, "move": {"left": 3, "start": 1.5, "duration": 3}}
    return violet_cars((4, 3.4), (4, -3.2), (38, 3), ego=ego, scene=scene, end=7)


class Unfilled(Reproject):
    """What was never seen stays black, so that all violet is a car's."""

    def step(self, conditions):
        return conditions.reprojected


def drive_stand_in(scene, folder, scenario, server, **options):
    staging = stage(scene, RunSpec(scenario=scenario))
    model = StandInModel(staging.route)
    with server(model) as address:
        options |= {"size": "160x90", "allow_unseen": UNSEEN, "video": False, "generator": Unfilled()}
        (episode,) = drive(scene, folder, scenario=scenario, policy=address, **options)["episodes"]
    assert (episode["status"], episode["final_speed"]) == ("passed", 0), episode["reason"]
    assert episode["twin"]["met_target"] and 1 < episode["final_gap"] < 8
    return model, staging, episode


def test_a_neuroncap_model_steers_and_brakes_by_what_it_is_sent(scene, lane_change, tmp_path):
    def server(model):
        return http_server(neuroncap_answers(model, read_picture))  # As VAD's does, it fails on a tensor.

    model, staging, episode = drive_stand_in(scene, tmp_path, lane_change, server)
    check_received(model, staging, tmp_path, episode, rear_axle=1.3, fps=2)
    assert episode["warm_up"] == 1 and len(model.episodes) == 2
    assert {"left", "straight"} <= {each.turn for each in model.episodes[0]}


def test_an_alpasim_driver_steers_and_brakes_by_what_it_is_sent(scene, lane_change, tmp_path):
    drivers = []

    def server(model):
        drivers.append(AlpasimDriver(model))
        return grpc_server(drivers[0])

    model, staging, episode = drive_stand_in(scene, tmp_path, lane_change, server, rig="nuscenes", fps=2)
    check_received(model, staging, tmp_path, episode, rear_axle=episode["vehicle"]["wheelbase"] / 2, fps=2)
    assert (episode["policy"], episode["warm_up"], drivers[0].sessions) == ("stand-in", 2, set())


@pytest.mark.parametrize("shape", [(1, 1, 3), (90, 160, 3), (600, 400, 3)])
def test_pytorch_reads_our_tensors(shape):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)[::2, ::-1]
    assert np.array_equal(read_tensor(tensor_bytes(image)), image)


def test_the_rear_axles_path_becomes_the_centres():
    angles = np.arange(1, 30) / 40
    circle = 20 * np.column_stack([np.sin(angles), 1 - np.cos(angles)])
    centres = circle + 1.4 * np.column_stack([np.cos(angles) - 1, np.sin(angles)])
    assert centre_waypoints(circle, 1.4) == pytest.approx(centres, abs=0.03)
    jitter = np.random.default_rng(0).normal(0, 0.01, (6, 2))
    assert np.abs(centre_waypoints(jitter, 1.4)).max() < 0.1


@pytest.fixture(scope="module")
def outcome_of(scene, tmp_path_factory):
    """The status and the reason of one short episode."""
    simulator = Simulator(scene)

    def outcome(address, cameras, **options):
        spec = RunSpec(cameras=cameras, allow_unseen=cameras, **BRIEFLY)
        policy = open_policy(address, options)
        try:
            episode = run_episode(tmp_path_factory.mktemp("episode"), simulator, spec, policy, video=False)
        except InputError as error:
            return "error", str(error)
        finally:
            policy.close()
        return episode["status"], episode["reason"]

    return outcome


@pytest.mark.parametrize(
    "answer, status, cause",
    [
        ((200, b"<html>"), "failed", "no trajectory of finite x and y: '<html>'"),
        ((200, {"trajectory": []}), "failed", "no trajectory"),
        ((200, b'{"trajectory": [[NaN, 0]]}'), "failed", "no trajectory"),
        ((200, {"trajectory": [[None, 0]]}), "failed", "no trajectory"),
        ((500, b"CUDA out of memory"), "failed", "500: 'CUDA out of memory'"),
        ("hang", "failed", "it hung: /infer took over 0.3 s"),
        (None, "error", "cannot be reached"),
        ((502, b""), "error", "cannot be reached"),
        ((404, b"Not Found"), "error", "does not speak NeuroNCAP's model API"),
    ],
)
def test_whose_fault_it_is_over_http(outcome_of, answer, status, cause):
    over = threading.Event()

    def answering(path, request):
        if path == "/reset":
            return 200, True
        return over.wait(60) and None if answer == "hang" else answer

    with http_server(answering) as address:
        outcome = outcome_of(address, SIX, patience=0.3 if answer == "hang" else 60)
        over.set()
    assert outcome[0] == status and cause in outcome[1]


def plan(*poses):
    def answer(request, context):
        fields = [{"timestamp_us": request.time_now_us + later, "pose": {"vec": {"x": x}}} for later, x in poses]
        return {"trajectory": {"poses": fields}}

    return answer


def aborting(code):
    def answer(request, context):
        import grpc

        context.abort(grpc.StatusCode[code], "so it goes")

    return answer


@pytest.mark.parametrize(
    "method, answer, status, cause",
    [
        ("drive", plan(), "failed", "no trajectory"),
        ("drive", plan((500_000, np.nan)), "failed", "not finite"),
        ("drive", plan((-500_000, 0), (0, 1)), "failed", "reach past the present"),
        ("drive", lambda *_: {"terminate_session": True}, "failed", "ended the session"),
        ("drive", aborting("UNKNOWN"), "failed", "UNKNOWN: 'so it goes'"),
        ("drive", lambda *_: time.sleep(2), "failed", "it hung: drive took over 1 s"),
        ("drive", aborting("UNAVAILABLE"), "error", "cannot be reached"),
        ("start_session", aborting("UNKNOWN"), "error", "with --cameras or --rig"),
    ],
)
def test_whose_fault_it_is_over_grpc(outcome_of, method, answer, status, cause):
    with grpc_server(type("Driver", (), {method: staticmethod(answer)})) as address:
        outcome = outcome_of(address, ["camera_front_tele_30fov"], patience=1 if "hung" in cause else 60)
    assert outcome[0] == status and cause in outcome[1]


@pytest.mark.parametrize("model, profile", [("equidistant", lambda angles: angles), ("pinhole", np.tan)])
def test_alpasims_own_cameras_are_described_as_its_drivers_need(scene, model, profile):
    class Driver:
        def start_session(self, request, context):
            (self.camera,) = request.rollout_spec.vehicle.available_cameras

    wide = {"mount": {"z": 1.5}, "model": model, "fov_deg": 120}
    sensors = Rig(cameras={"camera_front_wide_120fov": wide}, size="960x540").on(scene)
    with grpc_server(driver := Driver()) as address, contextlib.closing(open_policy(address)) as policy:
        policy.reset({"dt": 0.1, "seed": 0, "ego": {"wheelbase": 3}, **describe_sensors(sensors)})
    lens = driver.camera.intrinsics.ftheta_param
    angles = np.linspace(0, lens.max_angle, 50)
    radii = 480 * profile(angles) / profile(np.radians(60))
    assert radii[-1] == pytest.approx(np.hypot(480, 270), abs=1)
    assert polyval(angles, lens.angle_to_pixeldist_poly) == pytest.approx(radii, abs=0.05)
    assert polyval(radii, lens.pixeldist_to_angle_poly) == pytest.approx(angles, abs=1e-4)


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_a_server_that_is_not_there_is_an_error(scene, tmp_path, scheme):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"{scheme}://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(InputError, match="cannot be reached"):
            drive(scene, tmp_path / "out", policy=address, policy_options={"timeout": "0.1"}, **BRIEFLY)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "policy, cause",
    [
        ("http://127.0.0.1", "http://HOST:PORT"),
        ("grpc://me:hunter2@127.0.0.1:1", "no password"),
        ({"policy": "http://127.0.0.1:1", "options": {"images": "jpeg"}}, "tensor"),
        ({"policy": "grpc://127.0.0.1:1", "options": {"patience": "nan"}}, "patience must be"),
        ({"policy": "grpc://127.0.0.1:1", "options": {"timeot": 1}}, "Did you mean 'timeout'"),
    ],
)
def test_mistakes_show_before_anything_connects(scene, tmp_path, policy, cause):
    with pytest.raises(InputError, match=cause) as raised:
        plan_job(write_job(tmp_path, scene, formats=[], policies=[policy]))
    assert "hunter2" not in str(raised.value)


def test_neuroncaps_models_are_not_blamed_for_a_rig_that_lacks_their_cameras(scene, tmp_path):
    with http_server(lambda *_: (500, b"")) as address, pytest.raises(InputError, match="Give --rig nuscenes"):
        drive(scene, tmp_path, policy=address, rig=Rig(cameras=["main"]), **BRIEFLY)


def test_a_job_sends_a_neuroncap_server_one_episode_at_a_time(scene, tmp_path):
    calls = []

    def answer(path, request):
        calls.append(request.get("timestamp"))
        time.sleep(0.05)
        return 200, {"trajectory": ONWARD}

    with http_server(answer) as address:
        keys = {"scenarios": ["replay"], "rig": {"size": "32x18"}, "allow_unseen": UNSEEN, "fps": 1, "video": False}
        job = write_job(tmp_path, scene, formats=[], policies=[address], seeds=[0, 1], **keys)
        assert run_job(job, tmp_path / "out", workers=2).errors == []
    episodes = json.loads((tmp_path / "out/results.json").read_text())["episodes"]
    assert [(each["status"], each["warm_up"]) for each in episodes] == [("passed", 1)] * 2
    assert calls == [None, *(10_000_000 + 1_000_000 * step for step in range(episodes[0]["steps"]))] * 2
    assert replay(tmp_path / "out" / episodes[0]["folder"]).difference is None
