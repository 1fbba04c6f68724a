"""Runs a toolkit's nuScenes converter with this dataset's splits, where it would use nuScenes' own lists of scenes.

    python with_splits.py SCRIPT.py [ARGUMENTS]
    python with_splits.py MODULE [ARGUMENTS]

Each nuScenes export holds a copy, which runs in the toolkit's environment.
"""

import json
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    from nuscenes.utils import splits

    if len(sys.argv) < 2:
        sys.exit(__doc__)
    scenes = json.loads((Path(__file__).parent / "v1.0-trainval" / "splits.json").read_text())
    splits.train = splits.mini_train = scenes.get("reindrive_train", [])
    splits.val = splits.mini_val = scenes.get("reindrive_val", [])
    del sys.argv[0]
    sys.path[0] = ""  # As `python -m` has it: the toolkit's checkout is the working folder.
    if sys.argv[0].endswith(".py"):
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
