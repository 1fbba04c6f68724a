"""The kernels' disk cache, as a developer meets it: edit a file, and run again."""

import os
import subprocess
import sys

FILES = {
    "shared.py": """
from typing import NamedTuple
STEP = 1

class Pair(NamedTuple):
    first: int
    second: int
""",
    "callee.py": """
from reindrive_scene.support.threads import lean_kernel
from shared import STEP

@lean_kernel
def grow(value):
    return value + STEP
""",
    "caller.py": """
from callee import grow
from reindrive_scene.support.threads import kernel

@kernel
def run(pair, array, index):
    return grow(pair.first) + array[index]
""",
    "main.py": """
import numpy as np
from caller import run
from shared import Pair

try:
    print(run(Pair(first=10, second=20), np.zeros(4, int)[:2], 3), "cached" if run.stats.cache_hits else "compiled")
except IndexError:
    print("out of range")
""",
}


def test_the_cache_follows_other_files_and_keeps_bounds_checks_apart(tmp_path):
    def run(checked="0"):
        environment = os.environ | {"NUMBA_BOUNDSCHECK": checked}
        command = [sys.executable, "-B", "main.py"]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True, timeout=120).strip()

    def edit(name, old, new):
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))

    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    assert [run(), run(checked="1"), run()] == ["11 compiled", "out of range", "11 cached"]
    edit("callee.py", "+ STEP", "- STEP")
    assert run() == "9 compiled"
    edit("shared.py", "STEP = 1", "STEP = 2")
    assert run() == "8 compiled"
    edit("shared.py", "first: int\n    second: int", "second: int\n    first: int")
    assert run() == "8 compiled"
