"""Chamfer distance of the completer on meshes that it never saw, beside its input, mirroring and the bare box.

Usage: python benchmarks/completion.py MESHES [--model small] [--steps N] [--folds N]

Without `--folds` it is one run of `reindrive train completion`. With it, every mesh is held out once, and
the last lines are the means over all meshes.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np

from reindrive_training.completion.completer import LearnedCompleter
from reindrive_training.completion.meshes import find_meshes
from reindrive_training.completion.training import train_completion


def show(figures: dict[str, float]) -> None:
    for name, figure in figures.items():
        print(f"  {name:<32} {figure:.4g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", type=Path)
    parser.add_argument("--model", default="small")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--folds", type=int)
    given = parser.parse_args()
    names = [mesh.name for mesh in find_meshes(given.meshes)]
    if given.folds is not None and not 2 <= given.folds <= len(names):
        parser.error(f"--folds must be from 2 to the number of meshes, {len(names)}")
    scores, mesh_counts = [], []
    for held_out in [names[fold :: given.folds] for fold in range(given.folds)] if given.folds else [[]]:
        with tempfile.TemporaryDirectory() as folder:
            started, cpu = time.perf_counter(), time.process_time()
            config = {"held_out": held_out, "evaluate_every": 10**9}
            results = train_completion(given.meshes, folder, model=given.model, steps=given.steps, config=config)
            took = f"{time.perf_counter() - started:.0f} s, {time.process_time() - cpu:.0f} CPU-seconds"
            inputs = json.loads(Path(folder, "training.json").read_bytes())["inputs"]
            print(f"Held out: {', '.join(inputs['held_out_meshes'])}. Trained in {took}")
            scores.append(results["evaluations"][-1])
            mesh_counts.append(len(inputs["held_out_meshes"]))
            show(scores[-1])
            complete, seconds = LearnedCompleter(folder), []
            for points in np.random.default_rng(0).uniform((-2, -1, 0), (2, 1, 1.5), (5, 5000, 3)):
                started = time.perf_counter()
                complete(points, (4, 2, 1.5))
                seconds.append(time.perf_counter() - started)
            show({"ms to complete a vehicle": 1000 * np.median(seconds)})
    if given.folds:
        print(f"All {len(names)} meshes")
        show({name: np.average([fold[name] for fold in scores], weights=mesh_counts) for name in scores[0]})


if __name__ == "__main__":
    main()
