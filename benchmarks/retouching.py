"""Frames a second of the small model at 832x480, in lockstep and with rendering included, beside `reproject`.

    python benchmarks/retouching.py SCENE... [--model DIR]

Without a model it uses an untrained one, which takes the same time. Each case is run once beforehand.
"""

import argparse
import time
from pathlib import Path

from reindrive import LiveCamera, Renderer, Scene, open_generator, stage
from reindrive_generator.vace.retoucher import Retoucher
from reindrive_generator.vace.retouching import Retouching

CASES = {
    "2 m to the left": {"shift": 2.0},
    "lead-collision": {"scenario": "lead-collision"},
    "spin": {"scenario": "spin"},
}
FRAMES = 20


def rate(live: LiveCamera, states: list) -> float:
    start = time.perf_counter()
    for state in states:
        live.step(state)
    return len(states) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+", type=Path)
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    untrained = Retouching(Retoucher(antialiased=True), "untrained")
    small = open_generator("vace", model=arguments.model) if arguments.model else untrained
    for scene in map(Scene.open, arguments.scenes):
        renderer, camera = Renderer(scene), scene.cameras[0].resized(832, 480)
        for name, case in CASES.items():
            states = stage(scene, **case).states()[-FRAMES:]
            _, ours, plain = (
                rate(LiveCamera(renderer, each, camera), states) for each in (small, small, open_generator())
            )
            print(f"{scene.name}, {name}: {ours:.1f} fps, reproject {plain:.1f}", flush=True)


if __name__ == "__main__":
    main()
