"""The real `carla` client, the stand-in for its server, and our server on a synthetic street."""

import queue

import cv2
import numpy as np
import pytest

from reindrive_scene.geometry import angles_of, box_corners, invert, transform_points
from reindrive_scene.state import Lights, Weather
from support.bridge import serving
from support.manual import blocks

carla = pytest.importorskip("carla")

from reindrive_bridge.errors import LeftScene, Refused, Unreachable  # noqa: E402
from reindrive_bridge.plugin import SceneWorld  # noqa: E402
from support.carla_scripts import ROOF, actor_ids, ahead, in_lockstep, listening, metres, pixels, spawn, spawn_ego  # noqa: E402

CYCLE_LANE = 2.4
"""Metres to the right of the middle of the synthetic street's lane."""


def projected(image, points):
    """CARLA's own recipe, in which pixel i spans i to i + 1."""
    seen = np.array([[at.x, at.y, at.z, 1] for at in points]) @ np.array(image.transform.get_inverse_matrix()).T
    focal = image.width / (2 * np.tan(np.radians(image.fov) / 2))
    return np.column_stack([seen[:, 1], -seen[:, 2]]) / seen[:, :1] * focal + (image.width / 2, image.height / 2)


def drive_by_sight(colour, depth, speed):
    """Keep the red cycle lane where it belongs, and brake for whatever stands ahead."""
    focal = depth.width / (2 * np.tan(np.radians(depth.fov) / 2))
    rows, columns = np.indices((depth.height, depth.width)) + 0.5
    forward = metres(depth)
    right, up = (columns - depth.width / 2) / focal * forward, 1.7 - (rows - depth.height / 2) / focal * forward
    gap = forward[(np.abs(right) < 0.6) & (up > 0.4) & (up < 1.4)].min(initial=100)
    red = (pixels(colour)[..., 2] > 1.3 * pixels(colour)[..., 1]) & (forward < 9) & (up < 0.1)
    steer = 0.12 * (np.median(right[red]) - CYCLE_LANE) if red.any() else 0.0
    brake = gap < 4 + speed**2 / 12
    return carla.VehicleControl(throttle=0.0 if brake else float(speed < 9), steer=float(steer), brake=float(brake))


@pytest.mark.parametrize("frozen", [False, True])
def test_an_agent_on_pixels_alone_stops_behind_a_car_and_hits_it_when_its_frames_freeze(world, frozen):
    ego = spawn_ego(world, y=-1.0)
    lead = spawn(world, "vehicle.audi.tt", ahead(world, 26))
    colours, depths = (listening(world, f"camera.{kind}", ego, (96, 64), fov=70)[1] for kind in ("rgb", "depth"))
    bumper, hits = listening(world, "other.collision", ego)
    for _ in range(150):
        world.tick()
        speed = ego.get_velocity().length()
        if not (frozen and ego.get_location().distance(lead.get_location()) < 17):
            sight = colours[-1], depths[-1]
        control = drive_by_sight(*sight, speed)
        ego.apply_control(control)
        if hits or (control.brake and speed == 0):
            break
    gap = lead.get_location().distance(ego.get_location()) - ego.bounding_box.extent.x - lead.bounding_box.extent.x
    assert bumper.is_listening()
    bumper.stop()
    if frozen:
        assert hits[0].other_actor.id == lead.id
    else:
        assert not hits and speed == 0 and 1 < gap < 7
        assert ego.get_location().distance(world.get_map().get_waypoint(ego.get_location()).transform.location) < 0.5


def test_over_a_thousand_ticks_each_frame_has_its_own_number_and_poses(world):
    ego = spawn_ego(world)
    ego.set_simulate_physics(False)
    mount = carla.Transform(carla.Location(x=1.0, z=1.0))
    _, depths = listening(world, "camera.depth", ego, (16, 12), mount, fov=30)
    _, masks = listening(world, "camera.instance_segmentation", ego, (16, 12), mount, fov=30)
    random, box, spawned = np.random.default_rng(0), None, set()
    for tick in range(1000):
        station, gap = random.uniform(0, 20), random.uniform(4, 8)
        if tick % 7 == 0:
            box = spawn(world, "static.prop.container", ahead(world, 0, z=50))
            spawned.add(box.id)
        elif tick % 7 == 5:
            box, _ = None, box.destroy()
        ego.set_transform(ahead(world, station))
        if box:
            box.set_transform(ahead(world, station + 1.0 + gap + 0.95))
        frame = world.tick()
        snapshot, depth, mask = world.get_snapshot(), depths.pop(), masks.pop()
        assert (depth.frame, mask.frame, depth.timestamp) == (frame, frame, snapshot.timestamp.elapsed_seconds)
        assert depth.transform.location.distance(ahead(world, station + 1.0, z=1.0).location) < 0.02
        assert actor_ids(mask)[6, 8] == (box.id if box else 0)
        assert abs(metres(depth)[6, 8] - gap) < 0.05 if box else metres(depth)[6, 8] > 12
    assert len(spawned) == 143 and not depths and not masks


@pytest.mark.parametrize(
    ("name", "fills"),
    [("vehicle.nissan.patrol", 0.55), ("walker.pedestrian.0001", 0.45), ("static.prop.container", 0.85)],
)
def test_boxes_projected_with_carlas_matrices_land_on_our_masks(world, name, fills, drawn):
    ego, actor = spawn_ego(world), spawn(world, name, ahead(world, 12))
    mount = carla.Transform(carla.Location(1.0, 0.3, 1.8), carla.Rotation(pitch=-3, yaw=5, roll=7))
    _, masks = listening(world, "camera.instance_segmentation", ego, (320, 240), mount)
    random = np.random.default_rng(1)
    for each in (ego, actor):
        each.set_simulate_physics(False)
    for _ in range(4):
        pitch, yaw, roll = random.uniform(-1, 1, 3)
        ego.set_transform(ahead(world, 2, z=0.3, pitch=4 * pitch, yaw=4 * yaw, roll=6 * roll))
        actor.set_transform(ahead(world, 12, z=1.6, pitch=25 * roll, yaw=180 * pitch, roll=40 * yaw))
        world.tick()
        world.tick()  # It has stopped now. A walker's stride reaches out of its box, as it does in CARLA.
        image, (camera, state) = masks.pop(), drawn[-1]
        corners = projected(image, actor.bounding_box.get_world_vertices(actor.get_transform()))

        (ours,) = state.actors
        camera_from_actor = invert(state.world_from_ego @ camera.ego_from_camera) @ ours.world_from_actor
        our_corners = camera.project(transform_points(camera_from_actor, box_corners(np.eye(4), ours.size))) + 0.5
        assert np.linalg.norm(corners[:, None] - our_corners, axis=2).min(axis=1).max() < 0.05

        mask = np.argwhere(actor_ids(image) == actor.id)[:, ::-1] + 0.5
        hull, outline = (cv2.convexHull(points.astype(np.float32)) for points in (corners, mask))
        assert min(cv2.pointPolygonTest(hull, point, True) for point in outline[:, 0].tolist()) > -1
        assert cv2.contourArea(outline) > fills * cv2.contourArea(hull)


def test_images_are_in_carlas_encodings_and_have_its_members(world, tmp_path):
    ego, car = spawn_ego(world), spawn(world, "vehicle.tesla.model3", ahead(world, 10))
    inboxes = [listening(world, f"camera.{kind}", ego)[1] for kind in ("rgb", "depth", "semantic_segmentation")]
    frame = world.tick()
    rgb, depth, semantic = (inbox.pop() for inbox in inboxes)
    assert isinstance(rgb, carla.Image) and rgb.raw_data.readonly
    assert (rgb.frame, rgb.frame_number, rgb.width, rgb.height, rgb.fov, len(rgb)) == (
        frame,
        frame,
        96,
        64,
        60,
        96 * 64,
    )
    sky, road, rear = (2, 48), (62, 70), (42, 48)
    assert rgb[sky[0] * 96 + sky[1]].b > rgb[sky[0] * 96 + sky[1]].r + 20 and (pixels(rgb)[..., 3] == 255).all()
    assert [pixels(semantic)[at].tolist() for at in (sky, road, rear)] == [[0, 0, tag, 255] for tag in (11, 1, 14)]
    assert metres(depth)[sky] == 1000
    assert metres(depth)[rear] == pytest.approx(9 - car.bounding_box.extent.x, abs=0.4)
    assert metres(depth)[road] == pytest.approx(1.7 * 48 / np.tan(np.pi / 6) / 30.5, rel=0.03)

    for name in ("out/a b.png", "out/plain"):
        np.testing.assert_array_equal(cv2.imread(rgb.save_to_disk(tmp_path / name), cv2.IMREAD_UNCHANGED), pixels(rgb))
    grey = cv2.imread(depth.save_to_disk(tmp_path / "depth.png", carla.ColorConverter.LogarithmicDepth))
    assert grey[sky][0] == 255 and grey[rear][0] == round(255 * (1 + np.log(metres(depth)[rear] / 1000) / 5.70378))
    semantic.convert(carla.ColorConverter.CityScapesPalette)
    assert pixels(semantic)[rear].tolist() == [142, 0, 0, 255]


def test_sensors_stop_slow_down_move_and_are_destroyed_as_carlas_are(client, world):
    ego = spawn_ego(world)
    camera, frames = listening(world, "camera.depth", ego, (16, 12))
    _, slow = listening(world, "camera.rgb", ego, (16, 12), sensor_tick=0.1)
    ticks = [world.tick() for _ in range(4)]
    assert [image.frame for image in frames] == ticks and [image.frame for image in slow] == ticks[::2]
    assert camera.is_listening() and (camera.type_id, camera.parent.id) == ("sensor.camera.depth", ego.id)
    camera.set_location(carla.Location(x=1.0, z=0.85))
    world.tick()
    assert metres(frames[-1])[-1, 8] == pytest.approx(metres(frames[0])[-1, 8] / 2, rel=0.05)
    camera.stop()
    world.tick()
    camera.listen(frames.append)
    client.apply_batch_sync([carla.command.DestroyActor(camera)])
    world.tick()
    assert len(frames) == 5 and len(slow) == 4


def test_actors_have_their_true_size_whatever_box_carla_first_reports(world, drawn):
    listening(world, "camera.depth", spawn_ego(world), (16, 12))
    turned = spawn(world, "static.prop.container", ahead(world, 12, yaw=50))
    far = spawn(world, "vehicle.audi.tt", ahead(world, 3000))
    assert turned.bounding_box.extent.x < 0.3
    world.tick()
    (prop,) = drawn[-1][1].actors
    assert prop.size == pytest.approx((1.9, 1.0, 1.7)) and angles_of(prop.world_from_actor)[0] == pytest.approx(
        angles_of(drawn[-1][1].world_from_ego)[0] - np.radians(50), abs=1e-3
    )
    far.set_transform(ahead(world, 20))
    world.tick()
    assert drawn[-1][1].actors[1].size == pytest.approx((4.18, 1.99, 1.39))
    assert len(world.get_actors().filter("static.prop.*")) == 1


def test_scraping_the_scenes_own_road_does_not_end_the_run(world):
    ego = spawn_ego(world)
    _, frames = listening(world, "camera.depth", ego, (16, 12))
    bumper, hits = listening(world, "other.collision", ego)
    spawn(world, "static.unknown", ahead(world, 0, 1))
    while len(hits) < 5:
        assert world.tick() == frames[-1].frame and len(frames) < 1000
    bumper.stop()


def test_the_manuals_script_saves_a_frame_for_each_tick(client, server, tmp_path, monkeypatch):
    (script,) = blocks("carla", "python")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(carla, "Client", lambda *_: client)
    exec(script.replace("load(client)", f"load(client, server={server!r})").replace("range(20)", "range(2)"), {})
    assert [cv2.imread(file).shape for file in tmp_path.glob("out/carla/*.png")] == [(600, 800, 3)] * 2


def test_a_listener_may_close_its_world(world):
    camera, _ = listening(world, "camera.depth", spawn_ego(world), (16, 12))
    camera.listen(lambda _: world.close())
    world.tick()
    world.tick()
    assert not world.get_actors().filter("sensor.*")


def test_a_chase_camera_sees_the_ego(world):
    ego = spawn_ego(world)
    ego.set_transform(ahead(world, 10))
    behind = carla.Transform(carla.Location(x=-8, z=2.5))
    chase, roof = (listening(world, "camera.instance_segmentation", ego, mount=at)[1] for at in (behind, ROOF))
    world.tick()
    assert ego.id in actor_ids(chase.pop()) and ego.id not in actor_ids(roof.pop())


def test_an_asynchronous_world_is_served_too_even_if_an_earlier_one_is_closed_late(client, server):
    earlier = SceneWorld.load(client, server=server, parked=False)
    with SceneWorld.load(client, server=server, parked=False) as world:
        earlier.close()
        inbox = queue.Queue()
        listening(world, "camera.rgb", spawn_ego(world), (16, 12))[0].listen(inbox.put)
        assert inbox.get(timeout=20).frame < inbox.get(timeout=20).frame


def test_what_the_scene_cannot_serve_is_refused_by_name(world):
    ego = spawn_ego(world)
    _, frames = listening(world, "camera.rgb", ego)
    for kind in ("other.obstacle", "camera.dvs"):
        with pytest.raises(Refused, match=f"sensor.{kind} cannot be served"):
            listening(world, kind, ego)
    with pytest.raises(Refused, match=r"'sensor.camera.rgb \d+' faces what was never seen"):
        listening(world, "camera.rgb", ego, mount=carla.Transform(ROOF.location, carla.Rotation(yaw=180)))
    with pytest.raises(Refused, match="must be attached"):
        listening(world, "camera.rgb", None)
    world.tick()
    assert len(frames) == 1 and len(world.get_actors().filter("sensor.camera.*")) == 1
    spawn(ego.get_world(), "sensor.lidar.ray_cast", ROOF, ego)
    with pytest.raises(Refused, match=r"sensor.lidar.ray_cast \d+ on the ego senses CARLA's town"):
        world.tick()
    assert len(frames) == 1


def test_the_parked_cars_in_the_picture_are_in_carla(client, server, scene, drawn):
    with SceneWorld.load(client, server=server) as world:
        ego = spawn_ego(in_lockstep(world))
        _, masks = listening(world, "camera.instance_segmentation", ego, (160, 96))
        bumper, hits = listening(world, "other.collision", ego)
        world.tick()
        cars = {car.attributes["role_name"]: car for car in world.get_actors().filter("vehicle.*") if car.id != ego.id}
        assert cars.keys() == {actor.id for actor in scene.actors.values() if actor.parked and actor.kind.is_vehicle}
        for name, car in cars.items():
            recorded, at = scene.actors[name], car.get_location()
            x, y, z = recorded.pose_at(0)[:3, 3]
            faces = abs(at.y) - car.bounding_box.extent.y, abs(y) - recorded.size[1] / 2
            np.testing.assert_allclose([at.x, faces[0], at.z], [x, faces[1], z], atol=0.05)
        shown = {actor.id: actor.size for actor in drawn[-1][1].actors}
        for name, car in cars.items():
            box, recorded = car.bounding_box.extent * 2, scene.actors[name].size
            assert shown[name] == pytest.approx(recorded if abs(box.x - recorded[0]) < 0.5 else (box.x, box.y, box.z))

        nearest = world.get_actor(int(np.bincount(actor_ids(masks.pop()).ravel())[1:].argmax() + 1))
        name = nearest.attributes["role_name"]
        assert shown[name] == scene.actors[name].size
        nearest.set_transform(ahead(world, 4))
        for _ in range(1000):
            world.tick()
            if hits:
                break
        (moved,) = (actor for actor in drawn[-1][1].actors if actor.id == name)
        assert moved.size[1] == pytest.approx(2 * nearest.bounding_box.extent.y)
        assert hits[0].other_actor.id == nearest.id
        bumper.stop()


def test_a_town_is_fitted_rigidly_and_the_run_ends_where_the_scene_does(client, server, scene):
    town = in_lockstep(client.load_world("Straight"))
    town.tick()
    (light,) = town.get_actors().filter("traffic.traffic_light")
    light.set_state(carla.TrafficLightState.Red)
    with SceneWorld.fit(client, town.get_map().get_waypoint_xodr(1, -1, 20).transform.location, server=server) as world:
        ego = spawn_ego(world)
        spawn(world, "static.prop.container", ahead(world, 12))
        _, frames = listening(world, "camera.depth", ego)
        world.tick()
        assert light.get_state() == carla.TrafficLightState.Green
        assert metres(frames[0])[38, 48] == pytest.approx(12 - 0.95 - 1, abs=0.03)
        assert metres(frames[0])[62, 70] == pytest.approx(1.7 * 48 / np.tan(np.pi / 6) / 30.5, rel=0.05)

        with pytest.raises(LeftScene, match=r"past the end|left the part"):
            for station in range(20, 80):
                ego.set_transform(ahead(world, station))
                world.tick()
        assert scene.length < station < scene.length + 13

        ego.set_transform(ahead(world, 0))
        spawn(world, "static.pole", ahead(world, 1))
        with pytest.raises(LeftScene, match=r"static\.pole, which is not in the picture"):
            for _ in range(1000):  # CARLA reports a collision from its own thread, some time after the tick.
                world.tick()


def test_a_town_that_does_not_fit_is_refused(client, server):
    town = client.load_world("Hairpin")
    with pytest.raises(Refused, match="does not fit"):
        SceneWorld.fit(client, town.get_map().get_waypoint_xodr(1, -1, 2).transform.location, server=server)


def test_a_server_that_has_gone_is_an_error_and_never_an_old_frame(client, scene):
    with serving([scene]) as address:
        world = in_lockstep(SceneWorld.load(client, server=address, parked=False, timeout=2))
        _, frames = listening(world, "camera.rgb", spawn_ego(world), (16, 12))
        world.tick()
    with world, pytest.raises(Unreachable, match=address):
        world.tick()
    assert len(frames) == 1


def test_a_camera_that_faces_the_unseen_runs_once_it_is_allowed_by_its_role_name(client, server):
    backwards = carla.Transform(ROOF.location, carla.Rotation(yaw=180))
    from_the_air = carla.Transform(carla.Location(z=50), carla.Rotation(pitch=-90))
    with SceneWorld.load(client, server=server, parked=False, allow_unseen=["CAM_BACK", "bev"]) as world:
        ego = spawn_ego(in_lockstep(world))
        with pytest.raises(Refused, match="faces what was never seen"):
            listening(world, "camera.rgb", ego, mount=backwards, role_name="mirror")
        _, behind = listening(world, "camera.rgb", ego, mount=backwards, role_name="CAM_BACK")
        _, above = listening(world, "camera.instance_segmentation", ego, mount=from_the_air, role_name="bev")
        frames = [world.tick(), world.tick()]
        assert [image.frame for image in behind] == frames and actor_ids(above[-1])[32, 48] == ego.id
        assert world.unseen.keys() == {"CAM_BACK", "bev"} and world.unseen["CAM_BACK"] < 0.25


def test_carlas_light_state_lights_the_lamps_and_indicators_flash(world, drawn):
    _, images = listening(world, "camera.rgb", spawn_ego(world), (160, 120))
    car = spawn(world, "vehicle.audi.tt", ahead(world, 8))
    state = carla.VehicleLightState
    world.tick()
    car.set_light_state(state.Brake)
    world.tick()
    assert [each.actors[0].lights for _, each in drawn[-2:]] == [Lights.NONE, Lights.BRAKE]
    reddened = pixels(images[1])[..., 2].astype(int) - pixels(images[0])[..., 2]
    assert (reddened > 40).sum() > 10
    car.set_light_state(state(state.LowBeam | state.HighBeam | state.Reverse | state.LeftBlinker | state.Interior))
    lit = []
    for _ in range(14):
        world.tick()
        lit.append(drawn[-1][1].actors[0].lights)
    steady = Lights.HEAD | Lights.REVERSE
    assert set(lit) == {steady, steady | Lights.LEFT} and 6 <= lit.count(steady) <= 8


@pytest.mark.parametrize(
    ("weather", "visibility", "rain"),
    [
        (carla.WeatherParameters.ClearNoon, None, 0),
        (carla.WeatherParameters(fog_density=50, precipitation=40), 60, 10),
        (carla.WeatherParameters(fog_density=100, fog_distance=80, sun_altitude_angle=-30), 80, 0),
    ],
)
def test_carlas_fog_and_rain_are_drawn_and_its_night_is_noted(world, drawn, weather, visibility, rain):
    listening(world, "camera.rgb", spawn_ego(world), (16, 12))
    world.set_weather(weather)
    world.tick()
    world.set_weather(carla.WeatherParameters())
    assert drawn[-1][1].weather == Weather(visibility=visibility, rain=rain)
    assert world.was_night == (weather.sun_altitude_angle < 0)
