"""The ray tracer's inner loops. Rays travel in packets of neighbours, so that every test compiles to SIMD."""

import math

import numpy as np
from numba import njit

from reindrive_scene.geometry import Array

PACKET = 64
FAR = np.float32(2000.0)
SUN = (-0.42, 0.50, 0.757)
SKY_TEXTURE = 0
SKY_SCALE = 0.48
"""The sky is stored in stereographic projection, with the horizon this far from the texture's centre."""

# Rows of the workspace, each a packet long. Fixed offsets into one array let the compiler rule out aliasing.
_WORLD, _LOCAL = 0, 9 * PACKET  # Origin, direction and reciprocal direction, three rows each.
_DISTANCE, _TRIANGLE, _PART, _KEY, _SHELTER = (row * PACKET for row in range(18, 23))
_AMBIENT, _DIRECT = 23 * PACKET, 26 * PACKET
WORKSPACE = 29 * PACKET

_TINY, _EDGE, _NEAR = np.float32(1e-20), np.float32(1e-4), np.float32(1e-3)
_ZERO, _ONE = np.float32(0), np.float32(1)
_OPTIONS = {"nogil": True, "fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# Only `cast` is called from Python. Leaving out the others' wrappers shortens the first run.
_inner = njit(no_cpython_wrapper=True, **_OPTIONS)


@_inner
def _traverse(
    w: Array, stack: Array, boxes: Array, links: Array, root: int, parts: Array, planes: Array, any_hit: bool
) -> None:
    """Shorten each ray to its nearest hit. Nodes from `root` on are the tree of parts; the rest are meshes' trees."""
    for i in range(3 * PACKET):
        w[6 * PACKET + i] = _ONE / (w[3 * PACKET + i] + _TINY)
    stack[0], pending, part = root, 1, _ZERO
    keep = _ZERO if any_hit else _ONE
    while pending:
        pending -= 1
        node = stack[pending]
        rays = _WORLD if node >= root else _LOCAL
        x0, y0, z0 = boxes[node, 0], boxes[node, 1], boxes[node, 2]
        x1, y1, z1 = boxes[node, 3], boxes[node, 4], boxes[node, 5]
        hits = np.int32(0)
        for i in range(PACKET):
            j = rays + i
            ax, bx = (x0 - w[j]) * w[j + 6 * PACKET], (x1 - w[j]) * w[j + 6 * PACKET]
            ay, by = (y0 - w[j + PACKET]) * w[j + 7 * PACKET], (y1 - w[j + PACKET]) * w[j + 7 * PACKET]
            az, bz = (z0 - w[j + 2 * PACKET]) * w[j + 8 * PACKET], (z1 - w[j + 2 * PACKET]) * w[j + 8 * PACKET]
            enter = max(min(ax, bx), min(ay, by), min(az, bz), _NEAR)
            hits = np.int32(hits | np.int32(enter <= min(max(ax, bx), max(ay, by), max(az, bz), w[_DISTANCE + i])))
        if not hits:
            continue
        first, count, axis = links[node, 0], links[node, 1], links[node, 2]
        if count == 0:
            backwards = np.int32(w[rays + (3 + axis) * PACKET] < 0)
            stack[pending], stack[pending + 1] = first + 1 - backwards, first + backwards
            pending += 2
        elif node >= root:
            part = np.float32(first)
            for k in range(3):
                a, b, c, d = parts[first, k, 0], parts[first, k, 1], parts[first, k, 2], parts[first, k, 3]
                for i in range(PACKET):
                    j = _LOCAL + k * PACKET + i
                    along = a * w[3 * PACKET + i] + b * w[4 * PACKET + i] + c * w[5 * PACKET + i]
                    w[j] = a * w[i] + b * w[PACKET + i] + c * w[2 * PACKET + i] + d
                    w[j + 3 * PACKET], w[j + 6 * PACKET] = along, _ONE / (along + _TINY)
            stack[pending] = np.int32(parts[first, 3, 3])
            pending += 1
        else:
            for n in range(first, first + count):
                nx, ny, nz, n0 = planes[n, 0], planes[n, 1], planes[n, 2], planes[n, 3]
                ax, ay, az, a0 = planes[n, 4], planes[n, 5], planes[n, 6], planes[n, 7]
                bx, by, bz, b0 = planes[n, 8], planes[n, 9], planes[n, 10], planes[n, 11]
                for i in range(PACKET):
                    j = _LOCAL + i
                    x, y, z = w[j], w[j + PACKET], w[j + 2 * PACKET]
                    dx, dy, dz = w[j + 3 * PACKET], w[j + 4 * PACKET], w[j + 5 * PACKET]
                    t = -(nx * x + ny * y + nz * z + n0) / (nx * dx + ny * dy + nz * dz + _TINY)
                    x, y, z = x + t * dx, y + t * dy, z + t * dz
                    a, b = ax * x + ay * y + az * z + a0, bx * x + by * y + bz * z + b0
                    if (min(a, b, _ONE - a - b) > -_EDGE) & (t > _NEAR) & (t < w[_DISTANCE + i]):
                        w[_DISTANCE + i], w[_TRIANGLE + i], w[_PART + i] = t * keep, np.float32(n), part


@_inner
def _sample(
    texels: Array, layout: Array, texture: int, u: float, v: float, blur_u: float, blur_v: float
) -> tuple[float, float, float, float, float]:
    """Read a repeating texture, halved along each axis until a texel is about as wide as the blur."""
    start, full_width, full_height = layout[texture, 0], layout[texture, 1], layout[texture, 2]
    width, height = full_width, full_height
    while width > 1 and blur_u * width > 1.3:
        width >>= 1
    while height > 1 and blur_v * height > 1.3:
        height >>= 1
    x, y = u * width - 0.5, v * height - 0.5
    column, row = math.floor(x), math.floor(y)
    x, y = x - column, y - row
    start += 2 * (full_width - width) + 4 * (full_height - height) * full_width
    red = green = blue = painted = gloss = 0.0
    for corner in range(4):
        across, down = corner & 1, corner >> 1
        at = np.uint64(start + ((column + across) & (width - 1)) + ((row + down) & (height - 1)) * 2 * full_width)
        weight = (x if across else 1 - x) * (y if down else 1 - y) / 255
        red, green, blue = red + weight * texels[at, 0], green + weight * texels[at, 1], blue + weight * texels[at, 2]
        painted, gloss = painted + weight * texels[at, 3], gloss + weight * texels[at, 4]
    return red, green, blue, painted, gloss


@_inner
def _shade(w: Array, parts: Array, planes: Array, looks: Array, texels: Array, layout: Array, spread: float) -> None:
    """Colour each hit, apart from shadows, and turn its ray into one towards the sun."""
    for i in range(PACKET):
        t, n, part = w[_DISTANCE + i], int(w[_TRIANGLE + i]), int(w[_PART + i])
        dx, dy, dz = w[3 * PACKET + i], w[4 * PACKET + i], w[5 * PACKET + i]
        length = math.sqrt(dx * dx + dy * dy + dz * dz)
        red = green = blue = ambient = direct = glint = haze = 0.0
        sky_x, sky_y, sky_z, mirror = dx / length, dy / length, dz / length, 1.0
        w[_KEY + i] = w[_SHELTER + i] = w[_DISTANCE + i] = 0
        if part >= 0:
            x, y, z = w[i] + t * dx, w[PACKET + i] + t * dy, w[2 * PACKET + i] + t * dz
            a, b, facing, along_u, along_v = planes[n, 7], planes[n, 11], _TINY, _ZERO, _ZERO
            for k in range(3):
                at = parts[part, k, 0] * x + parts[part, k, 1] * y + parts[part, k, 2] * z + parts[part, k, 3]
                step = parts[part, k, 0] * dx + parts[part, k, 1] * dy + parts[part, k, 2] * dz
                a, b, facing = a + planes[n, 4 + k] * at, b + planes[n, 8 + k] * at, facing + planes[n, k] * step
                along_u, along_v = along_u + looks[n, 5, k] * step, along_v + looks[n, 6, k] * step
            nx = ny = nz = _ZERO
            for k in range(3):
                at = looks[n, k, 0] + a * looks[n, k, 1] + b * looks[n, k, 2]
                nx, ny, nz = nx + parts[part, k, 0] * at, ny + parts[part, k, 1] * at, nz + parts[part, k, 2] * at
            at = _ONE / math.sqrt(nx * nx + ny * ny + nz * nz + _TINY)
            nx, ny, nz = nx * at, ny * at, nz * at

            texture, footprint = int(looks[n, 7, 0]), spread * t
            red, green, blue, painted, gloss = _sample(
                texels,
                layout,
                texture,
                np.float64(looks[n, 3, 0] + a * looks[n, 3, 1] + b * looks[n, 3, 2]),
                np.float64(looks[n, 4, 0] + a * looks[n, 4, 1] + b * looks[n, 4, 2]),
                footprint * math.sqrt(looks[n, 7, 1] + (along_u / facing) ** 2),
                footprint * math.sqrt(looks[n, 7, 2] + (along_v / facing) ** 2),
            )
            towards = sky_x * nx + sky_y * ny + sky_z * nz
            sky_x, sky_y, sky_z = sky_x - 2 * towards * nx, sky_y - 2 * towards * ny, sky_z - 2 * towards * nz
            mirror = gloss * (0.14 + 0.55 * (1 - abs(towards)) ** 3)
            glint = 0.6 * gloss * max(sky_x * SUN[0] + sky_y * SUN[1] + sky_z * SUN[2], 0.0) ** 64
            haze = t * length / (t * length + 900)
            clear = (1 - mirror) * (1 - haze)
            red *= clear * looks[n, 8, 0] * (1 + painted * (parts[part, 3, 0] - 1))
            green *= clear * looks[n, 8, 1] * (1 + painted * (parts[part, 3, 1] - 1))
            blue *= clear * looks[n, 8, 2] * (1 + painted * (parts[part, 3, 2] - 1))
            mirror *= min(max(0.55 + 3 * sky_z, 0.25), 1.0)  # Below the horizon, a reflection shows the street.
            ambient = 0.7 - 0.08 * float(nz)
            direct = 0.56 * max(float(nx * SUN[0] + ny * SUN[1] + nz * SUN[2]), 0.0)
            w[i], w[PACKET + i], w[2 * PACKET + i] = x + 0.03 * nx, y + 0.03 * ny, z + 0.03 * nz
            w[_DISTANCE + i], w[_SHELTER + i] = 60.0 * (direct > 0), 0.5 * (nz > 0.95)
            w[_KEY + i] = 2 * (64 * part + texture)
        sky = 0.0, 0.0, 0.0, 0.0, 0.0
        if mirror > 0:
            scale = SKY_SCALE / (1 + abs(sky_z))
            blur = 0.0 if part < 0 else 0.01
            sky = _sample(texels, layout, np.int64(SKY_TEXTURE), 0.5 + scale * sky_x, 0.5 + scale * sky_y, blur, blur)
        w[_AMBIENT + i] = 0.94 * ambient * red + mirror * sky[0] + 0.74 * haze
        w[_AMBIENT + PACKET + i] = ambient * green + mirror * sky[1] + 0.80 * haze
        w[_AMBIENT + 2 * PACKET + i] = 1.10 * ambient * blue + mirror * sky[2] + 0.88 * haze
        w[_DIRECT + i] = 1.10 * direct * red + glint
        w[_DIRECT + PACKET + i] = direct * green + glint
        w[_DIRECT + 2 * PACKET + i] = 0.78 * direct * blue + glint
        w[3 * PACKET + i], w[4 * PACKET + i], w[5 * PACKET + i] = SUN[0], SUN[1], SUN[2]


@njit(cache=True, **_OPTIONS)
def cast(
    order: Array,
    directions: Array,
    pose_numbers: Array,
    poses: Array,
    spread: float,
    boxes: Array,
    links: Array,
    root: int,
    parts: Array,
    planes: Array,
    looks: Array,
    texels: Array,
    layout: Array,
    w: Array,
    stack: Array,
    distances: Array,
    hit_parts: Array,
    colours: Array,
    keys: Array,
) -> None:
    """Trace the rays that `order` lists, a packet at a time. A `spread` (radians per pixel) of 0 skips colour.

    A key changes wherever the part, the texture or the sunlight does, which is where a picture needs more samples.
    """
    for start in range(0, len(order), PACKET):
        for i in range(PACKET):
            ray = order[start + i]
            at = pose_numbers[ray]
            x, y, z = directions[ray, 0], directions[ray, 1], directions[ray, 2]
            for k in range(3):
                w[k * PACKET + i] = poses[at, k, 3]
                w[(3 + k) * PACKET + i] = poses[at, k, 0] * x + poses[at, k, 1] * y + poses[at, k, 2] * z
            w[_DISTANCE + i], w[_PART + i] = FAR, -1
        for step in range(3 if spread else 1):
            _traverse(w, stack, boxes, links, root, parts, planes, step > 0)
            if step == 0:
                for i in range(PACKET):
                    distances[order[start + i]], hit_parts[order[start + i]] = w[_DISTANCE + i], w[_PART + i]
                if spread:
                    _shade(w, parts, planes, looks, texels, layout, spread)
            elif step == 1:  # After the sun, look straight up: little skylight reaches the road under a car.
                for i in range(PACKET):
                    w[_KEY + i] += w[_DISTANCE + i] > 0
                    w[3 * PACKET + i], w[4 * PACKET + i], w[5 * PACKET + i] = 0, 0, 1
                    w[_DISTANCE + i] = w[_SHELTER + i]
            else:
                for i in range(PACKET):
                    ray, key = order[start + i], int(w[_KEY + i])
                    gain = 120 if w[_DISTANCE + i] < w[_SHELTER + i] else 255
                    keys[ray] = key + 2 * gain
                    for k in range(3):
                        light = w[_AMBIENT + k * PACKET + i] + (key & 1) * w[_DIRECT + k * PACKET + i]
                        colours[ray, k] = min(gain * light + 0.5, 255.0)
