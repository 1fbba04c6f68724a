import base64
import json
import os
import shutil
import subprocess
from pathlib import Path

import cv2
import lxml.html
import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from reindrive.jobs import dry_run, run_job
from reindrive_scene.support.errors import InputError
from reindrive_scene.synthetic import StreetActor
from reindrive_training.detector import box_iou
from support.jobs import SMALL_RIG, write_job
from support.streets import tiny_street


def read_png(path):
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)


def outline(mask):
    rows, columns = np.nonzero(mask)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def share_inside(mask, pixels):
    """Of a mask, in the hull of a box's projected corners."""
    hull = cv2.fillConvexPoly(np.zeros(mask.shape, np.uint8), cv2.convexHull(np.rint(pixels).astype(np.int32)), 1)
    return cv2.dilate(hull, np.ones((3, 3), np.uint8))[mask].mean()


@pytest.fixture(scope="module")
def coco(dataset):
    return pytest.importorskip("pycocotools.coco").COCO(dataset.folder / "coco" / "annotations.json")


@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_coco_masks_and_boxes_are_the_instance_maps(coco, dataset):
    assert len(coco.imgs) == sum(dataset.summary.collected["dataset"]["images"].values()) >= 12
    for annotation in coco.anns.values():
        image, mask = coco.imgs[annotation["image_id"]], coco.annToMask(annotation).astype(bool)
        left, top, width, height = annotation["bbox"]
        assert outline(mask) == (left, top, left + width, top + height) and mask.sum() == annotation["area"]
        assert "ignore" not in annotation  # Detectron2 refuses the file, and MMDetection drops the region.
        if not annotation["iscrowd"]:
            assert sum(annotation["segmentation"]["counts"]) == mask.size
            instances = read_png(dataset.folder / "coco" / image["instances_file"])
            assert np.mean(mask != (instances == annotation["instance"])) < 2e-4


def test_coco_boxes_are_where_the_ray_tracer_puts_the_actors(coco, street, scene):
    overlaps = []
    for image in (each for each in coco.imgs.values() if each["scenario"] == "replay" and each["camera"] == "front"):
        state = street.state_at(image["time"])
        truth = street.truth(street.cameras[0], state).instances
        found = {each["actor"]: each["bbox"] for each in coco.imgToAnns[image["id"]] if not each["iscrowd"]}
        for number, actor in enumerate(state.actors, 1):
            if np.count_nonzero(truth == number) > 300:
                left, top, width, height = found[actor.id]
                overlaps.append(box_iou((left, top, left + width, top + height), outline(truth == number)))
    assert len(overlaps) >= 8 and min(overlaps) > 0.6 and np.mean(overlaps) > 0.8


def test_hidden_actors_have_no_box_and_others_say_how_much_shows(coco):
    image = next(each for each in coco.imgs.values() if each["scenario"] != "replay" and each["camera"] == "front")
    shown = {each["actor"]: each for each in coco.imgToAnns[image["id"]] if not each["iscrowd"]}
    assert "hidden" not in shown
    assert (shown["truck"]["visibility"], shown["truck"]["truncation"], shown["truck"]["edited"]) == (1, 0, True)
    assert 0.1 < shown["half hidden"]["visibility"] < 0.9
    assert shown["half hidden"]["full_bbox"][2] > shown["half hidden"]["bbox"][2]
    assert 0.1 < shown["cut off"]["truncation"] < 0.9


def test_a_track_keeps_its_id_within_a_run_only(coco):
    objects = [each for each in coco.anns.values() if not each["iscrowd"]]
    tracks = {(coco.imgs[each["image_id"]]["run"], each["actor"], each["track_id"]) for each in objects}
    assert len(tracks) == len({track[:2] for track in tracks}) == len({track[2] for track in tracks}) < len(objects)


def test_kitti_boxes_hold_their_pixels_and_their_points(dataset):
    root, checked = dataset.folder / "kitti" / "training", 0
    samples = [json.loads(line) for line in (root.parent / "samples.jsonl").read_text().splitlines()]
    assert (root.parent / "ImageSets" / "train.txt").read_text().split() == [each["sample"] for each in samples]
    for sample in samples:
        name = sample["sample"]
        lines = (root / "calib" / f"{name}.txt").read_text().splitlines()
        calibration = {key: np.array(values.split(), float) for key, values in (line.split(":") for line in lines)}
        projection = calibration["P2"].reshape(3, 4)
        # The toolkits take a heading in the scan for -(rotation_y + pi / 2), which holds only with these axes.
        axes = calibration["Tr_velo_to_cam"].reshape(3, 4)[:, :3]
        assert axes == pytest.approx(np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]]), abs=1e-6)
        scan = np.fromfile(root / "velodyne" / f"{name}.bin", np.float32).reshape(-1, 4)
        points = np.c_[scan[:, :3], np.ones(len(scan))] @ calibration["Tr_velo_to_cam"].reshape(3, 4).T
        owners = np.load(dataset.folder / "runs" / sample["run"] / "lidar" / f"{sample['frame']:06d}.npy")["instance"]
        instances = read_png(root / "instances_2" / f"{name}.png")
        labels = [line.split() for line in (root / "label_2" / f"{name}.txt").read_text().splitlines()]
        assert all(len(label) == 15 for label in labels)
        for instance, label in zip(
            sample["instances"], (each for each in labels if each[0] != "DontCare"), strict=True
        ):
            alpha, (height, width, length, x, y, z, turn) = float(label[3]), map(float, label[8:])
            assert np.cos(alpha + np.arctan2(x, z) - turn) > 0.999
            rotation = Rotation.from_euler("y", turn).as_matrix()
            unit = np.array([(a, b, c) for a in (-0.5, 0.5) for b in (-1, 0) for c in (-0.5, 0.5)])
            corners = np.c_[unit * (length, height, width) @ rotation.T + (x, y, z), np.ones(8)] @ projection.T
            if corners[:, 2].min() > 1 and np.count_nonzero(instances == instance) > 200:
                assert share_inside(instances == instance, corners[:, :2] / corners[:, 2:]) > 0.9
                local = (points[owners == instance] - (x, y - height / 2, z)) @ rotation
                assert (np.abs(local) < np.array([length, height, width]) / 2 + 0.25).all()
                checked += len(local) > 20
    assert checked > 20


def test_nuscenes_boxes_hold_their_pixels_and_their_points(dataset):
    root = dataset.folder / "nuscenes"
    rows = {path.stem: json.loads(path.read_text()) for path in (root / "v1.0-trainval").glob("*.json")}
    assert rows.pop("splits") == {"reindrive_train": [each["name"] for each in rows["scene"]], "reindrive_val": []}
    tables = {name: {row["token"]: row for row in table} for name, table in rows.items()}
    assert all(len(tables[name]) == len(table) for name, table in rows.items())
    for name in ("sample", "sample_data", "sample_annotation"):
        assert all(tables[name][row["next"]]["prev"] == row["token"] for row in rows[name] if row["next"])

    def matrix(row):
        rotation = Rotation.from_quat(np.roll(row["rotation"], -1)).as_matrix()
        return np.vstack([np.c_[rotation, row["translation"]], [0, 0, 0, 1]])

    checked = 0
    for data in rows["sample_data"]:
        sensor = tables["calibrated_sensor"][data["calibrated_sensor_token"]]
        sensor_from_world = np.linalg.inv(matrix(tables["ego_pose"][data["ego_pose_token"]]) @ matrix(sensor))
        for box in (each for each in rows["sample_annotation"] if each["sample_token"] == data["sample_token"]):
            sensor_from_box, half = sensor_from_world @ matrix(box), np.array(box["size"])[[1, 0, 2]] / 2
            if data["fileformat"] == "pcd":
                points = np.fromfile(root / data["filename"], np.float32).reshape(-1, 5)[:, :3]
                local = (points - sensor_from_box[:3, 3]) @ sensor_from_box[:3, :3]
                assert np.count_nonzero((np.abs(local) <= half).all(axis=1)) == box["num_lidar_pts"]
                continue
            mask = read_png(root / data["filename"].replace("samples", "instances", 1)) == box["instance"]
            unit = np.array([(a, b, c) for a in (-1, 1) for b in (-1, 1) for c in (-1, 1)])
            corners = (np.c_[unit * half, np.ones(8)] @ sensor_from_box[:3].T) @ np.transpose(
                sensor["camera_intrinsic"]
            )
            if corners[:, 2].min() > 1 and mask.sum() > 200:
                assert share_inside(mask, corners[:, :2] / corners[:, 2:]) > 0.9
                checked += 1
    assert checked > 20
    categories = {each["actor"]: tables["category"][each["category_token"]]["name"] for each in rows["instance"]}
    assert "hidden" not in categories and categories["cone"] == "movable_object.trafficcone"


def test_the_nuscenes_devkit_loads_and_draws_it(dataset, tmp_path):
    if not (python := os.environ.get("REINDRIVE_NUSCENES_PYTHON")):
        pytest.skip("REINDRIVE_NUSCENES_PYTHON does not name a Python that has nuscenes-devkit")
    script = """
import sys
from nuscenes.nuscenes import NuScenes
from nuscenes.utils.splits import get_scenes_of_split
data = NuScenes("v1.0-trainval", sys.argv[1])
assert len(get_scenes_of_split("reindrive_train", data)) == 2
assert set(data.sample[0]["data"]) == {"CAM_FRONT", "CAM_HIGH", "LIDAR_TOP"}
data.render_sample(data.sample[0]["token"], out_path=sys.argv[2], verbose=False)
"""
    command = [python, "-c", script, dataset.folder / "nuscenes", tmp_path / "sample.png"]
    subprocess.run(command, check=True, timeout=300, env=os.environ | {"MPLBACKEND": "Agg"})
    assert read_png(tmp_path / "sample.png").std() > 10


def test_every_sample_and_the_card_say_where_the_data_came_from(dataset, scene, coco):
    lines = (
        line
        for name in ("kitti", "nuscenes")
        for line in (dataset.folder / name / "samples.jsonl").read_text().splitlines()
    )
    for sample in (*coco.imgs.values(), *map(json.loads, lines)):
        assert (sample["scene"], sample["seed"], sample["generator"]) == (scene.name, 7, "reproject")
        assert (
            json.loads((dataset.folder / "runs" / sample["run"] / "run.json").read_text())["scenario"]
            == sample["scenario"]
        )
    for name in ("coco", "kitti", "nuscenes"):
        card = (dataset.folder / name / "README.md").read_text()
        assert scene.terms in card and r"\<b\>A\|B\</b\>" in card


def test_images_that_were_hardly_observed_or_are_torn_or_disputed_are_left_out(dataset, tmp_path):
    folder = shutil.copytree(dataset.folder, tmp_path / "out")
    (folder / "summary.json").unlink()
    path = next(folder.glob("runs/*replay*/labels.json"))
    labels = json.loads(path.read_text())
    labels["frames"][1]["images"]["high"]["observed"] = 0.2
    labels["frames"][2]["images"]["front"]["disagreement"] = "no car was detected"
    labels["frames"][2]["images"]["high"]["torn"] = True
    path.write_text(json.dumps(labels))
    assert sum(run_job(dataset.job, folder).collected["dataset"]["dropped"].values()) == 3
    for name, lost in (("kitti", 3), ("nuscenes", 1)):
        before, after = (
            len(Path(each, name, "samples.jsonl").read_text().splitlines()) for each in (dataset.folder, folder)
        )
        assert before - after == lost


def test_each_label_says_where_its_actor_and_its_pixels_came_from(coco, scene, dataset):
    objects = [each for each in coco.anns.values() if not each["iscrowd"]]
    assert all(each["source"] == ("recorded" if each["actor"] in scene.actors else "inserted") for each in objects)
    assert all(each["edited"] and not each["observed"] for each in objects if each["source"] == "inserted")
    assert np.median([each["observed"] for each in objects if each["source"] == "recorded"]) > 0.9
    trucks = sum(each["actor"] == "truck" for each in objects)
    assert f"| truck | {trucks} | 0 | 0 | {trucks} | 1 |" in (dataset.folder / "coco/README.md").read_text()


def test_yolo_has_cocos_boxes(coco, dataset):
    root = dataset.folder / "yolo"
    data = yaml.safe_load((root / "data.yaml").read_text())
    files = sorted((root / data["train"]).iterdir())
    for path, image in zip(files, coco.imgs.values(), strict=True):
        rows = np.loadtxt(root / "labels/train" / f"{path.stem}.txt", ndmin=2)
        objects = [each for each in coco.imgToAnns[image["id"]] if not each["iscrowd"]]
        assert [data["names"][row[0]] for row in rows] == [coco.cats[each["category_id"]]["name"] for each in objects]
        boxes = np.c_[rows[:, 1:3] - rows[:, 3:] / 2, rows[:, 3:]] * ([image["width"], image["height"]] * 2)
        assert boxes == pytest.approx(np.array([each["bbox"] for each in objects]), abs=0.01)


def test_classes_are_mapped_in_every_format_with_no_new_run(dataset, tmp_path):
    folder = shutil.copytree(dataset.folder, tmp_path / "out")
    job = dataset.job.with_name("mapped.yaml")
    job.write_text(dataset.job.read_text() + "classes: {truck: Van, cone: Pylon, car: ignore}\n")
    assert run_job(job, folder).new == 0
    coco = json.loads((folder / "coco/annotations.json").read_text())
    names = {each["id"]: each["name"] for each in coco["categories"]}
    classes = {each["actor"]: names[each["category_id"]] for each in coco["annotations"] if not each["iscrowd"]}
    assert (classes["truck"], classes["cone"]) == ("van", "Pylon") and "half hidden" not in classes
    assert not {"car", "truck"} & set(names.values()) and (names[2], names[9]) == ("van", "Pylon")
    assert list(yaml.safe_load((folder / "yolo/data.yaml").read_text())["names"].values()) == list(names.values())
    types = {line.split()[0] for path in folder.glob("kitti/*/label_2/*") for line in path.read_text().splitlines()}
    assert {"Van", "Pylon", "DontCare"} <= types and not {"Car", "Truck"} & types
    assert '"Pylon"' in (folder / "nuscenes/v1.0-trainval/category.json").read_text()
    region = max((each for each in coco["annotations"] if each.get("found_by") == "class"), key=lambda a: a["area"])
    left, top, width, height = region["bbox"]
    painted = read_png(folder / f"yolo/images/train/{region['image_id'] - 1:06d}.png")
    assert np.mean(painted[top : top + height, left : left + width] == 114) > 0.5


def test_the_preview_draws_labels_and_keeps_names_as_text(dataset):
    page = lxml.html.parse(dataset.folder / "kitti/preview.html")
    figures = page.findall(".//figure")
    edited = next(each for each in figures if each.findtext("figcaption").startswith("<b>A|B</b>"))
    assert len(figures) == 12 and len(edited.findall("img")) == 2
    for image in edited.findall("img"):
        content = np.frombuffer(base64.b64decode(image.get("src").partition(",")[2]), np.uint8)
        blue, green, red = cv2.imdecode(content, cv2.IMREAD_COLOR).astype(int).T
        assert np.count_nonzero((red - green > 40) & (blue - green > 30)) > 30


@pytest.fixture(scope="module")
def surround(scene, tmp_path_factory):
    """Two seeds of a replay, with a camera that looks where none did and one that sees nobody."""
    folder = tmp_path_factory.mktemp("surround")
    cameras = {
        "front": {},
        "back": {"mount": {"x": -30, "z": 1.6, "yaw_deg": 180}, "fov_deg": 60},
        "road": {"mount": {"x": 9, "z": 1.6, "pitch_deg": 20}, "fov_deg": 20},
    }
    job = write_job(folder, scene, seeds=[0, 1], formats=["kitti", "nuscenes"], rig=SMALL_RIG | {"cameras": cameras})
    return job, folder / "out", run_job(job, folder / "out", workers=1).collected["dataset"]


def test_no_image_is_exported_twice(surround):
    _, folder, counts = surround
    images = [path.read_bytes() for path in folder.glob("kitti/training/image_2/*")]
    assert len(images) == len(set(images)) == counts["dropped"]["they repeat an earlier image"] == 4


def test_a_camera_that_saw_nothing_costs_nuscenes_no_sample(surround):
    job, folder, _ = surround
    samples, data = (
        json.loads((folder / f"nuscenes/v1.0-trainval/{n}.json").read_text()) for n in ("sample", "sample_data")
    )
    blank = [each["filename"] for each in data if each.get("blank")]
    assert (len(samples), len(data), len(blank)) == (2, 8, 2)
    assert all("CAM_BACK" in name and not read_png(folder / "nuscenes" / name).any() for name in blank)
    assert "It has 2 samples" in (folder / "nuscenes/README.md").read_text()
    assert "of what back saw" in dry_run(job).text


def test_kitti_has_every_file_that_the_toolkits_open(surround):
    root = surround[1] / "kitti"
    lists = {path.stem: path.read_text().split() for path in (root / "ImageSets").iterdir()}
    assert lists.keys() == {"train", "val", "trainval", "test"} and lists["trainval"] == lists["train"]
    assert [path.stem for path in root.glob("testing/*/*")] == lists["test"] * 3 != []
    labels = [path.read_text() for path in root.glob("training/label_2/*")]
    assert all(labels) and any(text.startswith("DontCare -1 -1 -10 0.00 0.00 0.00 0.00") for text in labels)


def test_an_actor_that_the_build_found_is_marked_in_every_format(built, tmp_path):
    ahead = StreetActor(id="ahead", station=12.0, speed=9.0, labelled=False)
    parked = StreetActor(id="parked", station=12.0, offset=-4.4)
    scene = built("one unlabelled", tiny_street(traffic=False, actors=[ahead, parked], lidar=(48, 720)))
    keys = {"formats": ["coco", "kitti", "nuscenes"], "rig": SMALL_RIG | {"size": "160x96"}}
    run_job(
        write_job(tmp_path, scene, scenarios=[{"scenario": "replay", "window": [0, 0.2]}], **keys), tmp_path / "out"
    )
    coco, nuscenes = (
        json.loads(next((tmp_path / "out").glob(name)).read_bytes())
        for name in ("coco/annotations.json", "nuscenes/*/sample_annotation.json")
    )
    kitti = json.loads((tmp_path / "out/kitti/samples.jsonl").read_text().splitlines()[0])
    marks = {each["actor"]: each["found"] for each in coco["annotations"] if not each["iscrowd"]}
    assert marks == dict(zip(kitti["tracks"], kitti["found"], strict=True)) == {"found_car_0": True, "parked": False}
    assert sorted(each["found"] for each in nuscenes) == [False, False, True, True]
    assert "2 boxes are of actors that the log never labelled" in (tmp_path / "out/coco/README.md").read_text()


def test_coco_keeps_a_rigs_lenses_and_kitti_refuses_a_fisheye(scene, tmp_path):
    mount, lens = {"x": 1, "z": 1.6}, {"size": "160x96", "fx": 110, "fy": 110, "cx": 80, "cy": 48}
    cameras = {
        "bent": {"mount": mount, "intrinsics": lens | {"distortion": [-0.25, 0.06, 0, 0]}},
        "fish": {"mount": mount, "model": "equidistant", "fov_deg": 130, "size": "160x96", "readout_seconds": 0.01},
    }
    run_job(write_job(tmp_path, scene, rig={"cameras": cameras}, min_observed=0), tmp_path / "out", workers=1)
    coco = json.loads((tmp_path / "out" / "coco" / "annotations.json").read_text())
    images, seen = {image["id"]: image for image in coco["images"]}, set()
    for label in (each for each in coco["annotations"] if each.get("actor") == "lane1_0"):
        image, (left, top, width, height) = images[label["image_id"]], label["bbox"]
        project = cv2.fisheye.projectPoints if "model" in image else cv2.projectPoints
        centre = (np.array(label["camera_from_actor"]) @ (0, 0, label["size"][2] / 2, 1))[None, None, :3]
        terms = np.array(image.get("terms") or image["distortion"])
        pixel = project(centre, np.zeros(3), np.zeros(3), np.array(image["intrinsics"]), terms)[0].ravel()
        assert pixel + 0.5 == pytest.approx((left + width / 2, top + height / 2), abs=2.5)
        seen.add((image["camera"], terms[0]))
    assert seen == {("bent", -0.25), ("fish", 0)}
    with pytest.raises(InputError, match="'fish' is a fisheye"):
        dry_run(write_job(tmp_path, scene, rig={"cameras": cameras}, formats=["kitti"]))
