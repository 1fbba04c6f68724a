"""preview.html: a few of a dataset's images and scans, with their labels drawn."""

import base64
import hashlib
import heapq
import html
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from reindrive.datasets.clips import Record, StoredClip
from reindrive.outputs.frame_files import scan_path
from reindrive_scene.geometry import Array, box_corners, invert, transform_points

PREVIEW = "preview.html"
SAMPLES = 12
_IMAGE_WIDTH, _SCAN_SIDE, _SCAN_REACH = 960, 480, 50.0
_COLOURS = {"recorded": "#33dd55", "found": "#ffd21f", "moved": "#33bbff", "inserted": "#ff55dd", "ignore": "#ff4433"}
_PAGE = """\
<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Dataset preview</title>
<meta name="viewport" content="width=device-width">
<style>
body {{ font: 15px system-ui, sans-serif; margin: 1.5em; background: #17191c; color: #e6e6e6 }}
figure {{ margin: 2em 0 }} img {{ max-width: 100%; margin: .4em .4em 0 0; vertical-align: top }}
@media (min-width: 700px) {{ img:not(:last-child) {{ max-width: 65% }} img + img {{ max-width: 32.5% }} }}
</style>
<h1>Dataset preview</h1>
<p>{count} images, picked at random. Scans are seen from above, {reach:g} m to each side, with the ego heading up.
README.md has the counts and the terms.</p>
<p>{legend}</p>
{figures}
</html>
"""


@dataclass(order=True)
class _Sample:
    rank: bytes
    caption: str = field(compare=False)
    image_file: Path = field(compare=False)
    scan_file: Path = field(compare=False)
    lidar: Record | None = field(compare=False)
    frame: Record = field(compare=False)
    image: Record = field(compare=False)


class Preview:
    """Keeps the images whose names hash highest, which is a fair sample in one pass and the same every time."""

    def __init__(self) -> None:
        self._samples: list[_Sample] = []

    def add(self, clip: StoredClip) -> None:
        run = clip.run
        for index, frame, camera, image in clip.images():
            caption = f"{run['scenario']} on {run['scene']} ({clip.split}): {run['id']}, {camera.name}, frame {index}"
            files = clip.files(camera, index)["rgb"], scan_path(clip.folder, index)
            rank = hashlib.sha256(caption.encode()).digest()
            heapq.heappush(self._samples, _Sample(rank, caption, *files, clip.labels["lidar"], frame, image))
            if len(self._samples) > SAMPLES:
                heapq.heappop(self._samples)

    def page(self) -> str:
        figures = []
        for sample in sorted(self._samples, key=lambda sample: sample.caption):
            pictures = _embedded(_labelled_image(sample), "Camera image")
            if sample.lidar:
                pictures += _embedded(_labelled_scan(sample, np.array(sample.lidar["ego_from_lidar"])), "LiDAR scan")
            figures.append(f"<figure><figcaption>{html.escape(sample.caption)}</figcaption>{pictures}</figure>")
        legend = " ".join(f'<b style="color:{colour}">&#9633; {name}</b>' for name, colour in _COLOURS.items())
        return _PAGE.format(count=len(figures), reach=_SCAN_REACH, legend=legend, figures="\n".join(figures))


def _labelled_image(sample: _Sample) -> Array:
    pixels = cv2.imread(str(sample.image_file))
    assert pixels is not None
    height, width = pixels.shape[:2]
    scale = min(_IMAGE_WIDTH / max(width, height), 3)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    picture = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)

    def frame_box(box: list[int], colour: tuple[int, ...]) -> tuple[int, int]:
        left, top, right, bottom = (round(side * scale) for side in box)
        cv2.rectangle(picture, (left, top), (right - 1, bottom - 1), colour)
        return left, top

    actors = {actor["instance"]: actor for actor in sample.frame["actors"]}
    for region in sample.image["ignore"]:
        frame_box(region["box"], _bgr("ignore"))
    for sighting in sample.image["objects"]:
        actor, runs = actors[sighting["instance"]], sighting["mask"]
        mask = np.repeat((np.arange(len(runs)) % 2).astype(np.uint8), runs).reshape(width, height).T
        own = cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT) > 0
        colour = _colour_of(actor)
        picture[own] = 0.75 * picture[own] + 0.25 * np.array(colour)
        left, top = frame_box(sighting["box"], colour)
        cv2.putText(picture, actor["class"], (left, max(top - 3, 9)), cv2.FONT_HERSHEY_PLAIN, 0.8, colour)
    return picture


def _labelled_scan(sample: _Sample, ego_from_lidar: Array) -> Array:
    def pixels(in_ego: Array) -> Array:
        return np.asarray(np.rint(_SCAN_SIDE / 2 * (1 - in_ego[:, 1::-1] / _SCAN_REACH)), np.int32)

    picture = np.zeros((_SCAN_SIDE, _SCAN_SIDE, 3), np.uint8)
    points = transform_points(ego_from_lidar, np.load(sample.scan_file)["xyz"])
    places = pixels(points)
    inside = ((places >= 0) & (places < _SCAN_SIDE)).all(axis=1)
    picture[places[inside, 1], places[inside, 0]] = np.where(points[inside, 2:] > 0.3, 255, 90)
    ego_from_world = invert(np.array(sample.frame["world_from_ego"]))
    for actor in sample.frame["actors"]:
        corners = box_corners(ego_from_world @ actor["world_from_actor"], actor["size"])
        cv2.polylines(picture, [cv2.convexHull(pixels(corners))], True, _colour_of(actor))
    return picture


def _colour_of(actor: Record) -> tuple[int, ...]:
    return _bgr("found" if actor["found"] and actor["source"] == "recorded" else actor["source"])


def _bgr(name: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(_COLOURS[name][1:]))[::-1]


def _embedded(picture: Array, what: str) -> str:
    content = base64.b64encode(cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()).decode()
    return f'<img alt="{what} with its labels" src="data:image/jpeg;base64,{content}">'
