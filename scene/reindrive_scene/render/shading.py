"""The colour of a point on a textured mesh: its filtered texture, diffuse light, and the mirrored surroundings."""

import math
from typing import Any, NamedTuple

import numpy as np

from reindrive_scene.assets.mesh import MIPS
from reindrive_scene.geometry import Array, Pose
from reindrive_scene.render.reflections import MIRRORED_RANGE
from reindrive_scene.support.threads import f32, inline_kernel, kernel, lean_kernel

MAX_TAPS = 4
"""Texture reads along a pixel's footprint, where the surface is seen at a slant."""
_EVERY_OTHER_BYTE = 0x00FF00FF00FF00FF

_PLANES = ("inverse_depth", "u", "v", "red", "green", "blue", "mirror_u", "mirror_v", "fresnel")
FACE = np.dtype(
    [(name, np.int32) for name in ("triangle", "chart", "taps")]
    + [(name, np.float32) for name in ("top", "bottom", "column", "row", "mip", "tap_u", "tap_v")]
    + [(name, np.float32, 3) for name in _PLANES],
    align=True,
)
"""A triangle on the screen, from row `top` to `bottom`, with its first corner at `column` and `row`.

A plane is a value over depth at that corner, and its change with each column and each row.
"""
_LIT_VERTEX = np.dtype([(name, np.float32) for name in _PLANES[3:]], align=True)


class PosedMesh(NamedTuple):
    """One pose of a `Mesh`."""

    vertices: Array
    normals: Array
    triangles: Array
    uv: Array
    charts: Array


class MeshPlacement(NamedTuple):
    """Rigid poses, and the scale along each of the model's axes."""

    camera_from_model: Pose
    world_from_model: Pose
    scale: Array


class Material(NamedTuple):
    texels: Array
    mips: Array
    """(charts, MIPS, 3): the start in `texels`, the width and the height of each image at each size."""
    tints: Array
    """(charts, 3)."""
    photographed: bool


class Lighting(NamedTuple):
    levels: Array
    """`Light.levels` times the exposure."""
    exposure: Array
    leaning: Array
    surroundings: Array
    """The texels of a square image."""
    side: int


class Colour(NamedTuple):
    red: float
    green: float
    blue: float


@kernel
def light_vertices(
    mesh: PosedMesh, placement: MeshPlacement, lighting: Lighting, photographed: bool, count: int
) -> Array:
    """For the first `count` vertices: diffuse light, the place in the surroundings that each mirrors, and how much."""
    lit = np.empty(count, _LIT_VERTEX)
    seen, turn, scale = placement.camera_from_model, placement.world_from_model, placement.scale
    r00, r01, r02 = f32(turn[0, 0]), f32(turn[0, 1]), f32(turn[0, 2])
    r10, r11, r12 = f32(turn[1, 0]), f32(turn[1, 1]), f32(turn[1, 2])
    r20, r21, r22 = f32(turn[2, 0]), f32(turn[2, 1]), f32(turn[2, 2])
    sx, sy, sz = f32(scale[0]), f32(scale[1]), f32(scale[2])
    eye_x = -f32(seen[0, 0] * seen[0, 3] + seen[1, 0] * seen[1, 3] + seen[2, 0] * seen[2, 3])
    eye_y = -f32(seen[0, 1] * seen[0, 3] + seen[1, 1] * seen[1, 3] + seen[2, 1] * seen[2, 3])
    eye_z = -f32(seen[0, 2] * seen[0, 3] + seen[1, 2] * seen[1, 3] + seen[2, 2] * seen[2, 3])
    vertices, normals, leaning = mesh.vertices, mesh.normals, lighting.leaning
    for i in range(count):
        # The normal n, and the eye's ray d, which is then mirrored in the surface. Both are in the model's axes.
        nx, ny, nz = normals[i, 0] / sx, normals[i, 1] / sy, normals[i, 2] / sz
        to_unit = f32(1) / math.sqrt(nx * nx + ny * ny + nz * nz + f32(1e-12))
        nx, ny, nz = nx * to_unit, ny * to_unit, nz * to_unit
        dx, dy, dz = vertices[i, 0] * sx - eye_x, vertices[i, 1] * sy - eye_y, vertices[i, 2] * sz - eye_z
        to_unit = f32(1) / math.sqrt(dx * dx + dy * dy + dz * dz + f32(1e-12))
        cosine = -(dx * nx + dy * ny + dz * nz) * to_unit
        dx, dy, dz = dx * to_unit + 2 * cosine * nx, dy * to_unit + 2 * cosine * ny, dz * to_unit + 2 * cosine * nz

        up = r20 * nx + r21 * ny + r22 * nz
        # Rims are darker, as folds and fibres shade one another, and so is the side away from the brightest sky.
        form = f32(0.8) + f32(0.2) * min(max(cosine, up, f32(0)) * f32(1.3), f32(1))
        form += leaning[0] * (r00 * nx + r01 * ny + r02 * nz) + leaning[1] * (r10 * nx + r11 * ny + r12 * nz)
        vertex = lit[i]
        vertex.red = _diffuse(lighting, 0, up, nz, form, photographed)
        vertex.green = _diffuse(lighting, 1, up, nz, form, photographed)
        vertex.blue = _diffuse(lighting, 2, up, nz, form, photographed)

        to_disc = f32(0.5) / math.sqrt(max(2 + 2 * (r20 * dx + r21 * dy + r22 * dz), f32(1e-3)))
        vertex.mirror_u = f32(0.5) + to_disc * (r00 * dx + r01 * dy + r02 * dz)
        vertex.mirror_v = f32(0.5) + to_disc * (r10 * dx + r11 * dy + r12 * dz)
        grazing = 1 - min(max(cosine, f32(0)), f32(1))
        vertex.fresnel = f32(0.04) + f32(0.5) * grazing**5
    return lit


@inline_kernel
def _diffuse(lighting: Lighting, channel: int, up: float, own_up: float, form: float, photographed: bool) -> float:
    """`up` is the normal's upward part in the world, and `own_up` that of the model standing upright."""
    below, level, above = lighting.levels[0, channel], lighting.levels[1, channel], lighting.levels[2, channel]
    light = f32(level + up * (above - level if up > 0 else level - below))
    # A photograph holds the light that fell on the upright model already.
    upright = level + own_up * (above - level if own_up > 0 else level - below)
    return light * (lighting.exposure[channel] / upright if photographed else form)


@lean_kernel
def set_up_faces(faces: Array, screen: Array, lit: Array, mesh: PosedMesh, material: Material) -> None:
    """Fill in the faces' planes and filters. With no `lit` vertices, only their depth."""
    for number in range(len(faces)):
        face = faces[number]
        triangle = face.triangle
        a, b, c = mesh.triangles[triangle, 0], mesh.triangles[triangle, 1], mesh.triangles[triangle, 2]
        face.column, face.row = screen[0, a], screen[1, a]
        ub, uc = screen[0, b] - screen[0, a], screen[0, c] - screen[0, a]
        vb, vc = screen[1, b] - screen[1, a], screen[1, c] - screen[1, a]
        edges = _Edges(ub, vb, uc, vc, f32(1) / (ub * vc - uc * vb))
        wa, wb, wc = screen[2, a], screen[2, b], screen[2, c]
        _fit_plane(face.inverse_depth, edges, wa, wb, wc)
        if not len(lit):
            continue
        face.chart = mesh.charts[triangle]
        uv, tint = mesh.uv[triangle], material.tints[face.chart]
        la, lb, lc = lit[a], lit[b], lit[c]
        _fit_plane(face.u, edges, wa * uv[0, 0], wb * uv[1, 0], wc * uv[2, 0])
        _fit_plane(face.v, edges, wa * uv[0, 1], wb * uv[1, 1], wc * uv[2, 1])
        _fit_plane(face.red, edges, wa * la.red * tint[0], wb * lb.red * tint[0], wc * lc.red * tint[0])
        _fit_plane(face.green, edges, wa * la.green * tint[1], wb * lb.green * tint[1], wc * lc.green * tint[1])
        _fit_plane(face.blue, edges, wa * la.blue * tint[2], wb * lb.blue * tint[2], wc * lc.blue * tint[2])
        _fit_plane(face.mirror_u, edges, wa * la.mirror_u, wb * lb.mirror_u, wc * lc.mirror_u)
        _fit_plane(face.mirror_v, edges, wa * la.mirror_v, wb * lb.mirror_v, wc * lc.mirror_v)
        _fit_plane(face.fresnel, edges, wa * la.fresnel, wb * lb.fresnel, wc * lc.fresnel)
        _choose_filter(face, edges, uv, material.mips[face.chart, 0])


class _Edges(NamedTuple):
    """From a face's first corner to the other two, in pixels, and one over their cross product."""

    ub: float
    vb: float
    uc: float
    vc: float
    inverse_area: float


@lean_kernel
def _slopes(edges: _Edges, to_b: float, to_c: float) -> tuple[float, float]:
    """A value's change with each column and each row, from its change along the two edges."""
    across = (to_b * edges.vc - to_c * edges.vb) * edges.inverse_area
    down = (to_c * edges.ub - to_b * edges.uc) * edges.inverse_area
    return across, down


@lean_kernel
def _fit_plane(plane: Array, edges: _Edges, at_a: float, at_b: float, at_c: float) -> None:
    plane[0] = at_a
    plane[1], plane[2] = _slopes(edges, at_b - at_a, at_c - at_a)


@lean_kernel
def _on_plane(plane: Array, du: float, dv: float) -> float:
    return plane[0] + plane[1] * du + plane[2] * dv


@lean_kernel
def _choose_filter(face: Any, edges: _Edges, uv: Array, image: Array) -> None:
    """A pixel covers an oblong of texels, which is read as a row of square ones."""
    u_across, u_down = _slopes(edges, uv[1, 0] - uv[0, 0], uv[2, 0] - uv[0, 0])
    v_across, v_down = _slopes(edges, uv[1, 1] - uv[0, 1], uv[2, 1] - uv[0, 1])
    width, height = f32(image[1]), f32(image[2])
    across = math.sqrt((u_across * width) ** 2 + (v_across * height) ** 2)
    down = math.sqrt((u_down * width) ** 2 + (v_down * height) ** 2)
    longer = max(across, down, 1.0)
    side = max(min(across, down), longer / MAX_TAPS, 1.0)
    taps = int(longer / side + 0.6)
    face.taps = taps
    face.mip = min(max(math.log2(side) - 0.4, 0), MIPS - 1.001)
    face.tap_u, face.tap_v = (u_across / taps, v_across / taps) if across > down else (u_down / taps, v_down / taps)


@inline_kernel
def shade(face: Any, du: float, dv: float, depth: float, material: Material, lighting: Lighting) -> Colour:
    """A face's colour, from 0 to 255, `du` columns and `dv` rows from its first corner."""
    total = _sum_of_taps(face, _on_plane(face.u, du, dv) * depth, _on_plane(face.v, du, dv) * depth, material)
    to_mean = depth / f32(face.taps)
    red = f32(total & 0xFFFF) * to_mean * _on_plane(face.red, du, dv)
    green = f32(total >> 32 & 0xFFFF) * to_mean * _on_plane(face.green, du, dv)
    blue = f32(total >> 16 & 0xFFFF) * to_mean * _on_plane(face.blue, du, dv)
    gloss = total >> 48
    if gloss:
        share = min(max(_on_plane(face.fresnel, du, dv) * f32(gloss) * to_mean * f32(1 / 255), f32(0)), f32(1))
        u, v = _on_plane(face.mirror_u, du, dv) * depth, _on_plane(face.mirror_v, du, dv) * depth
        sky = _read(lighting.surroundings, 0, lighting.side, lighting.side, u, v)
        exposure = lighting.exposure
        red = _mix_light(red, f32(sky & 0xFF) * (exposure[0] * f32(MIRRORED_RANGE)), share)
        green = _mix_light(green, f32(sky >> 32 & 0xFF) * (exposure[1] * f32(MIRRORED_RANGE)), share)
        blue = _mix_light(blue, f32(sky >> 16 & 0xFF) * (exposure[2] * f32(MIRRORED_RANGE)), share)
    return Colour(red, green, blue)


@lean_kernel
def _mix_light(first: float, second: float, share: float) -> float:
    """Pixel values are about the square root of the light, and it is light that adds."""
    return math.sqrt(first * first + share * (second * second - first * first))


@inline_kernel
def _sum_of_taps(face: Any, u: float, v: float, material: Material) -> int:
    """Each tap is read from the two nearest sizes of the image, and packed as `_read` packs it."""
    texels, mips, chart, mip = material.texels, material.mips, face.chart, int(face.mip)
    finer = int((mip + 1 - face.mip) * 256)
    total = 0
    for tap in range(face.taps):
        along = f32(tap) - f32(0.5) * f32(face.taps - 1)
        s, t = u + along * face.tap_u, v + along * face.tap_v
        texel = _read(texels, mips[chart, mip, 0], mips[chart, mip, 1], mips[chart, mip, 2], s, t)
        if finer < 256:
            coarse = _read(texels, mips[chart, mip + 1, 0], mips[chart, mip + 1, 1], mips[chart, mip + 1, 2], s, t)
            texel = _mix(coarse, texel, finer)
        total += texel
    return total


@lean_kernel
def _read(texels: Array, start: int, width: int, height: int, u: float, v: float) -> int:
    """A bilinear sample, as red, blue, green and gloss in the four quarters of one word."""
    x = min(max(int(u * f32(width << 8)) - 128, 0), (width - 1) << 8)
    y = min(max(int(v * f32(height << 8)) - 128, 0), (height - 1) << 8)
    at = start + (y >> 8) * width + (x >> 8)
    right, below = int(x & 255 > 0), width * int(y & 255 > 0)
    upper = _mix(_spread(texels[np.uint64(at)]), _spread(texels[np.uint64(at + right)]), x & 255)
    lower = _mix(_spread(texels[np.uint64(at + below)]), _spread(texels[np.uint64(at + below + right)]), x & 255)
    return _mix(upper, lower, y & 255)


@lean_kernel
def _spread(texel: int) -> int:
    word = int(np.int64(texel))
    return (word | word << 24) & _EVERY_OTHER_BYTE


@lean_kernel
def _mix(first: int, second: int, share: int) -> int:
    """All four quarters at once. `share` is the second's, out of 256."""
    return (first * (256 - share) + second * share + 0x0080008000800080) >> 8 & _EVERY_OTHER_BYTE
