import cv2
import numpy as np
import pytest
import trimesh

from reindrive_scenarios.edits import load_edits
from reindrive_scenarios.staging import model_files, stage
from reindrive_scene.assets import model_files as reading
from reindrive_scene.assets.model_files import read_model_file
from reindrive_scene.geometry import pose
from reindrive_scene.render.actors import ActorRenderer
from reindrive_scene.state import Kind
from reindrive_scene.support.errors import InputError
from support import xosc
from support.actors import actor, drawn

CORNERS = "".join(f"v {x} {y} {z}\n" for z in (-100, 100) for y in (0, 120) for x in (-40, 40))
BOX = f"""mtllib box.mtl
{CORNERS}vt 0 0
vt 1 0
vt 1 1
vt 0 1
usemtl front
f 5/1 6/2 8/3 7/4
usemtl plain
f 1/1 2/1 4/1 3/1
f 1/1 3/1 7/1 5/1
f 2/1 4/1 8/1 6/1
f 3/1 4/1 8/1 7/1
"""
MATERIALS = "newmtl front\nKd 1 1 1\nmap_Kd front.png\nnewmtl plain\nKd 0.1 0.1 0.9\n"


def box(folder, save=str.encode, materials=MATERIALS):
    """In centimetres and blue, with a front that is red at its top left, as seen from ahead, and otherwise green."""
    folder.mkdir(exist_ok=True)
    image = np.full((16, 16, 3), (0, 200, 0), np.uint8)
    image[:8, :8] = 0, 0, 200
    cv2.imwrite(str(folder / "front.png"), image)
    (folder / "box.mtl").write_bytes(save(materials))
    (folder / "box.obj").write_bytes(save(BOX))
    return folder / "box.obj"


def quarters(scene, path, yaw):
    """The strongest channel in each quarter of the model's picture."""
    canvas = drawn(
        ActorRenderer(scene), actor(Kind.OBSTACLE, pose(7, yaw=yaw), size=(2, 0.8, 1.2), looks_like=str(path))
    )
    rows, columns = (np.quantile(each, (0.25, 0.75)).astype(int) for each in np.nonzero(canvas.instances))
    return "".join("rgb"[canvas.rgb[row, column].argmax()] for row in rows for column in columns)


@pytest.mark.parametrize("form", ["obj", "windows", "glb"])
def test_a_model_has_its_size_its_texture_and_its_front(scene, tmp_path, form):
    path = box(tmp_path / "my models")
    if form == "windows":
        materials = MATERIALS.replace("front.png", r"-s 1 1 1 C:\maps\FRONT.PNG")
        box(path.parent, lambda text: text.replace("\n", "\r\n").replace(" ", "\t").encode("utf-8-sig"), materials)
    elif form == "glb":
        trimesh.load_scene(path).scaled(0.01).export(path := path.with_suffix(".glb"))
    assert read_model_file(str(path), Kind.OBSTACLE).model.size == pytest.approx((2, 0.8, 1.2), abs=1e-3)
    assert (quarters(scene, path, np.pi), quarters(scene, path, 0)) == ("rggg", "bbbb")


def test_other_axes_can_be_named(tmp_path):
    size = read_model_file(f"{box(tmp_path)}#up=z,forward=-y", Kind.CAR).model.size
    assert size == pytest.approx((1.2, 0.8, 2), abs=1e-3)
    with pytest.raises(InputError, match="two different"):
        read_model_file(f"{box(tmp_path)}#up=z,forward=z", Kind.CAR)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("box.obj", b"", "box.obj: has 0 triangles"),
        ("box.obj", b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 9\n", "box.obj: is damaged"),
        ("box.obj", b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n", "box.obj: is flat"),
        ("box.glb", b"glTF\x02\0\0\0\xff", "box.glb: is damaged"),
        ("box.mtl", None, "needs 'box.mtl'"),
        ("front.png", None, "needs 'front.png'"),
        ("front.png", b"no picture", "cannot read 'front.png'"),
        ("front.png", bytes(30_000), "box.obj: may be at most"),
    ],
    ids=range(8),
)
def test_a_broken_or_huge_file_is_refused_by_name(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(reading, "MAX_BYTES", 20_000)
    path = box(tmp_path)
    (tmp_path / name).unlink() if content is None else (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_model_file(str(tmp_path / name if name.endswith("glb") else path), Kind.CAR)


def test_an_edit_file_names_looks(scene, tmp_path):
    path = box(tmp_path / "models")
    (tmp_path / "edits.yaml").write_text(
        "end: 0.5\nactors:\n  own: {insert: obstacle, looks_like: models/box.obj, place: {along: 22}}\n"
        "  cone: {insert: Cone, colour: '#0a14FF', place: {along: 25}}\n"
        "  wall: {insert: barrier, colour: Gray, place: {along: 28}}\n"
    )
    own, cone, wall = stage(scene, tmp_path / "edits.yaml").state_at(0).actors[:3]
    looks = [ActorRenderer(scene).look(each) for each in (own, cone, wall)]
    assert looks == ["file:box.obj", "built-in:cone", "built-in:barrier"]
    assert own.size == pytest.approx((2, 0.8, 1.2), abs=1e-3)
    assert (cone.kind, cone.colour, wall.size[1]) == (Kind.OBSTACLE, (10, 20, 255), 2.0)
    assert set(model_files(load_edits(tmp_path / "edits.yaml"))) == set(path.parent.iterdir())


def test_an_entity_is_drawn_with_its_model3d(scene, tmp_path):
    path = box(tmp_path / "models")
    lead = xosc.vehicle().replace("<Vehicle ", '<Vehicle model3d="models/box.obj" ')
    named = xosc.tag("Properties/Property", name="class_name", value="$what")
    declared = xosc.tag("ParameterDeclarations/ParameterDeclaration", name="what", parameterType="string", value="box")
    lead = lead.replace("</Vehicle>", f"{declared}{named}</Vehicle>")
    init = {"Ego": xosc.driving(10, 4), "Lead": xosc.driving(24, 4)}
    staging = stage(scene, xosc.write(tmp_path, init, objects={"Lead": lead}), window=(0, 2))
    assert staging.states()[0].actors[0].looks_like == staging.start().step(0.1).actors[0].looks_like == str(path)
    assert staging.states()[0].actors[0].class_name == staging.start().step(0.1).actors[0].class_name == "box"


@pytest.mark.parametrize(
    ("name", "kind", "height"),
    [("scopia/dog/dog.obj", Kind.OBSTACLE, 0.75), ("quaternius/human-male.glb", Kind.PEDESTRIAN, 1.83)],
)
def test_real_models_have_their_height(real_data, name, kind, height):
    assert read_model_file(str(real_data / "assets" / name), kind).model.size[2] == pytest.approx(height, abs=0.01)
