import pytest

from reindrive_scene.support.errors import InputError
from reindrive_scene.support.yaml_files import YamlModel, load_yaml


class Lens(YamlModel):
    name: str = "front"
    fps: float = 10


class Rig(YamlModel):
    lenses: list[Lens]


def lenses(tmp_path, text):
    (tmp_path / "rig.yaml").write_text(f"lenses: [{text}]")
    return [(lens.name, lens.fps) for lens in load_yaml(tmp_path / "rig.yaml", Rig).lenses]


def test_a_null_leaves_the_key_out_and_other_values_stay_as_written(tmp_path):
    found = lenses(tmp_path, "{name: null, fps: ~}, {name: 'null'}, {name: no, fps: 1e1}")
    assert found == [("front", 10), ("null", 10), ("no", 10)]


def test_merged_keys_give_way_to_a_sections_own(tmp_path):
    found = lenses(tmp_path, "&a {name: a, fps: 5}, &b {fps: 7}, {<<: *a, name: c}, {<<: [*b, *a]}")
    assert found[2:] == [("c", 5), ("a", 7)]
    with pytest.raises(InputError, match=r"line 1.*takes sections"):
        lenses(tmp_path, "{<<: a}")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_tab_separates_like_a_space_and_stays_in_text(tmp_path, encoding):
    lines = ["\t# Rig", "lenses:\t# two", "\t", "  - name:\t'a\t# b'\t", "    fps: 5\t\t# slow", "  - {\n\tfps:\t7}"]
    (tmp_path / "rig.yaml").write_bytes("\r\n".join(lines).encode(encoding))
    assert load_yaml(tmp_path / "rig.yaml", Rig).lenses == [Lens(name="a\t# b", fps=5), Lens(fps=7)]


def test_a_tab_that_indents_is_refused(tmp_path):
    (tmp_path / "rig.yaml").write_text("lenses:\n  - name: a\n\tfps: 5")
    with pytest.raises(InputError, match=r"line 3.*spaces, not tabs"):
        load_yaml(tmp_path / "rig.yaml", Rig)
