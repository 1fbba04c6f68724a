"""Small scenario files whose outcomes can be worked out by hand. Every car is 4 m by 2 m."""

import math

from support.xosc import act, after, at_world, condition, driving, event, lane_change, speed, tag, teleport, write


def _nearer_than(metres, other):
    kind = "longitudinal"
    inner = tag(
        "RelativeDistanceCondition",
        entityRef=other,
        relativeDistanceType=kind,
        value=metres,
        freespace=True,
        rule="lessThan",
    )
    return condition(inner, by="Ego")


def standing_target(folder, *, velocity=6, gap=24, name="Target", **more):
    """Contact comes at gap / velocity."""
    return write(folder, {"Ego": driving(50, velocity), name: driving(54 + gap, 0)}, stop=after(60), **more)


def cut_in(folder):
    """From the right, 5 m/s slower, at a gap of 18 m. That is at 4.4 s, and contact is just before 8 s."""
    change = act("Other", event("cut in", lane_change(-1, value=2), _nearer_than(18, "Other")))
    return write(folder, {"Ego": driving(50, 12), "Other": driving(94, 7, -2)}, change, stop=after(30))


def near_miss(folder):
    """The lead pulls away at 4 s, when the gap is 4 m and the time to collision 1 s."""
    away = act("Lead", event("away", speed(12), after(4)))
    return write(folder, {"Ego": driving(50, 6), "Lead": driving(74, 2)}, away, stop=after(12))


def crossing(folder, *, aside=4.0):
    """A car noses out from the right when the ego is 14 m away, and is hit in the side."""
    waiting = teleport(at_world(90, -1.75 - aside - 1, h=math.pi / 2))
    go = act("Other", event("go", speed(aside / 2), _nearer_than(14, "Other")))
    init = {"Ego": teleport(at_world(50, -1.75, h=0)) + speed(7), "Other": waiting}
    return write(folder, init, go, stop=after(12), network="")
