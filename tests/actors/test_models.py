import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial import cKDTree

from reindrive_scene.assets.hull import STYLES, Hull
from reindrive_scene.assets.store import read_index
from reindrive_scene.build.vehicles.fit import fit_hull
from reindrive_scene.build.vehicles.models import build_models
from reindrive_scene.build.vehicles.photo import photo_of
from reindrive_scene.build.vehicles.sightings import Sightings
from reindrive_scene.geometry import invert, pose, transform_points
from reindrive_scene.render.actors import ActorRenderer
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.state import USUAL_SIZE, Kind
from reindrive_scene.support.errors import InputError
from support.actors import actor, drawn


@pytest.fixture(scope="module")
def entries(scene):
    return read_index(scene.folder / "models")[1]


@pytest.fixture(scope="module")
def best(scene, entries):
    """The vehicle whose rear was seen best."""
    return scene.actors[max(entries, key=lambda name: entries[name].quality["rear"])]


@pytest.fixture
def copy(scene, tmp_path):
    """The scene with a `models` folder of its own."""
    shutil.copytree(scene.folder / "models", tmp_path / "models")
    return replace(scene, folder=tmp_path)


@pytest.mark.parametrize("name", STYLES)
def test_a_body_is_recovered_from_one_corner_in_a_loose_label(name):
    random, style = np.random.default_rng(len(name)), STYLES[name]
    truth = Hull.of(style, tuple(style.size * random.uniform(0.95, 1.05, 3)))
    surface = truth.rings(12, 40).reshape(-1, 3)
    seen = surface[(surface[:, 1] > 0.5 * truth.half_width[-4]) | (surface[:, 0] < -0.4 * truth.size[0])]
    seats = random.uniform(-0.25, 0.25, (200, 3)) * truth.size + (0, 0, 0.6 * truth.size[2])
    label_from_truth = pose(0.08, -0.07, yaw=0.015)
    points = transform_points(label_from_truth, np.vstack([seen + random.normal(0, 0.015, seen.shape), seats]))
    fit = fit_hull(points, style.kinds[0], tuple(np.add(truth.size, (0.25, 0.2, 0.12))))
    fitted = transform_points(invert(label_from_truth) @ fit.label_from_hull, fit.hull.rings(24, 150).reshape(-1, 3))
    errors = cKDTree(fitted).query(surface)[0]
    assert np.quantile(errors, 0.9) < 0.08
    assert fit.hull.size == pytest.approx(truth.size, abs=0.14)


@pytest.mark.parametrize("count", [0, 3, 60, 2000])
@pytest.mark.parametrize("size", [(4.5, 1.8, 1.5), (0.6, 0.5, 0.4), (25.0, 3.0, 4.2)])
def test_any_points_give_a_sound_mesh(count, size):
    points = np.random.default_rng(count).uniform(-0.6, 0.6, (count, 3)) * size + (0, 0, size[2] / 2)
    hull = fit_hull(points, Kind.CAR, size).hull
    vertices = hull.mesh().vertices
    assert np.isfinite(vertices).all() and vertices[..., 2].min() == pytest.approx(0, abs=1e-4)
    assert np.ptp(vertices[0], axis=0) == pytest.approx(hull.size, abs=0.03)
    assert hull.size == pytest.approx(size, rel=0.3, abs=0.3)


def test_every_recorded_vehicle_has_a_model_of_its_true_size(scene, street, entries):
    assert set(entries) == {each.id for each in scene.actors.values() if each.kind.is_vehicle}
    sizes = {each.id: each.size for each in street.actors}
    errors = [np.subtract(entry.size, sizes[name]) for name, entry in entries.items()]
    assert np.median(np.abs(errors), axis=0) == pytest.approx(0, abs=0.15)


def test_a_moved_vehicle_looks_as_it_truly_would(scene, street, best):
    camera, state = street.cameras[0], street.state_at(0)
    original = next(each for each in state.actors if each.id == best.id)
    moved = replace(original, world_from_actor=street.pose_on_road(4 + 1.5 * best.size[0]))
    truth = street.truth(camera, replace(state, actors=(moved,)))

    def error(looks_like):
        canvas = Canvas.blank(camera, state.world_from_ego @ camera.ego_from_camera, colour=True)
        ActorRenderer(scene).draw(canvas, [(1, replace(moved, looks_like=looks_like))])
        mine, true = canvas.instances > 0, truth.instances > 0
        assert np.sum(mine & true) > 0.85 * np.sum(mine | true)
        return np.abs(canvas.rgb.astype(float) - truth.rgb)[mine & true].mean()

    assert error(None) < min(22, 0.7 * error("built-in"))


def test_a_photograph_is_lined_up_when_the_label_lags(scene, entries):
    recorded = scene.actors[max(entries, key=lambda name: entries[name].quality["side"])]
    fit = fit_hull(np.array(recorded.points["xyz"]), recorded.kind, recorded.size)
    sighting = Sightings(scene).best(recorded, fit)[0]
    lagging = replace(sighting, world_from_hull=sighting.world_from_hull @ pose(-0.6), speed=10.0)
    true, found = (photo_of(each, recorded, fit.hull, fit.hull.mesh(1)) for each in (sighting, lagging))
    points = fit.hull.rings(8, 12)[6:28].astype(np.float32)
    unaligned = replace(true, projector=sighting.view.projector(sighting.view.camera, lagging.world_from_hull))
    seen = true.look(points, points)[1] > 0.5

    def colours(photo):
        return cv2.remap(photo.image, photo.look(points, points)[0], None, cv2.INTER_LINEAR)[seen].astype(float)

    assert np.abs(colours(found) - colours(true)).mean() < 0.5 * np.abs(colours(unaligned) - colours(true)).mean()


def rated(scene, size, qualities):
    """The scene with every model of this size, and only the named sides of the named ones seen."""
    path = scene.folder / "models/models.json"
    index = json.loads(path.read_text())
    for name, entry in index["models"].items():
        entry |= {"size": size, "quality": {"rear": 0, "front": 0, "side": 0} | qualities.get(name, {})}
    path.write_text(json.dumps(index))
    return scene


@pytest.fixture(scope="module")
def cars(scene):
    return [each.id for each in scene.actors.values() if each.kind is Kind.CAR]


def test_inserted_vehicles_share_out_the_best_of_their_size(copy, cars):
    rears = dict(zip(cars, ({"rear": 0.9}, {"rear": 0.88}, {"rear": 0.6}), strict=False))
    actor_renderer = ActorRenderer(rated(copy, USUAL_SIZE[Kind.CAR], rears))
    assert {actor_renderer.copied(actor(Kind.CAR, id=f"new {n}")) for n in range(20)} == set(cars[:2])
    assert actor_renderer.copied(actor(Kind.BUS)) is None
    assert actor_renderer.copied(actor(Kind.CAR, looks_like="built-in")) is None
    assert (
        actor_renderer.copied(actor(Kind.CAR, id=cars[2]))
        == actor_renderer.copied(actor(Kind.CAR, looks_like=cars[2]))
        == cars[2]
    )


def test_the_side_that_will_be_seen_decides(copy, cars):
    actor_renderer = ActorRenderer(rated(copy, USUAL_SIZE[Kind.CAR], {cars[0]: {"rear": 1}, cars[1]: {"front": 1}}))
    assert [actor_renderer.copied(actor(Kind.CAR, looks_like=side)) for side in (None, "front", "side")] == [
        *cars[:2],
        None,
    ]


def test_a_borrowed_car_is_no_twin_of_the_recorded_one(copy, best):
    actor_renderer = ActorRenderer(rated(copy, best.size, {best.id: {"rear": 1}}))
    state = actor(best.kind, pose(9, yaw=0.8), size=best.size)
    original = drawn(actor_renderer, replace(state, looks_like=best.id))
    for seed in range(6):
        borrowed = drawn(actor_renderer, replace(state, id=f"new {seed}"))
        # A new plate is drawn from the mesh, which can move a pixel of the outline.
        assert np.sum(borrowed.instances != original.instances) < 0.002 * np.count_nonzero(original.instances)
        changes = np.abs(np.log((borrowed.rgb + 15.0) / (original.rgb + 15.0))).max(axis=2)
        # Most of this view is glass, lamps and tyres, which keep their colour.
        assert np.mean(changes[original.instances > 0] > 0.2) > 0.25


def test_a_recorded_car_takes_a_colour_and_keeps_its_tyres(scene, best):
    state = replace(best.state_at(0), colour=(40, 120, 40))
    assert not scene.is_unedited(state, 0)
    canvas = drawn(ActorRenderer(scene), replace(state, world_from_actor=pose(8, yaw=1.57)))
    rows = np.flatnonzero(canvas.instances.any(axis=1))
    doors, tyres = (canvas.rgb[row][canvas.instances[row] > 0] for row in (rows[len(rows) // 2], rows[-2]))
    red, green, blue = np.median(doors, axis=0)
    assert green > 1.6 * max(red, blue) and np.ptp(np.median(tyres, axis=0)) < 8


@pytest.mark.parametrize("name", STYLES)
def test_a_hull_is_read_back_from_its_mesh(name):
    hull = Hull.of(STYLES[name], tuple(np.multiply(STYLES[name].size, (1.03, 0.98, 1.02))))
    found = Hull.from_mesh(hull.mesh())
    assert found.style is hull.style and found.mesh().vertices == pytest.approx(hull.mesh().vertices, abs=1e-4)
    assert Hull.from_mesh(hull.mesh(1)) is None


def test_a_bus_is_not_borrowed_as_a_truck(copy, cars):
    size = USUAL_SIZE[Kind.BUS]
    bus = replace(copy.actors[cars[0]], kind=Kind.BUS, size=size)
    scene = replace(rated(copy, size, {bus.id: {"rear": 1}}), actors={**copy.actors, bus.id: bus})
    assert [ActorRenderer(scene).copied(actor(kind, size=size)) for kind in (Kind.BUS, Kind.TRUCK)] == [bus.id, None]


def test_donors_lend_their_vehicles(scene, copy, cars, tmp_path_factory):
    empty = replace(scene, folder=tmp_path_factory.mktemp("empty"), name="empty", actors={})
    build_models(empty)
    donor, state = rated(copy, USUAL_SIZE[Kind.CAR], {cars[0]: {"rear": 1}}), actor(Kind.CAR, pose(9))
    assert ActorRenderer(empty).copied(state) is None
    assert ActorRenderer(empty, [donor]).copied(state) == cars[0]
    named = drawn(ActorRenderer(empty, [scene]), replace(state, looks_like=f"{scene.name}:{cars[1]}"))
    assert (named.instances == drawn(ActorRenderer(scene), replace(state, looks_like=cars[1])).instances).all()


def test_a_misspelt_actor_gets_a_suggestion(scene, best):
    with pytest.raises(InputError, match=f"Did you mean '{best.id}'"):
        drawn(ActorRenderer(scene), actor(Kind.CAR, pose(9), looks_like=best.id + "x"))


def test_a_pedestrian_without_photographs_wears_the_recorded_colours(scene):
    walker = next(each for each in scene.actors.values() if each.kind is Kind.PEDESTRIAN and len(each.points) > 200)
    points = walker.points.copy()
    points["rgb"] = np.where(points["xyz"][:, 2:] > 0.52 * walker.size[2], (150, 20, 20), (20, 20, 150))
    points["coloured"] = True
    actor_renderer = ActorRenderer(
        replace(scene, views=scene.views[:1], gaussians=None, actors={walker.id: replace(walker, points=points)})
    )
    canvas = drawn(actor_renderer, replace(walker.state_at(0), world_from_actor=pose(6), speed=0.0))
    rows = np.flatnonzero(canvas.instances.any(axis=1))
    chest, thighs = (rows[int(share * len(rows))] for share in (0.3, 0.65))
    assert canvas.rgb[chest][canvas.instances[chest] > 0].mean(axis=0) == pytest.approx((150, 20, 20), rel=0.35, abs=15)
    assert canvas.rgb[thighs][canvas.instances[thighs] > 0].mean(axis=0) == pytest.approx(
        (20, 20, 150), rel=0.35, abs=15
    )


def test_a_completer_shapes_the_body(copy, entries, best):
    taller = Hull.of(STYLES["van"], (best.size[0], best.size[1], best.size[2] + 0.2))
    calls = []

    def completer(points, size):
        calls.append((points.shape, size))
        return taller.rings(20, 80).reshape(-1, 3)

    alone = replace(copy, actors={best.id: best})
    build_models(alone, completer=completer)
    assert calls == [((len(best.points), 3), best.size)]
    assert read_index(copy.folder / "models")[1][best.id].size[2] > entries[best.id].size[2] + 0.1
    with pytest.raises(InputError, match="completer"):
        build_models(alone, completer=lambda points, size: points * np.nan)


def test_building_again_gives_the_same_model(copy, best):
    path = copy.folder / f"models/{best.number}.npz"
    build_models(copy)
    old = dict(np.load(path))
    build_models(copy)
    with np.load(path) as new:
        assert all(np.array_equal(new[name], old[name]) for name in old)


@pytest.mark.parametrize("name", ["models.json", "light.npz", "{}.npz"])
@pytest.mark.parametrize("damage", ["cut", "gone"])
def test_a_damaged_file_is_named(copy, best, name, damage):
    path = copy.folder / "models" / name.format(best.number)
    path.write_bytes(path.read_bytes()[:200]) if damage == "cut" else path.unlink()
    with pytest.raises(InputError, match=path.name):
        drawn(ActorRenderer(copy), replace(best.state_at(0), world_from_actor=pose(9)))


def test_a_mesh_that_points_outside_itself_is_refused(copy, best):
    path = copy.folder / f"models/{best.number}.npz"
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {"triangles_0": arrays["triangles_0"] + 10**6})
    with pytest.raises(InputError, match="do not agree"):
        drawn(ActorRenderer(copy), replace(best.state_at(0), world_from_actor=pose(9)))


def test_a_later_format_asks_for_an_upgrade(copy):
    (copy.folder / "models/models.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="Upgrade"):
        drawn(ActorRenderer(copy), actor(Kind.CAR, pose(9)))


def test_a_test_target_on_the_kitti_street_is_a_photograph(kitti_scene):
    borrowed = ActorRenderer(kitti_scene).copied(actor(Kind.CAR, size=(4.02, 1.71, 1.43)))
    assert read_index(kitti_scene.folder / "models")[1][borrowed].quality["rear"] > 0.65
