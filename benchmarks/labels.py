"""A dataset's labels against other judges: DETR for boxes, SAM for masks, and the synthetic street's truth.

    python benchmarks/labels.py SCENE... [--images 8] [--masks 2] [--ignore detector] [--keep FOLDER]
    python benchmarks/labels.py --synthetic

Each scene's replay is exported from its main camera, half a metre to the left, with a job's defaults.
- A whole vehicle is recorded, 25 pixels high, 95% visible, and clear of the image's edge. Its box is compared with
  DETR's nearest vehicle, if one overlaps it by half. SAM is given DETR's box, on `--masks` of the images.
- An ignore region holds a road user if half of it, or half of one of DETR's finds, lies in the other.
- A confident find has a score of 0.9. It is uncovered if under half of it lies in labels and regions.
`--keep` holds the datasets and the judges' answers, so that a second run judges only images that changed.
"""

import argparse
import contextlib
import functools
import hashlib
import json
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from pycocotools.coco import COCO

from reindrive import PixelClass, Renderer, Scene, build_scene, pose
from reindrive.datasets.ignore import covered_share
from reindrive.datasets.labels import MIN_PIXELS, Labeller
from reindrive.datasets.unlabelled_objects import KINDS_OF_LABEL, VEHICLES
from reindrive.jobs import run_job
from reindrive_scene.synthetic import Street
from reindrive_training.detector import VEHICLE_LABELS, Detector, box_iou

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.truth import true_state

SAM = "facebook/sam-vit-base"
SHIFT, LEAST_HEIGHT = 0.5, 25
detector = functools.cache(Detector)


@functools.cache
def sam():
    from transformers import SamModel, SamProcessor

    return SamProcessor.from_pretrained(SAM), SamModel.from_pretrained(SAM).eval()


def road_users(image: np.ndarray) -> np.ndarray:
    """Rows of a box, the score, and whether it is a vehicle."""
    found = (each for each in detector().detect(image) if each.label in KINDS_OF_LABEL)
    return np.reshape([[*each.box, each.score, each.label in VEHICLE_LABELS] for each in found], (-1, 6))


def outlines(image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    import torch

    processor, model = sam()
    inputs = processor(image, input_boxes=[boxes.tolist()], return_tensors="pt")
    with torch.inference_mode():
        found = model(**inputs, multimask_output=False).pred_masks
    (masks,) = processor.post_process_masks(found, inputs["original_sizes"], inputs["reshaped_input_sizes"])
    return masks[:, 0].numpy()


def remembered(folder: Path, judge, *arguments: np.ndarray) -> np.ndarray:
    path = folder / f"{hashlib.sha256(b''.join(each.tobytes() for each in arguments)).hexdigest()[:20]}.npz"
    if not path.exists():
        np.savez_compressed(path, judge(*arguments))
    return np.load(path)["arr_0"]


def corners(bbox: list[int]) -> tuple[int, ...]:
    return bbox[0], bbox[1], bbox[0] + bbox[2], bbox[1] + bbox[3]


def export(scene: Scene, folder: Path, options: argparse.Namespace) -> Path:
    job = {"scenes": [str(scene.folder.absolute())], "scenarios": ["replay"], "formats": ["coco"], "shift": SHIFT}
    job |= {"fps": (options.images - 0.5) / scene.duration, "rig": {"cameras": ["main"]}}
    (folder / "job.yaml").write_text(json.dumps(job | ({"ignore": options.ignore} if options.ignore else {})))
    run_job(folder / "job.yaml", folder / scene.folder.name, workers=1, overwrite=True)
    return folder / scene.folder.name / "coco"


def judge(dataset: Path, memory: Path, mask_images: int) -> dict[str, list[float]]:
    coco, scores = COCO(), defaultdict(list)
    coco.dataset = json.loads((dataset / "annotations.json").read_text())
    with contextlib.redirect_stdout(None):
        coco.createIndex()
    masked = {round((number + 0.5) * len(coco.imgs) / mask_images + 0.5) for number in range(mask_images)}
    for number, entry in coco.imgs.items():
        image = cv2.imread(str(dataset / entry["file_name"]), cv2.IMREAD_COLOR_RGB)
        classes = cv2.imread(str(dataset / entry["classes_file"]), cv2.IMREAD_UNCHANGED)
        finds = remembered(memory, road_users, image)
        vehicles = finds[finds[:, 5] > 0, :4]
        labels = [each for each in coco.imgToAnns[number] if not each["iscrowd"]]
        regions = {corners(each["bbox"]) for each in coco.imgToAnns[number] if each["iscrowd"]}
        for label in labels:
            box, name = corners(label["bbox"]), coco.cats[label["category_id"]]["name"]
            is_inside = min(*box[:2], entry["width"] - box[2], entry["height"] - box[3]) > 0
            if not (name in VEHICLES and is_inside and label["visibility"] >= 0.95 and box[3] - box[1] >= LEAST_HEIGHT):
                continue
            overlaps = [box_iou(box, each) for each in vehicles]
            scores["detected"].append(max(overlaps, default=0) >= 0.5)
            if scores["detected"][-1]:
                scores["boxes"].append(max(overlaps))
                if number in masked:
                    theirs = remembered(memory, outlines, image, vehicles)[np.argmax(overlaps)]
                    ours = coco.annToMask(label) > 0
                    scores["masks"].append(np.sum(ours & theirs) / np.sum(ours | theirs))
        for region in regions:
            shares = (max(covered_share(region, each), covered_share(each, region)) for each in finds[:, :4])
            scores["held"].append(max(shares, default=0) >= 0.5)
        covered = classes == PixelClass.EGO  # Detectors take the ego's bonnet for a car.
        for left, top, right, bottom in (*regions, *(corners(each["full_bbox"]) for each in labels)):
            covered[top:bottom, left:right] = True
        for left, top, right, bottom in np.rint(finds[finds[:, 4] >= 0.9, :4]).astype(int):
            scores["uncovered"].append(covered[top : bottom + 1, left : right + 1].mean() < 0.5)
    return scores


def summary(scores: dict[str, list[float]]) -> str:
    def of(key: str, statistic, form: str) -> str:
        return f"{statistic(scores[key]):{form}} of {len(scores[key])}" if scores[key] else "none"

    return (
        f"whole vehicles detected {of('detected', np.mean, '.0%')}; median box IoU {of('boxes', np.median, '.3f')}, "
        f"mask IoU {of('masks', np.median, '.3f')}; regions with a road user {of('held', np.mean, '.0%')}; "
        f"confident finds uncovered {of('uncovered', np.mean, '.1%')}"
    )


def synthetic(folder: Path) -> None:
    street = Street(frames=16, rate=5.0)
    path = folder / "synthetic"
    scene = Scene.open(path) if path.exists() else build_scene(street, path)
    renderer, camera, rows = Renderer(scene), scene.cameras[0], []
    labeller = Labeller(renderer.actor_renderer, camera)
    for time in scene.times[:-1] + 0.1:
        state = scene.state_at(time)
        state = replace(state, world_from_ego=state.world_from_ego @ pose(y=SHIFT))
        conditions = renderer.tightened(renderer.conditions(camera, state), state)
        true = replace(true_state(scene, state), actors=street.state_at(time).actors)
        instances, numbers = street.truth(camera, true).instances, {each.id: i for i, each in enumerate(true.actors, 1)}
        for label in labeller.sightings(state, conditions):
            if label.is_clear:
                actor, ours = state.actors[label.instance - 1], conditions.instances == label.instance
                theirs = instances == numbers.get(actor.id, -1)
                box = corners(cv2.boundingRect(theirs.view(np.uint8)))
                masks = np.sum(ours & theirs) / np.sum(ours | theirs)
                rows.append((box_iou(label.box, box), masks, label.box[3] - label.box[1], actor.kind.is_vehicle))
    boxes, masks, heights, is_vehicle = np.array(rows).T
    print(f"synthetic: {len(boxes)} boxes of {MIN_PIXELS} pixels or more, {np.sum(masks == 0)} on nothing")
    tall = heights >= LEAST_HEIGHT
    for name, part in (
        ("all", heights > 0),
        ("tall vehicles", tall & (is_vehicle > 0)),
        ("tall people", tall & (is_vehicle == 0)),
    ):
        print(
            f"  {name}: {np.mean(boxes[part] >= 0.9):.0%} of {part.sum()} have a box IoU of 0.9; "
            f"median box IoU {np.median(boxes[part]):.3f}, mask IoU {np.median(masks[part]):.3f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="*", type=Path)
    parser.add_argument("--synthetic", action="store_true")
    parser.add_argument("--images", type=int, default=8)
    parser.add_argument("--masks", type=int, default=2)
    parser.add_argument("--ignore")
    parser.add_argument("--keep", type=Path)
    options, pooled = parser.parse_args(), defaultdict(list)
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        (folder / "judged").mkdir(parents=True, exist_ok=True)
        for path in options.scenes:
            scores = judge(export(Scene.open(path), folder, options), folder / "judged", options.masks)
            print(f"{path.name}: {summary(scores)}", flush=True)
            for key, values in scores.items():
                pooled[key] += values
        if len(options.scenes) > 1:
            print(f"all: {summary(pooled)}")
        if options.synthetic:
            synthetic(folder)


if __name__ == "__main__":
    main()
