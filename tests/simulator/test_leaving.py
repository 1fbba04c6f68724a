"""`drive` and `serve` give the same answer on the same rigs and paths."""

import math
import resource

import pytest

from reindrive import DrivingEnv, InputError, Rig, drive, render, replay
from reindrive.machine import memory_bytes
from reindrive.rig import choose_sensors
from reindrive_bridge.client import Actor, Client
from reindrive_bridge.errors import Refused
from reindrive_generator.remote import camera_fields
from support.bridge import serving

SLOWLY = {"ego": {"speed": 3}, "end": 8}


def rig_facing(*yaws):
    cameras = {f"at {yaw}": {"mount": {"x": 1, "z": 1.7, "yaw_deg": yaw}, "fov_deg": 70} for yaw in yaws}
    return Rig(cameras=cameras, size="48x32")


@pytest.fixture(scope="module")
def client(scene):
    with serving([scene]) as address, Client(address) as client:
        yield client


def open_served(client, scene, rig):
    client.open_sensors([{"type": "camera", **camera_fields(each)} for each in choose_sensors(scene, rig=rig).cameras])


def served_outside(client, state):
    keys = ("id", "kind", "world_from_actor", "size", "speed", "travelled")
    actors = [Actor(**{key: getattr(actor, key) for key in keys}) for actor in state.actors]
    return client.render(state.time, state.world_from_ego, actors)["outside"]


def test_the_same_rigs_are_refused_for_the_same_reason(scene, client):
    refused = []
    for yaw in range(0, 181, 20):
        driven = served = None
        try:
            DrivingEnv(scene, SLOWLY, rig=rig_facing(0, yaw)).reset(seed=0)
        except InputError as error:
            driven = error.reason.partition(". ")[0]
        try:
            open_served(client, scene, rig_facing(0, yaw))
            assert served_outside(client, scene.state_at(0)) is None
        except Refused as error:
            served = str(error).partition(". ")[0]
        assert driven == served, yaw
        refused.append(driven is not None)
    assert True in refused and False in refused


def test_a_camera_that_the_log_lacks_drives_only_if_it_is_allowed_by_name(scene, tmp_path):
    options = {"scenario": {"end": 1}, "policy": "cruise", "rig": rig_facing(0, 180, -170), "fps": 2, "video": False}
    with pytest.raises(InputError, match=r"'at -170' faces what was never seen.* --allow-unseen at 180,at -170$"):
        drive(scene, tmp_path / "one", allow_unseen="at 180", **options)
    with pytest.raises(InputError, match="there is no camera 'at 18'"):
        drive(scene, tmp_path / "misspelt", allow_unseen="at 18", **options)
    (episode,) = drive(scene, tmp_path / "both", allow_unseen=["at 180", "at -170"], **options)["episodes"]
    assert episode["status"] == "passed"
    assert list(episode["allowed_unseen"]) == ["at 180", "at -170"] and max(episode["allowed_unseen"].values()) < 0.25
    assert "The camera 'at 180' was allowed" in episode["notes"][0]
    assert "was allowed to face what was never seen" in (tmp_path / "both" / "report.html").read_text()
    assert replay(tmp_path / "both" / episode["folder"]).difference is None


@pytest.mark.parametrize("yaws", [(0,), (-25, 25)])
def test_the_same_paths_end_at_the_same_step(scene, client, yaws):
    endings = set()
    for steer in (1, 0.2, 0, -0.15, -1):
        env = DrivingEnv(
            scene,
            {"ego": {"speed": 6}, "actors": {name: {"remove": True} for name in scene.actors}},
            rig=rig_facing(*yaws),
        )
        env.reset(seed=0)
        run = env._episode.simulation
        open_served(client, scene, rig_facing(*yaws))
        while run.end is None:
            assert served_outside(client, run.state) is None
            env.step([steer, 0])
        outside = served_outside(client, run.state)
        if run.end == "left_scene":
            assert outside == run.reason
        else:
            assert outside == ("the ego has driven into a wall" if run.end == "collision" else None)
        endings.add(run.end.value)
    assert "left_scene" in endings and len(endings) > 1


@pytest.mark.parametrize(
    "given", [{"MEM_PER_NODE": "1024"}, {"MEM_PER_NODE": "0", "MEM_PER_CPU": "256", "CPUS_ON_NODE": "4"}]
)
def test_memory_is_no_more_than_slurm_gave(monkeypatch, given):
    for name, value in given.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert memory_bytes() == 2**30


def test_an_image_that_memory_cannot_hold_is_refused_at_once(scene, tmp_path, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda which: (3 * 10**9, math.inf))
    with pytest.raises(InputError, match=r"needs .* GB of memory at 8192x8192, and this process may use 3\.0 GB"):
        render(scene, tmp_path / "out", size="8192x8192")
    assert not list(tmp_path.iterdir())
