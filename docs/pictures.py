"""Follow the tutorial on the synthetic street, and make the manual's pictures from what it writes.

Usage: python docs/pictures.py [FOLDER]

FOLDER is one in which the tutorial has been followed already. It needs the `test` extra, and Chromium on the PATH.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.manual import examples_of, run, save

IMAGES = Path(__file__).with_name("images")


def follow_the_tutorial(folder: Path) -> None:
    run(["reindrive", "demo", "-o", "demo"], folder)
    for example in examples_of("tutorial"):
        if "/data/" in example.text:
            return
        if example.file:
            save(example, folder)
        for words in example.commands if example.language == "sh" else ():
            if words[0] == "reindrive":
                run(words, folder)


def frame(output: Path, seconds: float, channel: str = "rgb") -> np.ndarray:
    times = np.array([each["time"] for each in json.loads((output / "run.json").read_text())["frames"]])
    index = np.abs(times - times[0] - seconds).argmin()
    return cv2.imread(str(output / "front" / channel / f"{index:06d}.png"), cv2.IMREAD_UNCHANGED)


def coloured(depth: np.ndarray) -> np.ndarray:
    closeness = np.where(depth > 0, np.minimum(4 * 256 / np.maximum(depth, 1), 1), 0)
    return cv2.applyColorMap(np.uint8(255 * np.sqrt(closeness)), cv2.COLORMAP_MAGMA)


def in_colours(numbers: np.ndarray) -> np.ndarray:
    hues = cv2.applyColorMap(np.uint8(numbers.astype(int) * 97 % 256), cv2.COLORMAP_TURBO)
    return np.where(numbers[..., None] > 0, hues, np.uint8(0))


def write(name: str, *pictures: np.ndarray) -> None:
    spaced = np.hstack([np.pad(each, ((0, 0), (0, 6), (0, 0)), constant_values=255) for each in pictures])[:, :-6]
    cv2.imwrite(str(IMAGES / f"{name}.jpg"), spaced, [cv2.IMWRITE_JPEG_QUALITY, 85])


def screenshot(page_file: Path, height: int) -> np.ndarray:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": height})
        page.goto(page_file.resolve().as_uri(), wait_until="networkidle")
        return cv2.imdecode(np.frombuffer(page.screenshot(), np.uint8), cv2.IMREAD_COLOR)


def make_pictures(folder: Path) -> None:
    replayed, shifted = folder / "replayed", folder / "shifted"
    write("demo", *(frame(folder / "demo/frames", seconds) for seconds in (0.5, 3.0, 6.0)))
    write("scene", frame(replayed, 1.6), frame(shifted, 1.6), coloured(frame(shifted, 1.6, "depth")))
    write("edit", frame(replayed, 1.6), frame(folder / "edited", 1.6))
    write("top", cv2.imread(str(folder / "top.png")))
    write("report", screenshot(folder / "grid/report.html", 1150))
    write("dataset", screenshot(folder / "dataset/kitti/preview.html", 1050))


def make_other_pages_pictures(scene: Path, scratch: Path) -> None:
    def rendered(name: str, *options: str) -> Path:
        run(
            ["reindrive", "render", str(scene), "--cameras", "front", "--window", "1.6:1.7", *options, "-o", name],
            scratch,
        )
        return scratch / name

    clear = rendered("clear", "--channels", "depth,classes,instances")
    masks = (in_colours(frame(clear, 0, channel)) for channel in ("classes", "instances"))
    write("channels", frame(clear, 0), coloured(frame(clear, 0, "depth")), *masks)
    fog, rain = rendered("fog", "--visibility", "60"), rendered("rain", "--rain", "20")
    write("weather", *(frame(each, 0) for each in (clear, fog, rain)))
    cases = ("--case=lead-collision", "--case=rollover", "--case=jaywalker")
    run(["reindrive", "scenario", "sheet", str(scene), *cases, "--width", "320", "-o", "sheet.png"], scratch)
    write("corner-cases", cv2.imread(str(scratch / "sheet.png")))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        followed = Path(sys.argv[1] if sys.argv[1:] else scratch).resolve()
        if not sys.argv[1:]:
            follow_the_tutorial(followed)
        make_pictures(followed)
        make_other_pages_pictures(followed / "demo/scene", Path(scratch))
