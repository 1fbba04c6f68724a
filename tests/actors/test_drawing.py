import pickle
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

from reindrive_scene.assets import people
from reindrive_scene.camera import Camera
from reindrive_scene.geometry import invert, pose, transform_points
from reindrive_scene.render.actors import ActorRenderer
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.render.projection import unproject
from reindrive_scene.render.shadows import Shadows
from reindrive_scene.render.sun import Sun
from reindrive_scene.state import USUAL_SIZE, Kind
from support.actors import CAMERA, actor, bounds, drawn, road

RIGID = [kind for kind in Kind if kind is not Kind.PEDESTRIAN]


@pytest.fixture(scope="module")
def actor_renderer(scene):
    return ActorRenderer(scene)


def surface_points(canvas, state):
    """What a canvas shows of an actor, in the actor's frame."""
    x, y, z, w = unproject(canvas.camera, canvas.inverse_depth)[:, canvas.instances > 0]
    return transform_points(
        invert(state.world_from_actor) @ canvas.world_from_camera, np.stack([x, y, z], 1) / w[:, None]
    )


def from_all_sides(actor_renderer, state):
    turns = [pose(yaw=yaw, roll=roll) for yaw, roll in ((0, 0), (1.57, 0), (3.14, 0), (1.57, 1.57), (1.57, -1.57))]
    place = pose(3 + 2 * max(state.size), 0, 1.6)
    turned = [replace(state, world_from_actor=place @ turn @ pose(z=-state.size[2] / 2)) for turn in turns]
    return np.vstack([surface_points(drawn(actor_renderer, each, colour=False), each) for each in turned])


@pytest.mark.parametrize("kind", RIGID)
def test_a_built_in_fills_its_declared_box(actor_renderer, kind):
    size = tuple(USUAL_SIZE[kind] * np.random.default_rng(len(kind)).uniform(0.85, 1.2, 3))
    points = from_all_sides(actor_renderer, actor(kind, size=size, looks_like="built-in"))
    slack = 0.04 + 0.01 * size[0]
    assert points.max(axis=0) == pytest.approx([size[0] / 2, size[1] / 2, size[2]], abs=slack)
    assert points.min(axis=0) == pytest.approx([-size[0] / 2, -size[1] / 2, 0], abs=slack)


def test_a_recorded_vehicle_fills_its_declared_box(actor_renderer, scene):
    recorded = max(scene.actors.values(), key=lambda each: len(each.points) * each.kind.is_vehicle)
    points = from_all_sides(actor_renderer, actor(recorded.kind, size=(5.0, 2.0, 1.3), looks_like=recorded.id))
    assert points.max(axis=0) == pytest.approx([2.5, 1.0, 1.3], abs=0.08)
    assert points.min(axis=0) == pytest.approx([-2.5, -1.0, 0], abs=0.08)


@pytest.mark.parametrize("size", [(0.38, 0.38, 1.86), (0.9, 0.9, 1.7), (0.3, 0.3, 1.1)])
def test_a_standing_pedestrian_is_as_tall_as_the_box_and_inside_it(actor_renderer, size):
    points = from_all_sides(actor_renderer, actor(Kind.PEDESTRIAN, size=size))
    assert (points[:, 2].min(), points[:, 2].max()) == pytest.approx((0, size[2]), abs=0.03)
    assert (np.abs(points[:, :2]).max(axis=0) < np.array(size[:2]) / 2 + 0.005).all()


@pytest.mark.parametrize("kind", [Kind.CAR, Kind.VAN, Kind.TRUCK, Kind.BUS])
def test_a_vehicle_has_no_hole_from_any_side(actor_renderer, kind):
    random = np.random.default_rng(3)
    for _ in range(12):
        yaw, pitch, roll = random.uniform(-np.pi, np.pi, 3)
        place = pose(random.uniform(1.5, 8) * USUAL_SIZE[kind][0], 0, 1.6, yaw=yaw, pitch=pitch, roll=roll)
        state = actor(kind, place)
        canvas = drawn(actor_renderer, state, colour=False)
        height = np.zeros(canvas.instances.shape)
        height[canvas.instances > 0] = surface_points(canvas, state)[:, 2]
        # Daylight may show between the wheels, but nowhere else.
        count, gaps = cv2.connectedComponents((canvas.instances == 0).view(np.uint8), connectivity=8)
        for gap in set(range(1, count)) - {gaps[0, 0]}:
            rim = cv2.dilate((gaps == gap).view(np.uint8), np.ones((3, 3), np.uint8)) > 0
            assert np.min(height[rim & (canvas.instances > 0)]) < 0.25 * state.size[2]
        assert canvas.instances.any()


def test_colour_leaves_depth_and_masks_as_they_are(actor_renderer):
    state = actor(Kind.CAR, pose(9, 1, yaw=0.6))
    plain, coloured = drawn(actor_renderer, state, colour=False), drawn(actor_renderer, state)
    assert np.sum(plain.instances != coloured.instances) <= 2
    both = (plain.instances > 0) & (coloured.instances > 0)
    assert np.quantile(np.abs(1 / plain.inverse_depth[both] - 1 / coloured.inverse_depth[both]), 0.999) < 0.002


def test_what_is_nearer_hides_an_actor(actor_renderer):
    canvas = Canvas.blank(CAMERA, CAMERA.ego_from_camera, colour=True)
    canvas.inverse_depth[:, :200] = 1 / 3
    actor_renderer.draw(canvas, [(7, actor(Kind.CAR, pose(10))), (9, actor(Kind.BUS, pose(25)))])
    assert not canvas.instances[:, :200].any() and not canvas.rgb[:, :200].any()
    assert canvas.instances[140, 210] == 7 and canvas.instances[105, 210] == 9


def test_a_bus_alongside_the_camera_is_not_torn(actor_renderer):
    canvas = drawn(actor_renderer, actor(Kind.BUS, pose(2, 2.2)))
    assert canvas.instances[:, :60].all()


@pytest.mark.parametrize("place", [pose(-12), pose(5, 30), pose(1e6)])
def test_actors_behind_beside_or_far_from_the_camera_draw_nothing(actor_renderer, place):
    assert not drawn(actor_renderer, actor(Kind.CAR, place)).instances.any()


def test_edges_are_smoothed_and_a_far_car_does_not_shimmer(actor_renderer):
    frames = []
    for step in np.linspace(0, 1, 9):
        state = actor(Kind.CAR, pose(30, 0.5 + step * 29 / CAMERA.fx, yaw=0.4), looks_like="built-in")
        frames.append(drawn(actor_renderer, state).rgb.astype(float))
    totals = np.sum(frames, axis=(1, 2, 3))
    assert np.ptp(totals) < 0.03 * totals.mean()
    assert np.abs(np.diff(frames, axis=0)).max() < 0.45 * np.max(frames)


@pytest.mark.parametrize("looks_like", ["built-in", None])
def test_gain_scales_each_channel(actor_renderer, looks_like):
    state = actor(Kind.CAR, pose(8, yaw=0.5), looks_like=looks_like)
    half, tinted = (drawn(actor_renderer, state, gain=gain).rgb.sum(axis=(0, 1)) for gain in (0.5, (0.25, 0.5, 0.4)))
    assert tinted / half == pytest.approx([0.5, 1, 0.8], abs=0.02)


@pytest.mark.parametrize("height", [1.1, 1.9])
def test_feet_do_not_slide(actor_renderer, height):
    camera = Camera.pinhole("low", 900, 120, fov=0.45, mount=pose(0, -8, 0.01, yaw=np.pi / 2))
    soles = []
    for travelled in np.arange(0, 1.5, 0.03):
        state = actor(Kind.PEDESTRIAN, pose(travelled - 0.75), size=(0.6, 0.6, height), speed=1.3, travelled=travelled)
        canvas = drawn(actor_renderer, state, camera=camera, colour=False)
        points = transform_points(state.world_from_actor, surface_points(canvas, state))
        touching = points[points[:, 2] < 0.02 * height, 0]
        assert len(touching), "a foot is always on the ground"
        soles.append(touching)
    # A sliding foot would smear a line; steps leave prints with clean ground between them.
    counts = np.bincount(np.concatenate([np.unique(((each + 2) / 0.02).astype(int)) for each in soles]))
    step = (
        people.STRIDE
        / 2
        * height
        / people.person(Kind.PEDESTRIAN, people.Build(age="child" if height < 1.45 else "adult")).size[2]
    )
    assert counts.max() > 0.8 * step / 0.03
    assert np.mean(np.trim_zeros(counts) > 4) < 0.55


@pytest.mark.parametrize("kind", [Kind.PEDESTRIAN, Kind.CYCLIST])
def test_legs_move_with_distance(actor_renderer, kind):
    states = (
        actor(kind, pose(5, yaw=1.57), speed=2.0, travelled=travelled, looks_like="built-in") for travelled in (0, 0.4)
    )
    first, second = (drawn(actor_renderer, state).instances for state in states)
    assert np.sum(first != second) > 0.05 * first.sum()


def test_a_shadow_lies_under_the_actor_however_it_is_turned():
    camera = Camera.pinhole("above", 200, 200, fov=1.0, mount=pose(0, 0, 12, pitch=np.pi / 2))

    def shade(place):
        canvas = road(camera)
        shadows = Shadows(canvas, Sun(np.array([0, 0, 1]), 150, 0.4), 1, np.zeros(3), 0)
        shadows.add_under(actor(Kind.CAR, place))
        shadows.draw(0)
        return 1 - canvas.rgb[..., 0] / 150

    upright, across, on_side = shade(pose()), shade(pose(yaw=np.pi / 2)), shade(pose(0, 0.75, 0.925, roll=np.pi / 2))
    metre = camera.fx / 12
    assert bounds(upright > 0.5)[2:] == pytest.approx([1.85 * metre, 4.5 * metre], rel=0.15)
    assert across == pytest.approx(upright.T, abs=0.03)
    assert on_side[100, 100] > 0.7 and bounds(on_side > 0.5)[2] < 1.6 * metre
    assert 0.1 < shade(pose(z=1.5)).max() < 0.7 * upright.max()
    assert upright[:20].max() == 0


def test_a_shadow_does_not_climb_walls(actor_renderer):
    canvas = road(CAMERA)
    wall = canvas.inverse_depth < 1 / 9
    canvas.inverse_depth[wall] = 1 / 9
    actor_renderer.draw_shadows(canvas, [actor(Kind.CAR, pose(9, yaw=1.57))])
    assert canvas.rgb[~wall].min() < 50
    assert (canvas.rgb[: np.flatnonzero(wall[:, 0])[-1] - 20] == 150).all()


def test_completed_surfaces_are_black_and_recorded_points_keep_their_colours(actor_renderer, scene):
    recorded = max(
        (each for each in scene.actors.values() if each.parked), key=lambda each: each.points["coloured"].sum()
    )
    shares = []
    for yaw in (0, np.pi):
        state = replace(recorded.state_at(0), world_from_actor=pose(9, yaw=yaw))
        canvas = road(CAMERA)
        actor_renderer.draw_points(canvas, [(1, state)], time=0)
        solid = drawn(actor_renderer, state).instances > 0
        assert np.sum(canvas.instances[solid]) > 0.88 * solid.sum()
        colours = canvas.rgb[canvas.instances > 0]
        known = {*map(tuple, recorded.points["rgb"]), (0, 0, 0)}
        assert set(map(tuple, colours)) <= known
        shares.append(np.mean(colours.any(axis=1)))
    assert max(shares) > 0.6 and min(shares) < 0.3


@pytest.mark.parametrize("kind", list(Kind))
def test_built_ins_are_coloured_points(actor_renderer, kind):
    state = actor(kind, pose(4 + 1.5 * USUAL_SIZE[kind][0], yaw=1.0), looks_like="built-in", speed=1.0, travelled=0.5)
    canvas, solid = (
        Canvas.blank(CAMERA, CAMERA.ego_from_camera, colour=True),
        drawn(actor_renderer, state).instances > 0,
    )
    actor_renderer.draw_points(canvas, [(1, state)], time=0)
    assert np.mean(canvas.rgb[solid].any(axis=1)) > 0.9
    assert bounds(canvas.instances > 0) == pytest.approx(bounds(solid), abs=6)


def test_frames_are_the_same_in_another_process_and_order(actor_renderer, scene):
    states = [actor(kind, pose(8 + 4 * n, n - 3), id=f"new {n}") for n, kind in enumerate(Kind)]
    script = (
        "import sys, pickle; from reindrive_scene.render.actors import ActorRenderer;"
        "from reindrive_scene.scene import Scene;"
        "canvas, actors = pickle.load(sys.stdin.buffer);"
        "ActorRenderer(Scene.open(sys.argv[1])).draw(canvas, actors[::-1]);"
        "sys.stdout.buffer.write(canvas.rgb.tobytes())"
    )
    canvas, actors = road(CAMERA), list(enumerate(states, 1))
    other = subprocess.check_output([sys.executable, "-c", script, scene.folder], input=pickle.dumps((canvas, actors)))
    actor_renderer.draw(canvas, actors)
    assert other == canvas.rgb.tobytes()
