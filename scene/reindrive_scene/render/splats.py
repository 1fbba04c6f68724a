"""Draw points as squares."""

import numpy as np

from reindrive_scene.cloud import VOXEL, Cloud, as_words
from reindrive_scene.geometry import Array, Pose
from reindrive_scene.render.canvas import NEAREST_DEPTH, Canvas
from reindrive_scene.render.projection import FOCAL, project
from reindrive_scene.support.threads import THREADS, kernel, lean_kernel, threaded

OVERLAP = 1.3
"""A point lies anywhere in its voxel, so its square is this much wider to leave no gaps."""
BATCH = 512


def draw_cloud(canvas: Canvas, cloud: Cloud, *, pixels: float = 2.0, ground: bool = True) -> None:
    runs = cloud.runs(canvas.camera, canvas.world_from_camera, pixels=pixels, ground=ground)
    packed, shares = canvas.projector(), min(THREADS, 1 + int(runs[:, 1].sum()) // 400_000)

    def draw_share(share: int) -> Array:
        buffer = np.zeros(canvas.inverse_depth.shape, np.uint64)
        _splat(packed, as_words(cloud.points), np.ascontiguousarray(runs[share::shares]), VOXEL, buffer, 0, 0)
        return buffer

    first, *others = threaded(draw_share, range(shares))
    for other in others:
        np.maximum(first, other, out=first)
    _resolve(first, 0, *canvas.planes, 0, 0)


def draw_points(canvas: Canvas, points: Array, world_from_points: Pose, instance: int, side: float = VOXEL) -> None:
    """Draw `CLOUD_POINT` or `ACTOR_POINT` records as squares `side` metres wide."""
    if not len(points):
        return
    words, packed = as_words(points), canvas.projector(world_from_points)
    left, top, right, bottom = _bounds(packed, words, side, canvas.camera.width, canvas.camera.height)
    if left < right and top < bottom:
        buffer = np.zeros((bottom - top, right - left), np.uint64)
        _splat(packed, words, np.array([[0, len(points), 0]]), side, buffer, left, top)
        _resolve(buffer, instance, *canvas.planes, left, top)


@lean_kernel
def project_batch(packed: Array, words: Array, start: int, count: int, scratch: Array, out: Array) -> None:
    """`project` up to `BATCH` point records."""
    for i in range(count):
        scratch[0, i], scratch[1, i], scratch[2, i] = words[start + i, 0], words[start + i, 1], words[start + i, 2]
        scratch[3, i] = 1
    project(packed, scratch, out, count)


@kernel
def _bounds(packed: Array, words: Array, side: float, width: int, height: int) -> tuple[int, int, int, int]:
    scratch, out = np.empty((4, BATCH), np.float32), np.empty((3, BATCH), np.float32)
    left, top, right, bottom = float(width), float(height), 0.0, 0.0
    for start in range(0, len(words), BATCH):
        count = min(BATCH, len(words) - start)
        project_batch(packed, words, start, count, scratch, out)
        for i in range(count):
            if 0 < out[2, i] < 1 / NEAREST_DEPTH:
                reach = side * packed[FOCAL] * out[2, i] + 2
                left, right = min(left, out[0, i] - reach), max(right, out[0, i] + reach)
                top, bottom = min(top, out[1, i] - reach), max(bottom, out[1, i] + reach)
    return int(max(left, 0)), int(max(top, 0)), int(min(right, width)), int(min(bottom, height))


@kernel
def _splat(packed: Array, words: Array, runs: Array, side: float, buffer: Array, left: int, top: int) -> None:
    # Inverse depth above colour in one word: the larger word is the nearer point, whatever the order of drawing.
    height, width = buffer.shape
    scratch, out = np.empty((4, BATCH), np.float32), np.empty((3, BATCH), np.float32)
    colours, depth_bits = words.view(np.uint32), out.view(np.uint32)
    for run in range(len(runs)):
        scale = np.float32(OVERLAP / 2 * side * (1 << runs[run, 2]) * packed[FOCAL])
        stop = runs[run, 0] + runs[run, 1]
        for start in range(runs[run, 0], stop, BATCH):
            count = min(BATCH, stop - start)
            project_batch(packed, words, start, count, scratch, out)
            for i in range(count):
                u, v, inverse_z = out[0, i] - np.float32(left - 1), out[1, i] - np.float32(top - 1), out[2, i]
                reach = max(scale * inverse_z, np.float32(0.5))
                if not (
                    0 < inverse_z < 1 / NEAREST_DEPTH and -reach < u < width + reach and -reach < v < height + reach
                ):
                    continue
                word = (np.uint64(depth_bits[2, i]) << np.uint64(32)) | np.uint64(colours[start + i, 3])
                first, last = max(int(u - reach), 0), min(int(u + reach), width)
                for row in range(max(int(v - reach), 0), min(int(v + reach), height)):
                    column = first
                    while column < last:
                        at = np.uint64(row), np.uint64(column)
                        buffer[at] = max(buffer[at], word)
                        column += 1


@lean_kernel
def _resolve(
    buffer: Array, instance: int, inverse_depth: Array, instances: Array, rgb: Array, left: int, top: int
) -> None:
    halves, octets = buffer.view(np.float32), buffer.view(np.uint8)
    for row in range(buffer.shape[0]):
        for column in range(buffer.shape[1]):
            inverse_z = halves[row, 2 * column + 1]
            if inverse_z > inverse_depth[top + row, left + column]:
                inverse_depth[top + row, left + column] = inverse_z
                instances[top + row, left + column] = instance
                if len(rgb):
                    for channel in range(3):
                        rgb[top + row, left + column, channel] = octets[row, 8 * column + channel]
