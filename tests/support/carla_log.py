"""A CARLA recorder file, written byte by byte."""

import struct


def _text(text):
    return struct.pack("<H", len(text)) + text.encode()


def _packet(kind, body):
    return struct.pack("<BI", kind, len(body)) + body


def _listed(kind, items):
    return _packet(kind, struct.pack("<H", len(items)) + b"".join(items))


def _actor(number, blueprint, role):
    attribute = b"\x03" + _text("role_name") + _text(role)
    return struct.pack("<IB6fI", number, 1, *[0] * 7) + _text(blueprint) + struct.pack("<H", 1) + attribute


def _six(number, *values):
    return struct.pack("<I6f", number, *values)


def recording(pitch=0, roll=0):
    """Two seconds at 10 Hz. A hero drives along +y at 10 m/s; a walker waits underground, appears, and is destroyed."""
    data = struct.pack("<H", 1) + _text("CARLA_RECORDER") + struct.pack("<q", 0) + _text("/Game/Carla/Maps/Nowhere")
    for frame in range(21):
        data += _packet(0, struct.pack("<Qdd", frame + 1, 0.1, frame / 10))
        if frame == 0:
            cast = ("vehicle.audi.tt", "hero"), ("walker.pedestrian.0001", ""), ("sensor.camera.rgb", "front")
            data += _listed(2, [_actor(number, *actor) for number, actor in enumerate(cast, 1)])
            data += _listed(13, [_six(1, 10, 0, 75, 240, 100, 75), _six(2, 0, 0, 0, 20, 20, 90)])
        data += _listed(3, [struct.pack("<I", 2)] if frame == 15 else [])
        walker = [_six(2, 500, 500, 90 if frame >= 5 else -5000, 0, 0, 0)] if frame < 15 else []
        data += (
            _listed(6, [_six(1, 100, 100 * frame, 0, roll, pitch, 90), *walker])
            + _packet(99, b"unknown")
            + _packet(1, b"")
        )
    return data
