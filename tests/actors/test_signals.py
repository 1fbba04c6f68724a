from dataclasses import replace

import numpy as np
import pytest

from reindrive_scenarios.edits import Edits
from reindrive_scenarios.staging import stage
from reindrive_scene.geometry import pose
from reindrive_scene.render.actors import ActorRenderer
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.state import Kind, Lights
from support import xosc
from support.actors import CAMERA, actor, drawn


@pytest.fixture(scope="module")
def actor_renderer(scene):
    return ActorRenderer(scene)


def lit_pixels(actor_renderer, state, lights):
    """The columns and the mean colour of the pixels that these lights brighten."""
    dark, lit = (drawn(actor_renderer, replace(state, lights=each)).rgb.astype(int) for each in (Lights.NONE, lights))
    rows, columns = np.nonzero((lit - dark).max(axis=2) > 60)
    return columns, lit[rows, columns].sum(axis=0) / max(len(rows), 1)


@pytest.mark.parametrize("looks_like", ["built-in", None])
@pytest.mark.parametrize("kind", [Kind.CAR, Kind.TRUCK, Kind.MOTORCYCLE])
def test_lamps_light_in_their_colour_and_on_their_side(actor_renderer, kind, looks_like):
    state = actor(kind, pose(7 if kind is Kind.MOTORCYCLE else 13), looks_like=looks_like)
    columns, (red, green, _) = lit_pixels(actor_renderer, state, Lights.BRAKE)
    assert columns.min() < CAMERA.cx < columns.max() and red > max(150, 2.2 * green)
    for light, side in ((Lights.LEFT, -1), (Lights.RIGHT, 1)):
        columns, (red, green, blue) = lit_pixels(actor_renderer, state, light)
        assert side * (columns.mean() - CAMERA.cx) > 1 and red > green > 1.3 * blue


def test_lamps_shine_neither_through_their_car_nor_through_a_wall(actor_renderer):
    oncoming = actor(Kind.CAR, pose(12, yaw=np.pi), looks_like="built-in")
    assert not len(lit_pixels(actor_renderer, oncoming, Lights.BRAKE)[0])
    assert len(lit_pixels(actor_renderer, oncoming, Lights.HEAD)[0])
    canvas = Canvas.blank(CAMERA, CAMERA.ego_from_camera, colour=True)
    canvas.inverse_depth[:] = 1 / 5
    actor_renderer.draw(canvas, [(1, actor(Kind.CAR, pose(12), lights=Lights.BRAKE))])
    assert not canvas.rgb.any()


def test_wheels_roll_without_slipping_and_only_the_front_ones_steer(actor_renderer):
    state = actor(Kind.CAR, pose(7, yaw=np.pi / 2), size=(4.65, 1.82, 1.45), looks_like="saloon", speed=1.0)

    def changed(**fields):
        first, second = (drawn(actor_renderer, each).rgb.astype(int) for each in (state, replace(state, **fields)))
        return np.nonzero(np.abs(first - second).max(axis=2) > 40)[1]

    rolled = changed(travelled=0.1)
    assert rolled.min() < CAMERA.cx - 60 and rolled.max() > CAMERA.cx + 60
    assert len(changed(travelled=2 * np.pi * 0.32)) < 0.05 * len(rolled)
    assert changed(steering=0.4).max() < CAMERA.cx


def lights_of(states, name):
    return {round(state.time, 2): each.lights for state in states for each in state.actors if each.id == name}


def test_edits_brake_and_indicate(scene):
    car = {"insert": "car", "place": {"along": 22, "left": 0}, "speed": 3}
    car |= {"speed_change": {"to": 0, "start": 1, "duration": 0.6}, "lights": {"name": "left", "start": 0.5}}
    edits = Edits.model_validate({"end": 2.4, "ego": {"speed": 1}, "actors": {"new": car}})
    lights = lights_of(stage(scene, edits).states(0.1), "new")
    assert [time for time, lit in lights.items() if lit & Lights.BRAKE] == [t for t in lights if t >= 1.1]
    assert [time for time, lit in lights.items() if lit & Lights.LEFT][:6] == [0.5, 0.6, 0.7, 0.8, 1.2, 1.3]


def test_hazard_lights_make_a_parked_car_an_edited_one(scene):
    parked = next(each.id for each in scene.actors.values() if each.parked and each.kind.is_vehicle)
    for edit, lights in (({}, Lights.NONE), ({"lights": "Hazard"}, Lights.HAZARD)):
        state = stage(scene, Edits.model_validate({"actors": {parked: edit}})).state_at(0.0).actors[0]
        assert (state.lights, scene.is_unedited(state, 0)) == (lights, not edit)


def test_a_cut_in_indicates_and_steers_towards_the_lane(scene):
    staging = stage(scene, "cut-in")
    towards = -1 if staging.parameters["side"] == "left" else 1
    states = [state.actors[0] for state in staging.states()]
    assert {each.lights & Lights.HAZARD for each in states} == {0, Lights.LEFT if towards > 0 else Lights.RIGHT}
    steering = towards * np.array([each.steering for each in states])
    assert steering.max() > 0.03 and steering.argmax() < steering.argmin()


@pytest.mark.parametrize("closed_loop", [False, True])
def test_a_file_switches_lamps_and_its_braking_shows(scene, tmp_path, closed_loop):
    def switch(lamp, mode):
        parts = xosc.tag("LightType/VehicleLight", vehicleLightType=lamp), xosc.tag("LightState", mode=mode)
        return xosc.tag("PrivateAction/AppearanceAction/LightStateAction", *parts)

    events = (
        xosc.event("slow", xosc.speed(0, "linear", 4, "rate"), xosc.after(0.5)),
        xosc.event("beam", switch("lowBeam", "on"), xosc.after(1)),
        xosc.event("broken", switch("brakeLights", "off"), xosc.after(2)),
    )
    init = {"Ego": xosc.driving(10, 4), "Lead": xosc.driving(24, 4)}
    staging = stage(scene, xosc.write(tmp_path, init, xosc.act("Lead", *events)), window=(0, 2.5))
    stepper = staging.start()
    states = [stepper.step(0.1) for _ in range(24)] if closed_loop else staging.states(0.1)[1:]
    lights = list(lights_of(states, "Lead").values())
    expected = [Lights.NONE, Lights.BRAKE, Lights.BRAKE | Lights.HEAD, Lights.BRAKE | Lights.HEAD, Lights.HEAD]
    assert [lights[step] for step in (2, 7, 12, 17, 22)] == expected
