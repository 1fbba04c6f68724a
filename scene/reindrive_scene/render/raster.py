"""Draws a textured mesh into a canvas.

Coverage is found on a finer grid than the canvas's. A pixel inside one smooth surface is shaded once, and a pixel
on an edge once for each of its samples.
"""

import math
from typing import NamedTuple

import numpy as np

from reindrive_scene.geometry import Array
from reindrive_scene.render.canvas import NEAREST_DEPTH
from reindrive_scene.render.projection import project
from reindrive_scene.render.shading import (
    FACE,
    Lighting,
    Material,
    MeshPlacement,
    PosedMesh,
    light_vertices,
    set_up_faces,
    shade,
)
from reindrive_scene.support.threads import f32, kernel, lean_kernel

BAND = 24
"""Rows drawn at a time, so that their samples stay in the cache."""
_SMOOTH = 0.08
"""Metres by which a surface may bend within a pixel that is shaded only once."""


class DrawTarget(NamedTuple):
    """A canvas's projector and planes, and how to draw into them."""

    projector: Array
    inverse_depth: Array
    instances: Array
    rgb: Array
    """Empty when only geometry is wanted."""
    instance: int
    grid: int
    """Samples a pixel each way: even, or 1 for no smoothing."""


class _PixelWindow(NamedTuple):
    """Pixels, without the right column and the bottom row."""

    left: int
    right: int
    top: int
    bottom: int


class _Subsamples(NamedTuple):
    """The nearest face at each point of a window's fine grid."""

    inverse_depth: Array
    faces: Array


@kernel
def draw_mesh(
    target: DrawTarget,
    mesh: PosedMesh,
    placement: MeshPlacement,
    material: Material,
    lighting: Lighting,
    start: int,
    stop: int,
) -> None:
    """Draw rows `start` to `stop`."""
    screen = _project_vertices(target.projector, mesh.vertices, placement)
    faces, window = _visible_faces(screen, mesh.triangles, target.inverse_depth.shape[1], start, stop)
    if not len(faces):
        return
    lit = light_vertices(mesh, placement, lighting, material.photographed, len(mesh.vertices) if len(target.rgb) else 0)
    set_up_faces(faces, screen, lit, mesh, material)

    grid = target.grid
    shape = (min(BAND, window.bottom - window.top) * grid + 1, (window.right - window.left) * grid + 1)
    samples = _Subsamples(np.empty(shape, np.float32), np.empty(shape, np.int32))
    for top in range(window.top, window.bottom, BAND):
        band = _PixelWindow(window.left, window.right, top, min(top + BAND, window.bottom))
        samples.inverse_depth[:] = 0
        _cover(samples, band, grid, faces, screen, mesh.triangles)
        _resolve(target, band, samples, faces, material, lighting)


@kernel
def _project_vertices(projector: Array, vertices: Array, placement: MeshPlacement) -> Array:
    """(3, V): column, row and inverse depth."""
    points = np.ones((4, len(vertices)), np.float32)
    for i in range(len(vertices)):
        for axis in range(3):
            points[axis, i] = vertices[i, axis]
    placed = projector.copy()
    for row in range(3):
        for column in range(4):
            scale = placement.scale[column] if column < 3 else 1
            placed[4 * row + column] = placement.camera_from_model[row, column] * scale
    screen = np.empty((3, len(vertices)), np.float32)
    project(placed, points, screen, len(vertices))
    return screen


@kernel
def _visible_faces(screen: Array, triangles: Array, width: int, start: int, stop: int) -> tuple[Array, _PixelWindow]:
    """A `FACE` for each triangle that faces the camera within these rows, and the window that holds them."""
    us, vs, inverse_depths = screen[0], screen[1], screen[2]
    faces = np.empty(len(triangles), FACE)
    count = 0
    least_u, most_u = f32(width), f32(-1)
    least_v, most_v = f32(stop), f32(-1)
    for triangle in range(len(triangles)):
        a, b, c = triangles[triangle, 0], triangles[triangle, 1], triangles[triangle, 2]
        wa, wb, wc = inverse_depths[a], inverse_depths[b], inverse_depths[c]
        if min(wa, wb, wc) <= 0 or max(wa, wb, wc) > 1 / NEAREST_DEPTH:
            continue
        ua, ub, uc = us[a], us[b], us[c]
        va, vb, vc = vs[a], vs[b], vs[c]
        left, right = min(ua, ub, uc), max(ua, ub, uc)
        top, bottom = min(va, vb, vc), max(va, vb, vc)
        facing = (ub - ua) * (vc - va) - (uc - ua) * (vb - va) < -1e-7
        if facing and right > -1 and left < width and bottom > start - 1 and top < stop:
            face = faces[count]
            face.triangle, face.top, face.bottom = triangle, top, bottom
            count += 1
            least_u, most_u = min(least_u, left), max(most_u, right)
            least_v, most_v = min(least_v, top), max(most_v, bottom)
    window = _PixelWindow(
        int(max(least_u, f32(0))),
        int(min(most_u + f32(2), f32(width))),
        int(max(least_v, f32(start))),
        int(min(most_v + f32(2), f32(stop))),
    )
    return faces[:count], window


@lean_kernel
def _cover(samples: _Subsamples, band: _PixelWindow, grid: int, faces: Array, screen: Array, triangles: Array) -> None:
    """Find the nearest face at each sample, a row of a triangle at a time."""
    rows, columns = samples.inverse_depth.shape
    left, top = band.left - grid // 2 / grid, band.top - grid // 2 / grid
    for number in range(len(faces)):
        face = faces[number]
        if face.bottom <= band.top - 1 or face.top >= band.bottom:
            continue
        # The corners from the top down, in samples.
        a, b, c = triangles[face.triangle, 0], triangles[face.triangle, 1], triangles[face.triangle, 2]
        if screen[1, b] < screen[1, a]:
            a, b = b, a
        if screen[1, c] < screen[1, b]:
            b, c = c, b
        if screen[1, b] < screen[1, a]:
            a, b = b, a
        ua, ub, uc = (screen[0, a] - left) * grid, (screen[0, b] - left) * grid, (screen[0, c] - left) * grid
        va, vb, vc = (screen[1, a] - top) * grid, (screen[1, b] - top) * grid, (screen[1, c] - top) * grid
        long_slope = (uc - ua) / max(vc - va, 1e-9)
        upper_slope = (ub - ua) / max(vb - va, 1e-9)
        lower_slope = (uc - ub) / max(vc - vb, 1e-9)
        across, down = face.inverse_depth[1] / grid, face.inverse_depth[2] / grid
        origin = face.inverse_depth[0] + grid * (across * (left - face.column) + down * (top - face.row))
        for row in range(math.ceil(max(va, 0.0)), math.ceil(min(vc, rows))):
            long_edge = ua + (row - va) * long_slope
            short_edge = ua + (row - va) * upper_slope if row < vb else ub + (row - vb) * lower_slope
            column = math.ceil(min(max(min(long_edge, short_edge) - 1e-6, 0.0), columns))
            end = math.ceil(min(max(long_edge, short_edge, 0.0), columns))
            inverse_depth = origin + down * row + across * column
            while column < end:
                at = np.uint64(row), np.uint64(column)
                if inverse_depth > samples.inverse_depth[at]:
                    samples.inverse_depth[at], samples.faces[at] = inverse_depth, number
                inverse_depth += across
                column += 1


@lean_kernel
def _resolve(
    target: DrawTarget, band: _PixelWindow, samples: _Subsamples, faces: Array, material: Material, lighting: Lighting
) -> None:
    """Turn the samples into pixels. Depth and instance are the centre's, and colour is the mean of all."""
    grid, fine, rgb = target.grid, samples.inverse_depth, target.rgb
    rim, step = grid // 2, f32(1 / grid)
    for row in range(band.top, band.bottom):
        y = (row - band.top) * grid + rim
        for column in range(band.left, band.right):
            x = (column - band.left) * grid + rim
            behind, centre = target.inverse_depth[row, column], fine[y, x]
            if centre > behind:
                target.inverse_depth[row, column] = centre
                target.instances[row, column] = target.instance
            a, b = fine[y - rim, x - rim], fine[y - rim, x + rim]
            c, d = fine[y + rim, x - rim], fine[y + rim, x + rim]
            if not len(rgb) or max(a, b, c, d, centre) <= behind:
                continue
            bend = abs(a + d - centre - centre) + abs(b + c - centre - centre)
            is_smooth = min(a, b, c, d, centre) > behind and bend < f32(_SMOOTH) * centre * centre
            reach = 0 if is_smooth else rim
            red = green = blue = covered = f32(0)
            for down in range(-reach, reach + 1):
                for across in range(-reach, reach + 1):
                    inverse_depth = fine[y + down, x + across]
                    if inverse_depth <= behind:
                        continue
                    face = faces[samples.faces[y + down, x + across]]
                    du = f32(column) + f32(across) * step - face.column
                    dv = f32(row) + f32(down) * step - face.row
                    colour = shade(face, du, dv, f32(1) / inverse_depth, material, lighting)
                    weight = f32(1)
                    if reach:  # A sample on the pixel's border is shared with its neighbour.
                        weight = (
                            step * step * f32(0.5 if abs(down) == rim else 1) * f32(0.5 if abs(across) == rim else 1)
                        )
                    red += weight * colour.red
                    green += weight * colour.green
                    blue += weight * colour.blue
                    covered += weight
            rest = f32(1) - covered
            rgb[row, column, 0] = _to_byte(red + rest * rgb[row, column, 0])
            rgb[row, column, 1] = _to_byte(green + rest * rgb[row, column, 1])
            rgb[row, column, 2] = _to_byte(blue + rest * rgb[row, column, 2])


@lean_kernel
def _to_byte(value: float) -> int:
    return int(min(max(value, f32(0)) + f32(0.5), f32(255)))
