"""Every example in the manual, followed page by page in a checkout after `make demo`.

Following them takes minutes, so it is done only with REINDRIVE_SLOW_TESTS=1.
"""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import typer
import yaml

from reindrive import pose
from reindrive.cli import app
from support.manual import ROOT, examples_of, run, save

PAGES = ["README", *sorted(path.stem for path in ROOT.glob("docs/*.md"))]
PACKAGES = ("simulator", "training", "generator", "scenarios", "scene", "carla_bridge")
ELSEWHERE = {
    r"tcp://|reindrive serve|reindrive_bridge\.client": "tests/bridge/test_pages.py starts their servers",
    r"http://|grpc://": "tests/driving/test_model_servers.py has their servers",
    r"import carla": "tests/carla_plugin has the stand-in for CARLA's server",
    r"vace": "tests/vace/test_manual.py has a small model in place of the weights",
    r"train completion|--completer|train_completion": "tests/completion has meshes",
    r"--ray ": "tests/jobs/test_endurance.py has a cluster",
    r"evaluate (lane-change|vehicle-shift)(?!.*--judge)|evaluate_lane": "tests/evaluation has stand-ins for the judges",
    r"/data/|my-street|\.mcap|car-park|(?<!neuro)ncap": "they read a user's own files",
}
"""Examples that match these are run by other tests. Here their commands' options are only parsed."""

slow = pytest.mark.skipif(not os.environ.get("REINDRIVE_SLOW_TESTS"), reason="REINDRIVE_SLOW_TESTS is not set")


def is_elsewhere(text):
    return any(re.search(pattern, text) for pattern in ELSEWHERE)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    run(["reindrive", "demo", "-o", "demo"], folder)
    return folder / "demo"


@pytest.fixture
def checkout(demo, tmp_path):
    for name in ("examples", *PACKAGES):
        shutil.copytree(ROOT / name, tmp_path / name)
    (tmp_path / "demo").symlink_to(demo)
    road = np.random.default_rng(0).uniform((-30, -10, 0), (30, 10, 0), (20000, 3))
    jpeg = cv2.imencode(".jpg", np.full((200, 320, 3), 128, np.uint8))[1]
    frames = {f"{name}{number}": each for number in range(3) for name, each in (("scan", road), ("jpeg", jpeg))}
    np.savez(tmp_path / "drive.npz", poses=[pose(x) for x in range(3)], **frames)
    return tmp_path


@slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("page", [page for page in PAGES if examples_of(page)])
def test_a_page_can_be_followed(page, checkout):
    environment, script = {}, ""
    for example in examples_of(page):
        if example.file:
            save(example, checkout)
            if Path(example.file).parts[0] in PACKAGES:
                environment["PYTHONPATH"] = os.pathsep.join(str(checkout / name) for name in PACKAGES)
        elif example.language == "python" and not is_elsewhere(example.text):
            script += example.text
        elif example.language == "sh":
            for words in example.commands:
                is_ours = words[0] == "reindrive" or (words[0] == "python" and words[1].startswith("examples/"))
                if is_ours and not is_elsewhere(shlex.join(words)):
                    # A detector takes seconds a frame on a CPU, and the last of two options counts.
                    run([*words, "--length", "3"] if "--length" in words else words, checkout, **environment)
    (checkout / "page.py").write_text(script)
    run(["python", "page.py"], checkout)


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_commands_parse_and_its_files_load(page):
    for example in examples_of(page):
        if example.language == "python":
            compile(example.text, page, "exec")
        elif example.language in ("yaml", "json"):
            assert isinstance((yaml.safe_load if example.language == "yaml" else json.loads)(example.text), dict)
        for words in example.commands if example.language == "sh" else ():
            command, (program, *arguments) = typer.main.get_command(app), words
            if program == "reindrive":
                while hasattr(command, "commands"):
                    command = command.commands[arguments.pop(0)]
                command.make_context(program, arguments)


@pytest.mark.parametrize("page", [*PAGES, "../CHANGELOG"])
def test_a_pages_links_lead_somewhere(page):
    path = ROOT / ("README.md" if page == "README" else f"docs/{page}.md")
    text = re.sub(r"```.*?```", "", path.read_text(), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = path.parent / name if name else path
        assert target.exists(), f"{page} links to {name}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            anchors = [re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in anchors, f"{page} links to {name}#{anchor}"
