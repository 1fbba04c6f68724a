"""World state in, sensor frames out, on a real scene over a real socket."""

import logging
import re

import numpy as np
import pytest

from reindrive.server.serving import serve
from reindrive_bridge.client import Actor, Client, Lamp, lidar, pinhole, ray_caster
from reindrive_bridge.errors import Refused, StateLost
from reindrive_generator.frames import LiveCamera
from reindrive_generator.generator import Generator, Stream
from reindrive_generator.registry import open_generator
from reindrive_scene.camera import Camera
from reindrive_scene.conditions import Channel, PixelClass
from reindrive_scene.geometry import pose
from reindrive_scene.render.lidar import Lidar
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.state import Lights
from reindrive_scene.support.errors import InputError
from support.bridge import ANY_PORT, serving

MOUNT = pose(1.0, 0.0, 1.7)


def front(name="front", **changes):
    return pinhole(name, 96, 64, **{"fov": 1.0, "mount": MOUNT, **changes})


def car(scene, ahead=10.0, **changes):
    at = scene.world_from_ego[0] @ pose(ahead)
    return Actor(**{"id": "lead", "kind": "car", "world_from_actor": at, "size": (4.5, 1.8, 1.5), **changes})


@pytest.fixture(scope="module")
def address(scene):
    with serving([scene]) as address:
        yield address


@pytest.fixture
def client(address):
    with Client(address) as client:
        yield client


class Counting(Generator):
    name, channels = "counting", frozenset({Channel.UNKNOWN})

    def stream(self, *, seed=0):
        class Ticks(Stream):
            count = seed

            def step(self, conditions):
                self.count += 1
                return np.full((*conditions.unknown.shape, 3), self.count, np.uint8)

        return Ticks()


def test_served_frames_are_those_rendered_in_process(scene, client):
    info = client.info()
    assert info["generator"] == {"name": "reproject", "channels": sorted(open_generator().channels)}
    assert [served["name"] for served in info["scenes"]] == ["small street"]
    recorded = {"type": "camera", **info["scenes"][0]["cameras"][0], "name": "recorded"}
    beams = (-0.3, -0.1, 0.0)
    roof = lidar("roof", elevations=beams, columns=90, max_range=50, mount=MOUNT)
    client.open_sensors(
        [recorded, roof, front(outputs=["rgb", "bgra"]), front("masks", outputs=["depth", "instances"])]
    )

    state, renderer = scene.state_at(0.5), Renderer(scene)
    actors = [
        Actor(**{key: value for key, value in vars(a).items() if key in vars(Actor)["__annotations__"]})
        for a in state.actors
    ]
    reply = client.render(state.time, state.world_from_ego, actors, ego_speed=state.ego_speed)
    assert (reply["time"], reply["outside"]) == (0.5, None)
    seen = reply["sensors"]
    frames = [
        LiveCamera(renderer, open_generator(), camera, channels=[Channel.DEPTH, Channel.INSTANCES]).step(state)
        for camera in (scene.cameras[0], Camera.pinhole("front", 96, 64, fov=1.0, mount=MOUNT))
    ]
    np.testing.assert_array_equal(seen["recorded"]["rgb"], frames[0].rgb)
    np.testing.assert_array_equal(seen["front"]["rgb"], frames[1].rgb)
    np.testing.assert_array_equal(seen["front"]["bgra"][..., 2::-1], frames[1].rgb)
    np.testing.assert_array_equal(seen["masks"]["depth"], frames[1].conditions.depth)
    np.testing.assert_array_equal(seen["masks"]["instances"], frames[1].conditions.instances)
    assert seen["front"]["observed"] == frames[1].observed
    scan = renderer.lidar(Lidar(ego_from_lidar=MOUNT, elevations=beams, columns=90, max_range=50), state)
    np.testing.assert_array_equal(seen["roof"]["points"], scan.points)
    assert client.render(0, state.world_from_ego, sensors=["masks"])["sensors"].keys() == {"masks"}


def test_an_actor_kept_underground_does_not_shift_the_others_numbers(scene, client):
    client.open_sensors([front(outputs=["instances"])])
    waiting = car(scene, id="waiting", world_from_actor=scene.world_from_ego[0] @ pose(60, 0, -20))
    instances = client.render(0, scene.world_from_ego[0], [waiting, car(scene)])["sensors"]["front"]["instances"]
    assert set(np.unique(instances)) == {0, 2}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"world_from_actor": pose(np.nan)}, "pose of actor 'lead'.*not finite"),
        ({"world_from_actor": pose(1e30)}, "pose of actor 'lead'.*from its origin"),
        ({"world_from_actor": np.diag([1, -1, 1, 1])}, "right-handed"),
        ({"world_from_actor": np.diag([2, 0.5, 1, 1])}, "right-handed"),
        ({"world_from_actor": pose(3).T}, "transposed"),
        ({"world_from_actor": np.eye(3)}, r"expected shape \(1, 4, 4\)"),
        ({"size": (4, np.nan, 1)}, "each side"),
        ({"kind": "lorry"}, "kinds.0"),
        ({"speed": np.inf}, "speeds.0"),
    ],
)
def test_a_bad_actor_is_refused_and_the_next_state_is_served(scene, client, changes, message):
    client.open_sensors([front()])
    with pytest.raises(Refused, match=message):
        client.render(0, scene.world_from_ego[0], [car(scene, **changes)])
    assert client.render(0, scene.world_from_ego[0], [car(scene)])["sensors"]["front"]["rgb"].any()


def test_bad_requests_are_refused_by_name(scene, client):
    client.open_sensors([front()])
    for request, message in [
        (lambda: client.render(0, pose(np.nan)), "world_from_ego"),
        (lambda: client.render(0, pose(), [car(scene), car(scene)]), "same id"),
        (lambda: client.render(0, pose(), sensors=["frnot"]), "Did you mean 'front'"),
        (lambda: client.road("small stret"), "Did you mean 'small street'"),
        (lambda: client.road(str(scene.folder)), "is not served"),
        (lambda: client.fit([[0, 0, 0], [np.nan, 0, 0]]), "not finite"),
        (lambda: client.render(0, pose(), [car(scene), car(scene, size=(1, 2))]), "three numbers"),
        (lambda: client.open_sensors([front() | {"widht": 3}]), "Did you mean 'width'"),
        (lambda: client.open_sensors([front(), front()]), "same name"),
        (lambda: client.open_sensors([front(outputs=["flow"])]), "outputs"),
        (lambda: client.open_sensors([front(fov=90)]), "radians"),
        (lambda: client.open_sensors([pinhole("big", 8192, 8192, fov=1, mount=MOUNT, outputs=["bgra"])]), "MiB a tick"),
        (
            lambda: client.open_sensors([front("rear", mount=pose(z=2, yaw=np.pi))]),
            "'rear' faces what was never seen",
        ),
    ]:
        with pytest.raises(Refused, match=message):
            request()
    assert "front" in client.render(0, scene.world_from_ego[0])["sensors"]


@pytest.mark.parametrize(
    ("moved", "reason"),
    [
        (pose(60), "past the end"),
        (pose(-30), "past the start"),
        (pose(0, -25), "never saw|into a wall"),
        (pose(z=-3), "below"),
    ],
)
def test_leaving_the_scene_is_reported(scene, client, moved, reason):
    client.open_sensors([front()])
    assert client.render(0, scene.world_from_ego[5])["outside"] is None
    assert re.search(reason, client.render(0, scene.world_from_ego[5] @ moved)["outside"])


def test_each_camera_of_each_client_has_its_own_stream_and_a_restart_is_survived(scene, caplog):
    def ticks(client, **options):
        seen = client.render(0, scene.world_from_ego[3], **options)["sensors"]
        return {name: images["rgb"][0, 0, 0] for name, images in seen.items()}

    with serving([scene], generator=Counting()) as address:
        first, second = Client(address), Client(address)
        first.open_sensors([front()])
        second.open_sensors([front()], seed=100)
        assert [ticks(first), ticks(second), ticks(first)] == [{"front": 1}, {"front": 101}, {"front": 2}]
        first.open_sensors([front(), front("narrow", fov=0.5)])
        assert ticks(first) == {"front": 3, "narrow": 1}
    with serving([scene], address, generator=Counting()), first, caplog.at_level(logging.WARNING):
        assert ticks(first) == {"front": 1, "narrow": 1}
        assert "begin again" in caplog.text
    with serving([scene], address), second, pytest.raises(StateLost, match="now serves"):
        ticks(second)


def test_several_scenes_need_a_name_and_must_differ_in_it(scene, tmp_path):
    (tmp_path / "other").symlink_to(scene.folder)
    with serving([scene, tmp_path / "other"]) as address, Client(address) as client:
        with pytest.raises(Refused, match="small street, other"):
            client.open_sensors([front()])
        client.open_sensors([front()], scene="other")
    with pytest.raises(InputError, match="both be served as 'small street'"):
        serve([scene, scene.folder], bind=ANY_PORT)


def test_fog_comes_over_the_bridge(client, scene):
    client.open_sensors([front()])
    ego = scene.world_from_ego[0]
    clear, foggy = (client.render(0, ego, visibility=metres)["sensors"]["front"]["rgb"] for metres in (None, 5))
    assert foggy[:32].std() < clear[:32].std() / 5
    with pytest.raises(Refused, match="the rain must be 0 to 300"):
        client.render(0, ego, rain=-1)


def test_a_ray_caster_casts_the_rays_that_each_render_brings(scene, client):
    client.open_sensors([ray_caster("probe", mount=MOUNT), front()])
    start = scene.world_from_ego[0] @ pose(5.0)
    wall = car(scene, 16.0, kind="obstacle", size=(2.0, 3.0, 3.0))
    seen = client.render(0.0, start, [wall], rays={"probe": [[2, 0, 0], [1, 0, -1], [1, 0, 1.5]]})["sensors"]["probe"]
    assert seen["ranges"] == pytest.approx([9.0, 1.7 * 2**0.5, np.inf], abs=0.1)
    assert seen["cosines"] == pytest.approx([1, 0.5**0.5, 0], abs=0.05)
    assert seen["instances"].tolist() == [1, 0, 0]
    assert seen["classes"].tolist() == [PixelClass.OBSTACLE, PixelClass.GROUND, PixelClass.SKY]
    assert not len(client.render(0.0, start, rays={"probe": np.zeros((0, 3))})["sensors"]["probe"]["ranges"])
    assert client.render(0.0, start, sensors=["front"])["sensors"].keys() == {"front"}
    for rays in (
        None,
        {"front": [[1, 0, 0]]},
        *({"probe": [ray]} for ray in ([0, 0, 0], [0, 0, 1], [np.nan] * 3, [1])),
    ):
        with pytest.raises(Refused, match="rays: "):
            client.render(0.0, start, rays=rays)


def test_one_refusal_names_every_camera_that_must_be_allowed(scene, client):
    def behind(name, yaw, **allowance):
        return front(name, mount=pose(0.0, 0.0, 1.7, yaw=yaw), **allowance)

    with pytest.raises(Refused, match=r"allow these as unseen: (back,mirror|mirror,back)$"):
        client.open_sensors([front(), behind("back", 3.1), behind("mirror", 3.0)])
    client.open_sensors([front(), behind("back", 3.1, allow_unseen=True)])
    reply = client.render(0.0, scene.world_from_ego[0])
    assert reply["outside"] is None and reply["sensors"]["back"]["observed"] < 0.25


def test_the_bridges_lamps_are_the_scenes():
    assert {lamp.name: lamp.value for lamp in Lamp} == {lamp.name: lamp.value for lamp in Lights}
