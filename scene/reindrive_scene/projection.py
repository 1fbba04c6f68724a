"""The camera model in the packed form that kernels use, with rolling shutter."""

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, Pose
from reindrive_scene.threads import kernel

GLOBAL_SHUTTER = np.zeros(8)
"""A shutter is its delays across and down the image, then the camera's velocity and angular velocity in its axes."""
FAR = np.float32(1e-4)
"""The inverse depth of the sky. Zero means that nothing has been drawn."""
WIDTH, HEIGHT, FOCAL = 30, 31, 12
"""Places in a projector."""


def projector(camera: Camera, camera_from_points: Pose, shutter: Array = GLOBAL_SHUTTER) -> Array:
    """Pack what `project` needs."""
    lens = (camera.fx, camera.fy, camera.cx, camera.cy, *camera.distortion, camera.fold_limit)
    size = (camera.width, camera.height)
    return np.concatenate([camera_from_points[:3].ravel(), lens, shutter, size], dtype=np.float32)


@kernel
def project(packed: Array, points: Array, out: Array, count: int) -> None:
    """Project the first `count` columns of (4, N) homogeneous points into (3, N): column, row and inverse depth.

    Inverse depth is negative for a point that is behind the camera or past the lens's fold.
    """
    r00, r01, r02, tx, r10, r11, r12, ty, r20, r21, r22, tz = packed[:12]
    fx, fy, cx, cy, k1, k2, p1, p2, k3, fold = packed[12:22]
    across, down, vx, vy, vz, wx, wy, wz, width, height = packed[22:32]
    one, two, half, tiny = np.float32(1), np.float32(2), np.float32(0.5), np.float32(1e-6)
    xs, ys, zs, ws = points[0], points[1], points[2], points[3]
    us, vs, inverse_depths = out[0], out[1], out[2]
    for i in range(count):
        x = r00 * xs[i] + r01 * ys[i] + r02 * zs[i] + tx * ws[i]
        y = r10 * xs[i] + r11 * ys[i] + r12 * zs[i] + ty * ws[i]
        z = r20 * xs[i] + r21 * ys[i] + r22 * zs[i] + tz * ws[i]
        # First order: the camera has moved on by the time the point's own column or row is exposed.
        q = one / max(z, tiny)
        delay = across * min(max((fx * x * q + cx) / width - half, -half), half)
        delay += down * min(max((fy * y * q + cy) / height - half, -half), half)
        x, y, z = (
            x - delay * (vx * ws[i] + wy * z - wz * y),
            y - delay * (vy * ws[i] + wz * x - wx * z),
            z - delay * (vz * ws[i] + wx * y - wy * x),
        )
        q = one / max(z, tiny)
        a, b = x * q, y * q
        s = a * a + b * b
        valid = (z > tiny) & (s <= fold)
        s = min(s, fold)
        radial = one + s * (k1 + s * (k2 + s * k3))
        us[i] = fx * (a * radial + two * p1 * a * b + p2 * (s + two * a * a)) + cx
        vs[i] = fy * (b * radial + p1 * (s + two * b * b) + two * p2 * a * b) + cy
        inverse_depths[i] = ws[i] * q if valid else -one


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
