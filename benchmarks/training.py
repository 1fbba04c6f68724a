"""Does the small model improve on `reproject`, and does RL improve on SFT, on a drive that training never saw?

    python benchmarks/training.py TEST_SCENE --train SCENE... -o FOLDER [--seeds 0 1 2] [--only sft preference rl]

It trains each stage for each seed with the defaults of `--model small`, or continues the runs in FOLDER. Intervals are
95%, from a bootstrap over both the seeds and the test's vehicles, frames or cases. Times are CPU seconds.

sft         The test drive is rendered without the images of the frame in question.
            Vehicles: each is drawn as an inserted copy of itself, cut out with a margin, and compared with the
            photograph, in PSNR and in the distance between mid-level features: DINOv2's, which SFT reads only with
            a critic, and ResNet-50's, which no training uses. Whole frames: as recorded, and with those copies.
            Flicker: that of flicker.py, and the same on the vehicles of corner cases, warped by their own motion.
preference  The paper's pairs from the test drive's main camera, at all frames but where two versions are the same.
            They are also split by whether the better crop had its conditions. Then `sharper` and `softer` pairs.
rl          Spins, turns and rollovers on the test drive. The judge is ResNet-50, which neither the reward nor SFT's
            loss uses: the mean cosine distance from a vehicle's crop to the five nearest photographs of that drive's
            vehicles. RL must lower it against both SFT and shuffled rewards. Second comes the same network's chance
            that the crop shows a vehicle. To show where a gain is lost, the judge also scores a group of SFT's
            candidates for each case: the one that the reward likes best, and the one that it likes best itself.
"""

import argparse
import functools
import gc
import itertools
import time
from dataclasses import replace
from pathlib import Path

import cv2
import flicker
import numpy as np
import timm
import torch
from transformers import AutoModel

from reindrive import Channel, Renderer, Scene, open_generator, stage, train_preference, train_rl, train_sft
from reindrive_generator.frames import render_frames
from reindrive_generator.vace.retouching import Retouching
from reindrive_scene.geometry import invert
from reindrive_training.core.folder import read_run
from reindrive_training.core.run import local_run, random_source
from reindrive_training.data.clips import photograph, psnr, training_camera, vehicle_boxes
from reindrive_training.data.footage import Footage
from reindrive_training.data.redrawing import every_other_stretch
from reindrive_training.features import Backbone
from reindrive_training.preference.model import Heads
from reindrive_training.preference.pairs import KINDS, PairMaker
from reindrive_training.preference.training import PreferenceSettings
from reindrive_training.rl.conditions import staged_condition
from reindrive_training.rl.training import RlSettings
from reindrive_training.trainable.models import model_name, open_policy
from reindrive_training.vehicles import INSTANCES, VehicleFinder

SIZE, SIDE, MARGIN, LEAST_HEIGHT = (832, 480), 112, 0.15, 32
EVERY, TEST_CLIPS, TEST_CASES, NEAREST, CANDIDATES = 4, 60, 24, 5, 8
FLICKER_CASES, FLICKER_FRAMES = ("spin", "left-turn"), 10
VEHICLE_CLASSES = [436, 468, 511, 609, 627, 654, 656, 661, 675, 705, 717, 734, 751, 817, 864, 867]
"""ImageNet's cars, vans and trucks."""


def interval(values, groups=None, form="+.3f"):
    """Of the mean of (seeds, items) `values`. Items of one group, such as a vehicle's crops, are drawn together."""
    values, random = np.asarray(values, float), np.random.default_rng(0)
    members = np.unique(range(values.shape[1]) if groups is None else groups, return_inverse=True)[1]
    seeds, weights = (random.multinomial(n, [1 / n] * n, 4000) for n in (len(values), members.max() + 1))
    means = (seeds @ values * weights[:, members]).sum(1) / (len(values) * weights[:, members].sum(1))
    low, high = np.percentile(means, [2.5, 97.5])
    each = ", ".join(f"{mean:{form}}" for mean in values.mean(1))
    return f"{values.mean():{form}} [{low:{form}}, {high:{form}}] (seeds: {each})"


def trained(function, scenes, folder, **options):
    start = time.process_time()
    function(scenes, folder, **options)
    gc.collect()  # of its rendered frames
    print(f"{folder}: {time.process_time() - start:.0f} s", flush=True)
    return folder


def squares(crops):
    pixels = np.stack([cv2.resize(crop, (SIDE, SIDE), interpolation=cv2.INTER_AREA) for crop in crops])
    return torch.from_numpy((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float().permute(0, 3, 1, 2)


@functools.cache
def dinov2():
    network = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    network.encoder.layer = network.encoder.layer[:6]
    return network


@functools.cache
def resnet50():
    return timm.create_model("resnet50.a1_in1k", pretrained=True).eval()


@torch.no_grad()
def patch_features(crops):
    """(crops, patches, width) for each network."""
    pixels = squares(crops)
    (maps,) = resnet50().forward_intermediates(pixels, indices=[3], stop_early=True, intermediates_only=True)
    return {"DINOv2": dinov2()(pixels).last_hidden_state[:, 1:], "ResNet-50": maps.flatten(2).mT}


def with_margin(box, image):
    pad = round(MARGIN * (box.bottom - box.top))
    return image[max(box.top - pad, 0) : box.bottom + pad, max(box.left - pad, 0) : box.right + pad]


def withheld_views(scene):
    """For some views: the photograph, the conditions as recorded, those with copies, and the copies' boxes."""
    holding, lacking = (Renderer(every_other_stretch(scene, 1, parity)) for parity in (0, 1))
    for view in scene.views:
        if view.frame % EVERY == 0:
            camera = training_camera(view.camera, SIZE, (16, 16))
            world_from_ego = view.world_from_camera @ invert(view.camera.ego_from_camera)
            state = replace(scene.state_at(view.time), world_from_ego=world_from_ego)
            copies = (replace(each, id=f"new {each.id}", looks_like=each.id) for each in state.actors)
            redrawn = replace(state, actors=tuple(copies))
            plain, drawn = (lacking.conditions(camera, each, Retouching.channels) for each in (state, redrawn))
            boxes = [box for box in vehicle_boxes(redrawn, drawn.instances) if box.bottom - box.top >= LEAST_HEIGHT]
            yield photograph(holding, camera, state), plain, drawn, boxes


def picture_scores(views, generator):
    stream = generator.stream()
    truths, plain, drawn = zip(*((truth, stream.step(a), stream.step(b)) for truth, a, b, _ in views), strict=True)
    places = [(index, box) for index, view in enumerate(views) for box in view[3]]
    made, wanted = ([with_margin(box, images[index]) for index, box in places] for images in (drawn, truths))
    ours, theirs = patch_features(made), patch_features(wanted)
    apart = {name: 100 - 100 * torch.cosine_similarity(ours[name], theirs[name], dim=-1).mean(1) for name in ours}
    return {
        "vehicles, PSNR": list(map(psnr, made, wanted)),
        **{f"vehicles, {name}'s distance x 100": each.tolist() for name, each in apart.items()},
        "whole frames as recorded, PSNR": list(map(psnr, plain, truths)),
        "whole frames with copies, PSNR": list(map(psnr, drawn, truths)),
    }


def flicker_scores(scene, generators):
    """(generators, pairs of frames), on the street from 2 m to the left and on the corner cases' vehicles."""
    channels, camera = Retouching.channels | {Channel.DEPTH}, scene.cameras[0].resized(*SIZE)
    videos = [("flicker, street", flicker.frames_aside(scene, 2.0, channels)[:FLICKER_FRAMES], None)]
    for case in FLICKER_CASES:
        staging = stage(scene, case, parameters={"distance": 14})
        states = staging.states()
        states = states[len(states) // 2 :][:FLICKER_FRAMES]
        frames = list(render_frames(Renderer(scene), open_generator(), camera, states, channels=channels))
        videos.append(("flicker, vehicles", frames, next(iter(staging.actor_ids))))
    scores = [{} for _ in generators]
    for name, frames, actor in videos:
        for score, generator in zip(scores, generators, strict=True):
            shown = [replace(frame, rgb=generator.stream().step(frame.conditions)) for frame in frames]
            found = [flicker.difference(*pair, actor)[0] for pair in itertools.pairwise(shown)]
            score.setdefault(name, []).extend(filter(np.isfinite, found))
    return scores


def after_sft(scene, models):
    views = list(withheld_views(scene))
    vehicles = [box.actor for view in views for box in view[3]]
    print(f"{len(views)} frames, with {len(vehicles)} crops of {len(set(vehicles))} vehicles")
    generators = [open_generator(), *(open_generator("vace", model=model) for model in models)]
    before, *after = (
        picture_scores(views, generator) | flickers
        for generator, flickers in zip(generators, flicker_scores(scene, generators), strict=True)
    )
    for name, values in before.items():
        change = interval(
            np.subtract([each[name] for each in after], values), vehicles if "vehicles," in name else None
        )
        print(f"{name}: reproject {np.mean(values):.3f}, change {change}", flush=True)


def backbone_of(heads):
    return Backbone(heads.card.backbone, side=heads.card.side, layers=heads.card.layers)


@torch.no_grad()
def after_preference(scene, models, rewards):
    no_others = dict.fromkeys(("augmented_pairs", "blurred_pairs", "sharpened_pairs", "photograph_pairs"), 0)
    no_others |= {"only_photographs": False}
    settings = PreferenceSettings(**read_run(rewards[0])["settings"] | no_others | {"cameras": scene.cameras[0].name})
    run, footage = local_run(rewards[0], settings), Footage([scene.folder], settings, "rendered")
    footage.prepare(TEST_CLIPS)
    backbone, finder = backbone_of(Heads.load(rewards[0])), VehicleFinder(INSTANCES, "cpu")
    all_held_out = settings.model_copy(update={"held_out": 1})
    for model, reward in zip(models, rewards, strict=True):
        make = PairMaker(all_held_out, footage, open_policy(run, model_name(model)), finder, backbone)
        pairs = make([random_source(0, "test", clip) for clip in range(TEST_CLIPS)])
        rows, vectors = pairs["rows"], pairs["vectors"].float()
        correct = 100 * (Heads.load(reward).pairwise_logit(vectors[rows[:, 0]], vectors[rows[:, 1]]) > 0)
        sets = {kind: rows[:, 2] == KINDS.index(kind) for kind in ("plain", "sharper", "softer")}
        neither = torch.isin(rows[:, 0], rows[:, 1])  # its better crop is the worse of another pair
        sets |= {"plain, one has conditions": sets["plain"] & ~neither, "plain, neither has": neither}
        # Which pairs exist depends a little on the model, so each seed has its own interval.
        for name, own in sets.items():
            found = interval(correct[own][None], rows[own, 4], ".1f")
            print(f"{reward}, {name}, {int(own.sum())} pairs of {len(rows[own, 4].unique())} vehicles: {found}")


@torch.no_grad()
def after_rl(scene, arms, rewards, sheet):
    settings = RlSettings(**read_run(arms["rl"][0])["settings"] | {"seed": 1000})
    run = local_run(arms["rl"][0], settings)
    judge = resnet50()

    def judged(crops):
        maps = judge.forward_features(squares(crops))
        chances = judge.forward_head(maps).softmax(1)[:, VEHICLE_CLASSES].sum(1)
        return torch.nn.functional.normalize(maps.mean((2, 3))), chances

    real, _ = judged([with_margin(box, truth) for truth, _, _, boxes in withheld_views(scene) for box in boxes])
    clips = [staged_condition([scene.folder], settings, "rendered", index)[1] for index in range(TEST_CASES)]
    boxes = [max(clip.boxes, key=lambda box: box.area) for clip in clips]

    def scores(videos, boxes=boxes):
        features, chances = judged([with_margin(box, each[box.frame]) for box, each in zip(boxes, videos, strict=True)])
        return torch.stack([100 - 100 * (features @ real.T).topk(NEAREST).values.mean(1), 100 * chances]).numpy()

    videos = {"reproject": [[clip.picture for clip in clips]]}
    for arm, folders in arms.items():
        policies = (open_policy(run, model_name(folder)) for folder in folders)
        videos[arm] = [[policy.generate(clip, 0) for clip in clips] for policy in policies]
    found = {arm: np.array(list(map(scores, each))) for arm, each in videos.items()}
    for index, name in enumerate(("distance x 100", "chance of a vehicle, %")):
        print(f"{name}: " + ", ".join(f"{arm} {each[:, index].mean():.2f}" for arm, each in found.items()))
        for first, second in (("sft", "reproject"), ("rl", "sft"), ("rl", "shuffled")):
            print(f"  {first} less {second}: {interval((found[first] - found[second])[:, index], form='+.2f')}")

    def choices(model, heads):
        """For each case: the distances of the reward's favourite candidate, the best one and the mean."""
        policy, backbone = open_policy(run, model_name(model)), backbone_of(heads)
        for clip, box in zip(clips, boxes, strict=True):
            control = policy.clip_control(clip)
            group = policy.decode(policy.sample(control, range(CANDIDATES)), control)
            liked = heads.all_pairs(backbone([box.cut(video) for video in group])[None])[0].mean(1)
            distances = scores(group, [box] * CANDIDATES)[0]
            yield distances[liked.argmax()], distances.min(), distances.mean()

    chosen = np.array([list(choices(*each)) for each in zip(arms["sft"], map(Heads.load, rewards), strict=True)])
    for index, name in enumerate(("the reward's favourite", "the judge's favourite", "their mean")):
        change = interval(chosen[..., index] - found["sft"][:, 0], form="+.2f")
        print(f"{CANDIDATES} candidates, {name} less sft: {change}")
    rows = [np.hstack([video[0] for video in each[0][:8]]) for each in videos.values()]
    cv2.imwrite(str(sheet), np.vstack(rows)[..., ::-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("test", type=Path)
    parser.add_argument("--train", nargs="+", type=Path, required=True)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--only", nargs="+", choices=["sft", "preference", "rl"], default=["sft", "preference", "rl"])
    parser.add_argument("--sft-steps", type=int)
    parser.add_argument("--critic-weight", type=float, default=0, help="of SFT")
    parser.add_argument("--only-photographs", action="store_true", help="the reward learns from no other pairs")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32", help="of the training")
    arguments = parser.parse_args()
    scene, output, seeds = Scene.open(arguments.test), arguments.output, arguments.seeds
    if scene.name in (Scene.open(folder).name for folder in arguments.train):
        parser.error("the test drive is among those to train on")
    if torch.cuda.is_available():
        parser.error("this one measures the CPU. Set CUDA_VISIBLE_DEVICES to nothing")

    def runs(name, function, config, **inputs):
        """For each seed. `inputs` name the earlier runs that it reads."""
        folders = [output / f"{name}-{seed}" for seed in seeds]
        config = config | {"held_out": 0, "precision": arguments.precision}
        for seed, folder in zip(seeds, folders, strict=True):
            earlier = {"model": "small"} | {key: output / f"{run}-{seed}" for key, run in inputs.items()}
            trained(function, arguments.train, folder, config=config, seed=seed, **earlier)
        return folders

    steps = {"steps": arguments.sft_steps} if arguments.sft_steps else {}
    models = runs("sft", train_sft, steps | {"critic_weight": arguments.critic_weight})
    if "sft" in arguments.only:
        after_sft(scene, models)
    if {"preference", "rl"} & set(arguments.only):
        config = {"only_photographs": True, "epochs": 40} if arguments.only_photographs else {}
        rewards = runs("reward", train_preference, config, model="sft")
    if "preference" in arguments.only:
        after_preference(scene, models, rewards)
    if "rl" in arguments.only:
        arms = {"sft": models}
        for arm, reward in (("rl", "pairwise"), ("shuffled", "shuffled")):
            arms[arm] = runs(arm, train_rl, {"reward": reward}, model="sft", reward="reward")
        after_rl(scene, arms, rewards, output / "corner-cases.png")


if __name__ == "__main__":
    main()
