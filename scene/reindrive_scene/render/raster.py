"""The kernels that draw a textured mesh into a canvas.

Coverage is found on a finer grid than the canvas's. A pixel inside one smooth surface is shaded once, and a pixel
on an edge once for each of its samples.
"""

import math

import numpy as np

from reindrive_scene.assets.light import SKY_RANGE
from reindrive_scene.assets.mesh import MIPS
from reindrive_scene.geometry import Array
from reindrive_scene.render.canvas import NEAREST_DEPTH
from reindrive_scene.render.projection import project
from reindrive_scene.support.threads import kernel

BAND = 24
"""Rows drawn at a time, so that their samples stay in the cache."""
MAX_TAPS = 4

# A face's row: its first corner on the sample grid, then planes (value, step across, step down), then its filter.
_NEARNESS, _U, _V, _LIGHT, _MIRROR, _FRESNEL = 2, 5, 8, 11, 20, 26
_MIP, _TAPS, _TAP_U, _TAP_V, _FACE_WORDS = 29, 30, 31, 32, 33
_F = np.float32


@kernel
def draw_mesh(
    lens: Array,
    placing: tuple[Array, Array, Array],
    geometry: tuple[Array, Array, Array, Array, Array],
    look: tuple[Array, Array, Array, Array, Array, bool],
    grid: int,
    instance: int,
    target: tuple[Array, Array, Array],
    start: int,
    stop: int,
) -> None:
    """Draw rows `start` to `stop`, with `grid` samples a pixel each way (even, or 1 for no smoothing).

    `lens` is the canvas's projector. `placing` is the mesh's rigid pose in the camera's frame and in the world, and
    its scale. `geometry` is vertices, normals, triangles, uv and charts. `look` is the texture's words and
    table, each chart's tint, the light, the surroundings, and whether the texture is photographed. The light's rows
    are `Light.levels` times the exposure, the exposure, and `Light.leaning`.
    """
    vertices, _, triangles, _, _ = geometry
    inverse_depth, _, rgb = target
    points, screen = np.ones((4, len(vertices)), np.float32), np.empty((3, len(vertices)), np.float32)
    for i in range(len(vertices)):
        points[0, i], points[1, i], points[2, i] = vertices[i, 0], vertices[i, 1], vertices[i, 2]
    camera_from_model, _, scale = placing
    packed = lens.copy()
    for row in range(3):
        for column in range(4):
            packed[4 * row + column] = camera_from_model[row, column] * (scale[column] if column < 3 else 1)
    project(packed, points, screen, len(vertices))

    shown, rows, count = np.empty(len(triangles), np.int32), np.empty((len(triangles), 2), np.float32), 0
    width = inverse_depth.shape[1]
    least_u, most_u, least_v, most_v = _F(width), _F(-1), _F(stop), _F(-1)
    for face in range(len(triangles)):
        a, b, c = triangles[face, 0], triangles[face, 1], triangles[face, 2]
        ua, ub, uc, va, vb, vc = screen[0, a], screen[0, b], screen[0, c], screen[1, a], screen[1, b], screen[1, c]
        wa, wb, wc = screen[2, a], screen[2, b], screen[2, c]
        if min(wa, wb, wc) <= 0 or max(wa, wb, wc) > 1 / NEAREST_DEPTH:
            continue
        left, right, top, bottom = min(ua, ub, uc), max(ua, ub, uc), min(va, vb, vc), max(va, vb, vc)
        facing = (ub - ua) * (vc - va) - (uc - ua) * (vb - va) < -1e-7
        if facing and right > -1 and left < width and bottom > start - 1 and top < stop:
            shown[count], rows[count, 0], rows[count, 1] = face, top, bottom
            count += 1
            least_u, most_u = min(least_u, left), max(most_u, right)
            least_v, most_v = min(least_v, top), max(most_v, bottom)
    if not count:
        return
    first, last = int(max(least_u, _F(0))), int(min(most_u + _F(2), _F(width)))
    start, stop = int(max(least_v, _F(start))), int(min(most_v + _F(2), _F(stop)))

    faces = np.empty((count, _FACE_WORDS), np.float32)
    lit = _light_vertices(placing, geometry[0], geometry[1], look[3], look[5], len(vertices) if len(rgb) else 0)
    _set_up(screen, lit, shown, geometry, look[1], look[2], faces)
    rim = grid // 2
    shape = (min(BAND, stop - start) * grid + 1, (last - first) * grid + 1)
    nearest, owners = np.empty(shape, np.float32), np.empty(shape, np.int32)
    for top in range(start, stop, BAND):
        bottom = min(top + BAND, stop)
        nearest[:] = 0
        for i in range(count):
            if rows[i, 1] > top - 1 and rows[i, 0] < bottom:
                _cover(
                    screen, triangles, shown[i], faces, i, first - rim / grid, top - rim / grid, grid, nearest, owners
                )
        _resolve(nearest, owners, faces, shown, geometry[4], look, grid, instance, target, first, last, top, bottom)


@kernel
def _light_vertices(
    placing: tuple[Array, Array, Array], vertices: Array, normals: Array, light: Array, relative: bool, count: int
) -> Array:
    """Per vertex: diffuse light, the place in the surroundings that it mirrors, and how strongly."""
    lit = np.empty((count, 6), np.float32)
    seen, turn, scale = placing
    r00, r01, r02 = _F(turn[0, 0]), _F(turn[0, 1]), _F(turn[0, 2])
    r10, r11, r12 = _F(turn[1, 0]), _F(turn[1, 1]), _F(turn[1, 2])
    r20, r21, r22 = _F(turn[2, 0]), _F(turn[2, 1]), _F(turn[2, 2])
    sx, sy, sz = _F(scale[0]), _F(scale[1]), _F(scale[2])
    ex = -_F(seen[0, 0] * seen[0, 3] + seen[1, 0] * seen[1, 3] + seen[2, 0] * seen[2, 3])
    ey = -_F(seen[0, 1] * seen[0, 3] + seen[1, 1] * seen[1, 3] + seen[2, 1] * seen[2, 3])
    ez = -_F(seen[0, 2] * seen[0, 3] + seen[1, 2] * seen[1, 3] + seen[2, 2] * seen[2, 3])
    for i in range(count):
        nx, ny, nz = normals[i, 0] / sx, normals[i, 1] / sy, normals[i, 2] / sz
        q = _F(1) / math.sqrt(nx * nx + ny * ny + nz * nz + _F(1e-12))
        nx, ny, nz = nx * q, ny * q, nz * q
        dx, dy, dz = vertices[i, 0] * sx - ex, vertices[i, 1] * sy - ey, vertices[i, 2] * sz - ez
        q = _F(1) / math.sqrt(dx * dx + dy * dy + dz * dz + _F(1e-12))
        cosine = -(dx * nx + dy * ny + dz * nz) * q
        dx, dy, dz = dx * q + 2 * cosine * nx, dy * q + 2 * cosine * ny, dz * q + 2 * cosine * nz
        up = r20 * nx + r21 * ny + r22 * nz
        # Rims are darker, as folds and fibres shade one another, and so is the side away from the brightest sky.
        form = _F(0.8) + _F(0.2) * min(max(cosine, up, _F(0)) * _F(1.3), _F(1))
        form += light[4, 0] * (r00 * nx + r01 * ny + r02 * nz) + light[4, 1] * (r10 * nx + r11 * ny + r12 * nz)
        for channel in range(3):
            below, level, above = light[0, channel], light[1, channel], light[2, channel]
            lit[i, channel] = level + up * (above - level if up > 0 else level - below)
            upright = level + nz * (above - level if nz > 0 else level - below)
            lit[i, channel] *= light[3, channel] / upright if relative else form
        q = _F(0.5) / math.sqrt(max(2 + 2 * (r20 * dx + r21 * dy + r22 * dz), _F(1e-3)))
        lit[i, 3] = _F(0.5) + q * (r00 * dx + r01 * dy + r02 * dz)
        lit[i, 4] = _F(0.5) + q * (r10 * dx + r11 * dy + r12 * dz)
        grazing = 1 - min(max(cosine, _F(0)), _F(1))
        lit[i, 5] = _F(0.035) + _F(0.45) * grazing**5
    return lit


@kernel
def _set_up(
    screen: Array, lit: Array, shown: Array, geometry: tuple[Array, ...], table: Array, tints: Array, faces: Array
) -> None:
    _, _, triangles, uv, charts = geometry
    for i in range(len(faces)):
        face = shown[i]
        a, b, c, chart = triangles[face, 0], triangles[face, 1], triangles[face, 2], charts[face]
        ub, uc = screen[0, b] - screen[0, a], screen[0, c] - screen[0, a]
        vb, vc = screen[1, b] - screen[1, a], screen[1, c] - screen[1, a]
        q = _F(1) / (ub * vc - uc * vb)
        faces[i, 0], faces[i, 1] = screen[0, a], screen[1, a]
        for plane in range(9 if len(lit) else 1):
            fa, fb, fc = screen[2, a], screen[2, b], screen[2, c]
            if plane >= 3:
                tint = tints[chart, plane - 3] if plane < 6 else _F(1)
                fa, fb, fc = fa * lit[a, plane - 3] * tint, fb * lit[b, plane - 3] * tint, fc * lit[c, plane - 3] * tint
            elif plane:
                fa, fb, fc = fa * uv[face, 0, plane - 1], fb * uv[face, 1, plane - 1], fc * uv[face, 2, plane - 1]
            at = _NEARNESS + 3 * plane
            faces[i, at] = fa
            faces[i, at + 1], faces[i, at + 2] = (
                ((fb - fa) * vc - (fc - fa) * vb) * q,
                ((fc - fa) * ub - (fb - fa) * uc) * q,
            )
        if not len(lit):
            continue
        # A pixel covers an oblong of texels, which is read as a row of square ones.
        sb, sc = uv[face, 1, 0] - uv[face, 0, 0], uv[face, 2, 0] - uv[face, 0, 0]
        tb, tc = uv[face, 1, 1] - uv[face, 0, 1], uv[face, 2, 1] - uv[face, 0, 1]
        s_u, t_u, s_v, t_v = (
            (sb * vc - sc * vb) * q,
            (tb * vc - tc * vb) * q,
            (sc * ub - sb * uc) * q,
            (tc * ub - tb * uc) * q,
        )
        columns, lines = _F(table[chart, 0, 1]), _F(table[chart, 0, 2])
        across = math.sqrt((s_u * columns) ** 2 + (t_u * lines) ** 2)
        down = math.sqrt((s_v * columns) ** 2 + (t_v * lines) ** 2)
        longer = max(across, down, 1.0)
        side = max(min(across, down), longer / MAX_TAPS, 1.0)
        taps = int(longer / side + 0.6)
        faces[i, _MIP], faces[i, _TAPS] = min(max(math.log2(side) - 0.4, 0), MIPS - 1.001), taps
        faces[i, _TAP_U], faces[i, _TAP_V] = (s_u / taps, t_u / taps) if across > down else (s_v / taps, t_v / taps)


@kernel
def _cover(
    screen: Array,
    triangles: Array,
    face: int,
    faces: Array,
    i: int,
    left: float,
    top: float,
    grid: int,
    nearest: Array,
    owners: Array,
) -> None:
    a, b, c = triangles[face, 0], triangles[face, 1], triangles[face, 2]
    if screen[1, b] < screen[1, a]:
        a, b = b, a
    if screen[1, c] < screen[1, b]:
        b, c = c, b
    if screen[1, b] < screen[1, a]:
        a, b = b, a
    ua, ub, uc = (screen[0, a] - left) * grid, (screen[0, b] - left) * grid, (screen[0, c] - left) * grid
    va, vb, vc = (screen[1, a] - top) * grid, (screen[1, b] - top) * grid, (screen[1, c] - top) * grid
    whole, upper, lower = (uc - ua) / max(vc - va, 1e-9), (ub - ua) / max(vb - va, 1e-9), (uc - ub) / max(vc - vb, 1e-9)
    across, down = faces[i, _NEARNESS + 1] / grid, faces[i, _NEARNESS + 2] / grid
    origin = faces[i, _NEARNESS] + grid * (across * (left - faces[i, 0]) + down * (top - faces[i, 1]))
    for row in range(math.ceil(max(va, 0.0)), math.ceil(min(vc, nearest.shape[0]))):
        one = ua + (row - va) * whole
        other = ua + (row - va) * upper if row < vb else ub + (row - vb) * lower
        begin = math.ceil(min(max(min(one, other) - 1e-6, 0.0), nearest.shape[1]))
        end = math.ceil(min(max(one, other, 0.0), nearest.shape[1]))
        inverse_z = origin + down * row + across * begin
        while begin < end:
            at = np.uint64(row), np.uint64(begin)
            if inverse_z > nearest[at]:
                nearest[at], owners[at] = inverse_z, i
            inverse_z += across
            begin += 1


@kernel
def _resolve(
    nearest: Array,
    owners: Array,
    faces: Array,
    shown: Array,
    charts: Array,
    look: tuple[Array, Array, Array, Array, Array, bool],
    grid: int,
    instance: int,
    target: tuple[Array, Array, Array],
    first: int,
    last: int,
    top: int,
    bottom: int,
) -> None:
    inverse_depth, instances, rgb = target
    texels, table, _, light, surroundings, _ = look
    rim, step, side = grid // 2, _F(1 / grid), int(math.sqrt(len(surroundings)))
    sky_red, sky_green, sky_blue = light[3, 0] * _F(SKY_RANGE), light[3, 1] * _F(SKY_RANGE), light[3, 2] * _F(SKY_RANGE)
    for row in range(top, bottom):
        y = (row - top) * grid + rim
        for column in range(first, last):
            x = (column - first) * grid + rim
            behind, centre = inverse_depth[row, column], nearest[y, x]
            a, b = nearest[y - rim, x - rim], nearest[y - rim, x + rim]
            c, d = nearest[y + rim, x - rim], nearest[y + rim, x + rim]
            if centre > behind:
                inverse_depth[row, column], instances[row, column] = centre, instance
            if not len(rgb) or max(a, b, c, d, centre) <= behind:
                continue
            bend = abs(a + d - centre - centre) + abs(b + c - centre - centre)
            reach = 0 if min(a, b, c, d, centre) > behind and bend < _F(0.08) * centre * centre else rim
            red = green = blue = cover = _F(0)
            for down in range(-reach, reach + 1):
                for across in range(-reach, reach + 1):
                    inverse_z = nearest[y + down, x + across]
                    if inverse_z <= behind:
                        continue
                    i = owners[y + down, x + across]
                    du, dv = _F(column) + _F(across) * step - faces[i, 0], _F(row) + _F(down) * step - faces[i, 1]
                    depth = _F(1) / inverse_z
                    u = (faces[i, _U] + faces[i, _U + 1] * du + faces[i, _U + 2] * dv) * depth
                    v = (faces[i, _V] + faces[i, _V + 1] * du + faces[i, _V + 2] * dv) * depth
                    chart, taps, mip = charts[shown[i]], int(faces[i, _TAPS]), int(faces[i, _MIP])
                    finer = int((mip + 1 - faces[i, _MIP]) * 256)
                    total = 0
                    for tap in range(taps):
                        along = _F(tap) - _F(0.5) * _F(taps - 1)
                        s, t = u + along * faces[i, _TAP_U], v + along * faces[i, _TAP_V]
                        texel = _read(texels, table[chart, mip, 0], table[chart, mip, 1], table[chart, mip, 2], s, t)
                        if finer < 256:
                            start, columns = table[chart, mip + 1, 0], table[chart, mip + 1, 1]
                            texel = _mix(_read(texels, start, columns, table[chart, mip + 1, 2], s, t), texel, finer)
                        total += texel
                    q = depth / _F(taps)
                    r = (
                        _F(total & 0xFFFF)
                        * q
                        * (faces[i, _LIGHT] + faces[i, _LIGHT + 1] * du + faces[i, _LIGHT + 2] * dv)
                    )
                    g = _F(total >> 32 & 0xFFFF) * q
                    g *= faces[i, _LIGHT + 3] + faces[i, _LIGHT + 4] * du + faces[i, _LIGHT + 5] * dv
                    e = _F(total >> 16 & 0xFFFF) * q
                    e *= faces[i, _LIGHT + 6] + faces[i, _LIGHT + 7] * du + faces[i, _LIGHT + 8] * dv
                    if total >> 48:
                        mirrored = faces[i, _FRESNEL] + faces[i, _FRESNEL + 1] * du + faces[i, _FRESNEL + 2] * dv
                        mirrored = min(max(mirrored * _F(total >> 48) * q * _F(1 / 255), _F(0)), _F(1))
                        s = (faces[i, _MIRROR] + faces[i, _MIRROR + 1] * du + faces[i, _MIRROR + 2] * dv) * depth
                        t = (faces[i, _MIRROR + 3] + faces[i, _MIRROR + 4] * du + faces[i, _MIRROR + 5] * dv) * depth
                        seen = _read(surroundings, 0, side, side, s, t)
                        sr, sg = _F(seen & 0xFF) * sky_red, _F(seen >> 32 & 0xFF) * sky_green
                        sb = _F(seen >> 16 & 0xFF) * sky_blue
                        r = math.sqrt(r * r + mirrored * (sr * sr - r * r))
                        g = math.sqrt(g * g + mirrored * (sg * sg - g * g))
                        e = math.sqrt(e * e + mirrored * (sb * sb - e * e))
                    weight = _F(1)
                    if reach:
                        weight = step * step * _F(0.5 if abs(down) == rim else 1) * _F(0.5 if abs(across) == rim else 1)
                    red, green, blue, cover = red + weight * r, green + weight * g, blue + weight * e, cover + weight
            rest = _F(1) - cover
            rgb[row, column, 0] = int(min(max(red + rest * rgb[row, column, 0], _F(0)) + _F(0.5), _F(255)))
            rgb[row, column, 1] = int(min(max(green + rest * rgb[row, column, 1], _F(0)) + _F(0.5), _F(255)))
            rgb[row, column, 2] = int(min(max(blue + rest * rgb[row, column, 2], _F(0)) + _F(0.5), _F(255)))


@kernel
def _read(texels: Array, start: int, width: int, height: int, u: float, v: float) -> int:
    """A bilinear sample, as red, blue, green and gloss in the four quarters of one word."""
    x = min(max(int(u * _F(width << 8)) - 128, 0), (width - 1) << 8)
    y = min(max(int(v * _F(height << 8)) - 128, 0), (height - 1) << 8)
    at = start + (y >> 8) * width + (x >> 8)
    right, below = int(x & 255 > 0), width * int(y & 255 > 0)
    upper = _mix(_spread(texels[np.uint64(at)]), _spread(texels[np.uint64(at + right)]), x & 255)
    lower = _mix(_spread(texels[np.uint64(at + below)]), _spread(texels[np.uint64(at + below + right)]), x & 255)
    return _mix(upper, lower, y & 255)


@kernel
def _spread(texel: int) -> int:
    word = int(np.int64(texel))
    return (word | word << 24) & 0x00FF00FF00FF00FF


@kernel
def _mix(first: int, second: int, share: int) -> int:
    return (first * (256 - share) + second * share + 0x0080008000800080) >> 8 & 0x00FF00FF00FF00FF
