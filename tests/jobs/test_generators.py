import json
import os

import pytest

from reindrive.jobs import run_job
from reindrive_generator.reproject import Reproject
from reindrive_scene.support.errors import InputError
from support.bridge import serving
from support.jobs import finished_runs, write_job


def test_a_server_with_other_weights_is_not_mixed_in(scene, tmp_path, monkeypatch):
    with serving() as address:
        assert run_job(write_job(tmp_path, scene, generator=address), tmp_path / "out").new == 1
        monkeypatch.setattr(Reproject, "name", "retrained")
        with pytest.raises(InputError, match=r"made by 'reproject'.*now 'retrained'"):
            run_job(write_job(tmp_path, scene, generator=address, seeds=[0, 1]), tmp_path / "out")
    assert len(finished_runs(tmp_path / "out")) == 1


@pytest.mark.skipif(not os.environ.get("REINDRIVE_SLOW_TESTS"), reason="REINDRIVE_SLOW_TESTS is not set")
def test_samples_trace_back_to_their_weights(scene, tmp_path, monkeypatch):
    pytest.importorskip("diffusers")
    from support.small_vace import save_small_vace

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    save_small_vace(tmp_path / "model")
    options = {"model": "model", "steps": 1, "device": "cpu"}
    summary = run_job(
        write_job(tmp_path, scene, generator="vace", generator_options=options, seeds=[0, 1]), tmp_path / "out"
    )
    assert (summary.new, summary.errors) == (2, [])
    images = json.loads((tmp_path / "out" / "coco" / "annotations.json").read_text())["images"]
    assert all(image["generator"].startswith("vace") and len(image["weights"]) == 16 for image in images)
    assert len({(tmp_path / "out" / "coco" / image["file_name"]).read_bytes() for image in images}) == 4


LEAKY = """
from reindrive import Generator

class Leaky(Generator):
    name, channels = "leaky", frozenset()

    def __init__(self, token):
        self.token = token

    def stream(self, *, seed=0):
        raise ConnectionError(f"401 for {self.token}")
"""


def test_a_secret_that_a_generator_s_error_quotes_reaches_no_file(scene, tmp_path):
    (tmp_path / "leaky.py").write_text(LEAKY)
    job = write_job(tmp_path, scene, generator="leaky.py:Leaky", generator_options={"token": "sesame-7731"})
    summary = run_job(job, tmp_path / "out", workers=1)
    assert [reason for _, reason in summary.errors] == ["ConnectionError: 401 for <hidden>"]
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert sum(b"401 for <hidden>" in path.read_bytes() for path in files) == 2
    assert not [path for path in files if b"sesame-7731" in path.read_bytes()]
