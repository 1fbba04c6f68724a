"""The generator behind `render`, on a real drive."""

from reindrive.rendering import render


def test_a_seed_reproduces_a_rendered_drive(kitti_scene, open_small, tmp_path):
    generator = open_small(steps=1, guidance=1)

    def images(folder, seed):
        run = render(kitti_scene, tmp_path / folder, size="50x18", fps=2, generator=generator, seed=seed)
        assert run["generator"] == generator.name
        return [path.read_bytes() for path in sorted((tmp_path / folder).glob("*/rgb/*.png"))]

    first = images("first", 3)
    assert len(set(first)) >= 10
    assert first == images("again", 3) != images("other", 4)
