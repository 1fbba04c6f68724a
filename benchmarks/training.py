"""What SFT learnt, what RL did by measures that its reward never saw, and the speed of scoring and loading.

    python benchmarks/training.py SCENE... --sft DIR --reward DIR [--rl DIR ...] [--sheet FILE.png]

The folders are those of the recipe in docs/training.md. Times are CPU seconds.
"""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from reindrive_training.core.folder import read_run
from reindrive_training.core.loop import Trainer
from reindrive_training.core.run import local_run, random_source
from reindrive_training.data.clips import psnr, vehicle_psnr
from reindrive_training.data.footage import Footage, held_out_clip, scene_folders
from reindrive_training.features import Backbone
from reindrive_training.preference.augment import sharpness
from reindrive_training.preference.model import Heads
from reindrive_training.rl.conditions import staged_condition
from reindrive_training.rl.objective import by_area
from reindrive_training.rl.training import RlSettings
from reindrive_training.sft.training import Sft, SftSettings
from reindrive_training.trainable import TrainableGenerator, model_name

GROUP = 16
FRESH_CONDITIONS = 20
FRESH_WINDOWS = 96
WHOLE_CLIPS = 8
VEHICLE_CLASSES = [436, 468, 511, 609, 627, 654, 656, 661, 675, 705, 717, 734, 751, 817, 864, 867]
"""ImageNet's cars, vans and trucks."""


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def after_sft(run, footage, model):
    """On held-out frames: windows other than the run's own evaluation clips, and whole frames."""
    trained, first = TrainableGenerator.open(run, model), run.settings.evaluation_clips
    untrained = TrainableGenerator.open(run, "small", **trained.card.model_dump())
    for name, count, crop in (("windows", FRESH_WINDOWS, run.settings.crop), ("whole frames", WHOLE_CLIPS, None)):
        rows = {}
        for index in range(first, first + count):
            reel, take = footage.draw(footage.held_out, random_source(0, "held out", index), on_vehicle=bool(crop))
            clip = take.clip(crop)
            videos = [trained.generate(clip, index), untrained.generate(clip, index), clip.pseudo]
            videos.append(np.broadcast_to(clip.reference, clip.pseudo.shape))
            for part in ("all", reel.log):
                rows.setdefault(part, []).append([psnr(video[1:], clip.recorded[1:]) for video in videos])
        for part, figures in rows.items():
            means = "PSNR {:.2f}, untrained {:.2f}, pseudo-images {:.2f}, reference {:.2f}"
            print(f"{name}, {part} ({len(figures)}): {means.format(*np.mean(figures, axis=0))}")


def loading(run, footage, model):
    policy = TrainableGenerator.open(run, model)
    policy.unfreeze("full", rank=0, alpha=0)
    task, steps = Sft(run, run.settings, policy, footage), 50
    cold, _ = timed(lambda: [list(task.batches(step)) for step in range(steps)])
    warm, batches = timed(lambda: [list(task.batches(step)) for step in range(steps, 2 * steps)])
    task.batches, trainer = batches.__getitem__, Trainer(run, task)
    learning, _ = timed(lambda: [trainer.update() for _ in range(steps)])
    samples = steps * run.settings.batch_size
    print(f"loader: {samples / warm:.0f} samples a second")
    print(f"loader, in the first {steps} steps, which render the frames: {samples / cold:.0f} ({cold:.0f} s)")
    print(f"model: {samples / learning:.0f} samples a second")
    whole = Footage([reel.folder for reel in footage.training[:1]], SftSettings(held_out=0, frames=25))
    seconds, _ = timed(whole.draw, whole.training, np.random.default_rng(0))
    print(f"one worker at the paper's size: {25 / seconds:.1f} frames a second")


def scoring(policy, clip, backbone, heads):
    videos = policy.decode(policy.sample(policy.clip_control(clip), range(GROUP)))
    crops, pairs = [clip.boxes[0].cut(video) for video in videos], list(itertools.combinations(range(GROUP), 2))
    backbone(crops[:2])
    once, chances = timed(lambda: heads.all_pairs(backbone(crops)[None])[0])
    each, logits = timed(lambda: [heads.pairwise_logit(*backbone([crops[i], crops[j]])) for i, j in pairs])
    gap = max(abs(chances[pair] - logit.sigmoid()) for pair, logit in zip(pairs, logits, strict=True))
    print(f"scoring {GROUP}: {once:.2f} s, pair by pair {each:.2f} s: {each / once:.1f}x, the same to {gap:.0e}")


def after_rl(run, folders, arguments, backbone, heads):
    """On corner cases and noise that RL did not train on."""
    import timm

    classifier = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    mean, deviation = (255 * torch.tensor(classifier.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    settings = RlSettings(**read_run(arguments.rl[0])["settings"])
    clips = [staged_condition(folders, settings, settings.conditions + k)[1] for k in range(FRESH_CONDITIONS)]
    boxes = [(index, box) for index, clip in enumerate(clips) for box in clip.boxes]
    areas, columns = torch.tensor([float(box.area) for _, box in boxes]), [[clip.pseudo[2] for clip in clips]]
    columns.append([clip.recorded[2] for clip in clips])
    before = None
    for folder in (arguments.sft, *arguments.rl):
        policy = TrainableGenerator.open(run, model_name(folder))
        videos = [policy.generate(clip, 1) for clip in clips]
        crops = [box.cut(videos[index]) for index, box in boxes]
        vectors = backbone(crops)
        before = vectors if before is None else before
        squares = torch.from_numpy(np.stack([Image.fromarray(crop).resize((96, 96)) for crop in crops]))
        chances = classifier((squares.permute(0, 3, 1, 2) - mean) / deviation).softmax(1)
        print(
            f"{folder}: equation 4 {by_area(heads.pairwise_logit(vectors, before).sigmoid(), areas):.3f}, "
            f"PSNR against the drawn vehicles {np.mean(list(map(vehicle_psnr, videos, clips))):.2f}, "
            f"ResNet-18's chance of a vehicle {chances[:, VEHICLE_CLASSES].sum(1).mean():.4f}, "
            f"brightness {np.mean([crop.mean() for crop in crops]):.1f}, "
            f"sharpness {np.mean(list(map(sharpness, crops))):.1f}"
        )
        columns.append([video[2] for video in videos])
    if arguments.sheet:
        Image.fromarray(np.vstack([np.hstack(column) for column in columns])).save(arguments.sheet)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+")
    parser.add_argument("--sft", type=Path, required=True)
    parser.add_argument("--reward", type=Path, required=True)
    parser.add_argument("--rl", type=Path, nargs="*", default=[])
    parser.add_argument("--sheet", type=Path, help="rows: pseudo-images, drawings, SFT, then each RL run")
    arguments = parser.parse_args()
    folders, settings = scene_folders(arguments.scenes), SftSettings(**read_run(arguments.sft)["settings"])
    run, footage, heads = local_run(arguments.sft, settings), Footage(folders, settings), Heads.load(arguments.reward)
    if run.device.type != "cpu":
        parser.error("this one measures the CPU. Set CUDA_VISIBLE_DEVICES to nothing")
    backbone, model = Backbone(heads.card.backbone, side=heads.card.side), model_name(arguments.sft)
    with torch.no_grad():
        after_sft(run, footage, model)
        if arguments.rl:
            after_rl(run, folders, arguments, backbone, heads)
        scoring(TrainableGenerator.open(run, model), held_out_clip(footage, 0), backbone, heads)
    loading(run, Footage(folders, settings), model)


if __name__ == "__main__":
    main()
