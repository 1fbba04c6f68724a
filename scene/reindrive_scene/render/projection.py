"""The camera model in the packed form that kernels use, with rolling shutter."""

import numpy as np

from reindrive_scene.camera import GLOBAL_SHUTTER, Camera
from reindrive_scene.geometry import Array
from reindrive_scene.support.threads import lean_kernel

FAR = np.float32(1e-4)
"""The inverse depth of the sky. Zero means that nothing has been drawn."""
WIDTH, HEIGHT, FOCAL = 30, 31, 12
"""Places in a `Camera.projector`."""


@lean_kernel
def project(packed: Array, points: Array, out: Array, count: int) -> None:
    """Project the first `count` columns of (4, N) homogeneous points into (3, N): column, row and inverse depth.

    Inverse depth is negative for a point that is behind the camera or past the lens's fold.
    """
    p = packed
    r00, r01, r02, tx, r10, r11, r12, ty = p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7]
    r20, r21, r22, tz, fx, fy, cx, cy = p[8], p[9], p[10], p[11], p[12], p[13], p[14], p[15]
    k1, k2, p1, p2, k3, fold, across, down = p[16], p[17], p[18], p[19], p[20], p[21], p[22], p[23]
    vx, vy, vz, wx, wy, wz, width, height = p[24], p[25], p[26], p[27], p[28], p[29], p[30], p[31]
    one, two, half, tiny = np.float32(1), np.float32(2), np.float32(0.5), np.float32(1e-6)
    us, vs, inverse_depths = out[0], out[1], out[2]
    xs, ys, zs, ws = points[0], points[1], points[2], points[3]
    for i in range(count):
        x, y, z, w = xs[i], ys[i], zs[i], ws[i]
        us[i] = r00 * x + r01 * y + r02 * z + tx * w
        vs[i] = r10 * x + r11 * y + r12 * z + ty * w
        inverse_depths[i] = r20 * x + r21 * y + r22 * z + tz * w
    # To first order, the camera has moved on by the time the point's own column or row is exposed.
    for i in range(count if across != 0 or down != 0 else 0):
        x, y, z, w = us[i], vs[i], inverse_depths[i], ws[i]
        q = one / max(z, tiny)
        delay = across * min(max((fx * x * q + cx) / width - half, -half), half)
        delay += down * min(max((fy * y * q + cy) / height - half, -half), half)
        us[i] = x - delay * (vx * w + wy * z - wz * y)
        vs[i] = y - delay * (vy * w + wz * x - wx * z)
        inverse_depths[i] = z - delay * (vz * w + wx * y - wy * x)
    for i in range(count):
        z = inverse_depths[i]
        q = one / max(z, tiny)
        a, b = us[i] * q, vs[i] * q
        s = a * a + b * b
        inverse_depths[i] = ws[i] * q if (z > tiny) & (s <= fold) else -one
        s = min(s, fold)
        radial = one + s * (k1 + s * (k2 + s * k3)) + two * (p1 * b + p2 * a)
        us[i], vs[i] = fx * (a * radial + p2 * s) + cx, fy * (b * radial + p1 * s) + cy


def project_points(packed: Array, points: Array) -> Array:
    """`project` for (N, 3) points."""
    homogeneous = np.ones((4, len(points)), np.float32)
    homogeneous[:3] = points.T
    return project_homogeneous(packed, homogeneous)


def project_homogeneous(packed: Array, points: Array) -> Array:
    """`project` for (4, ...) points, giving (3, ...)."""
    flat = np.ascontiguousarray(points, np.float32).reshape(4, -1)
    out = np.empty((3, flat.shape[1]), np.float32)
    project(packed, flat, out, flat.shape[1])
    return out.reshape(3, *points.shape[1:])


def unproject(camera: Camera, inverse_depth: Array, shutter: Array = GLOBAL_SHUTTER) -> Array:
    """(4, height, width) homogeneous points, in the camera's frame at the middle of its exposure."""
    points = np.empty((4, *inverse_depth.shape), np.float32)
    points[:2], points[2], points[3] = camera.rays, 1, inverse_depth
    if shutter.any():
        across, down, vx, vy, vz, wx, wy, wz = shutter.astype(np.float32)
        x, y, _, w = points.copy()
        delay = across * np.linspace(-0.5, 0.5, camera.width, dtype=np.float32)
        delay = delay + down * np.linspace(-0.5, 0.5, camera.height, dtype=np.float32)[:, None]
        points[0] += delay * (vx * w + wy - wz * y)
        points[1] += delay * (vy * w + wz * x - wx)
        points[2] += delay * (vz * w + wx * y - wy * x)
    return points
