"""Small OpenSCENARIO and OpenDRIVE files, written from their parts."""

from xml.sax.saxutils import quoteattr

from reindrive_scenarios.playback import load_scenario

LANE_WIDTH = 3.5


def tag(tags, /, *children, **attributes):
    """`tag("A/B", child, x=1)` is `<A><B x="1">child</B></A>`."""
    *outer, inner = tags.split("/")
    spelt = {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in attributes.items()}
    text = f"<{inner}{''.join(f' {k.rstrip(chr(95))}={quoteattr(v)}' for k, v in spelt.items())}>"
    text += f"{''.join(children)}</{inner}>\n"
    for name in reversed(outer):
        text = f"<{name}>{text}</{name}>"
    return text


def lane(number, *, width=LANE_WIDTH, widening=0, before=None, after=None, kind="driving"):
    links = [tag(f, id=other) for f, other in (("predecessor", before), ("successor", after)) if other]
    return tag(
        "lane", tag("link", *links), tag("width", sOffset=0, a=width, b=widening, c=0, d=0), id=number, type=kind
    )


def section(s=0, *, left=None, right=None):
    left = [lane(n, before=n, after=n) for n in (1, 2)] if left is None else left
    right = [lane(n, before=n, after=n) for n in (-1, -2)] if right is None else right
    return tag("laneSection", tag("left", *left), tag("center/lane", id=0, type="none"), tag("right", *right), s=s)


def road(number=1, shape="<line/>", *, length=1000, x=0, y=0, hdg=0, lanes=None, extra="", junction=-1, rule="RHT"):
    geometry = tag("planView/geometry", shape, s=0, x=x, y=y, hdg=hdg, length=length)
    lanes = tag("lanes", lanes or section())
    return tag("road", extra, geometry, lanes, id=number, length=length, junction=junction, rule=rule)


def xodr(*parts, header=""):
    return tag("OpenDRIVE", tag("header", header, revMajor=1, revMinor=7), *(parts or [road()]))


def crossroads():
    """Road 1 runs east to (100, 0). Road 11 leads on to road 2, and road 12 left to road 3, which runs south."""

    def link(end, kind, number, contact=None):
        return tag(end, elementType=kind, elementId=number, **({"contactPoint": contact} if contact else {}))

    def inside(number, shape, length, onto, contact, arriving):
        links = tag("link", link("predecessor", "road", 1, "end"), link("successor", "road", onto, contact))
        lanes = section(left=[], right=[lane(-1, before=-1, after=arriving)])
        return road(number, shape, length=length, x=100, extra=links, lanes=lanes, junction=9)

    ways = [
        tag("connection", tag("laneLink", from_=-1, to=-1), incomingRoad=1, connectingRoad=n, contactPoint="start")
        for n in (12, 11)
    ]
    return xodr(
        road(1, length=100, extra=tag("link", link("successor", "junction", 9))),
        road(2, length=100, x=120, extra=tag("link", link("predecessor", "junction", 9))),
        road(3, length=100, x=110, y=110, hdg=-1.5707963267949, extra=tag("link", link("successor", "junction", 9))),
        inside(11, "<line/>", 20, 2, "start", -1),
        inside(12, tag("arc", curvature=0.1), 15.707963267949, 3, "end", 1),
        tag("junction", *ways, id=9),
    )


def at_lane(s, number=-1, *children, road=1, **more):
    return tag("Position/LanePosition", *children, roadId=road, laneId=number, s=s, **more)


def at_world(x, y, **more):
    return tag("Position/WorldPosition", x=x, y=y, **more)


def teleport(position):
    return tag("PrivateAction/TeleportAction", position)


def dynamics(name, shape, value, dimension):
    return tag(name, dynamicsShape=shape, value=value, dynamicsDimension=dimension)


def speed(target, shape="step", value=0, dimension="time"):
    target = target if str(target).startswith("<") else tag("AbsoluteTargetSpeed", value=target)
    parts = dynamics("SpeedActionDynamics", shape, value, dimension), tag("SpeedActionTarget", target)
    return tag("PrivateAction/LongitudinalAction/SpeedAction", *parts)


def driving(s, velocity, number=-1):
    return teleport(at_lane(s, number)) + speed(velocity)


def lane_change(target, shape="sinusoidal", value=2, dimension="time"):
    target = target if str(target).startswith("<") else tag("AbsoluteTargetLane", value=target)
    parts = dynamics("LaneChangeActionDynamics", shape, value, dimension), tag("LaneChangeTarget", target)
    return tag("PrivateAction/LateralAction/LaneChangeAction", *parts)


def polyline(points):
    return tag("Polyline", *(tag("Vertex", at_world(x, y), time=time) for time, x, y in points))


def trajectory(shape, closed=False):
    return tag("TrajectoryRef/Trajectory", tag("Shape", shape), name="path", closed=closed)


def follow(shape, *, timed=True, closed=False, domain="relative", scale=1, offset=0, mode="position", **more):
    timing = tag("Timing", domainAbsoluteRelative=domain, scale=scale, offset=offset) if timed else "<None/>"
    parts = trajectory(shape, closed), tag("TimeReference", timing), tag("TrajectoryFollowingMode", followingMode=mode)
    return tag("PrivateAction/RoutingAction/FollowTrajectoryAction", *parts, **more)


def condition(inner, *, by=None, rule="any", edge="none", delay=0, name="c"):
    if by is None:
        inner = tag("ByValueCondition", inner)
    else:
        references = [tag("EntityRef", entityRef=entity) for entity in by.split()]
        who = tag("TriggeringEntities", *references, triggeringEntitiesRule=rule)
        inner = tag("ByEntityCondition", who, tag("EntityCondition", inner))
    return tag("Condition", inner, name=name, delay=delay, conditionEdge=edge)


def after(seconds, rule="greaterOrEqual", **more):
    return condition(tag("SimulationTimeCondition", value=seconds, rule=rule), **more)


def when_element(name, state, kind="event", **more):
    inner = tag("StoryboardElementStateCondition", storyboardElementType=kind, storyboardElementRef=name, state=state)
    return condition(inner, **more)


def event(name, action, start="", *, priority="parallel", count=1):
    trigger = tag("StartTrigger/ConditionGroup", start) if start else ""
    action = tag("Action", action, name=f"{name} action")
    return tag("Event", action, trigger, name=name, priority=priority, maximumExecutionCount=count)


def act(actors, *events, start="", stop="", count=1, triggering=False, name="act"):
    who = tag("Actors", *(tag("EntityRef", entityRef=a) for a in actors.split()), selectTriggeringEntities=triggering)
    group = tag(
        "ManeuverGroup", who, tag("Maneuver", *events, name="maneuver"), name="group", maximumExecutionCount=count
    )
    triggers = [tag(f"{kind}Trigger/ConditionGroup", c) for kind, c in (("Start", start), ("Stop", stop)) if c]
    return tag("Act", group, *triggers, name=name)


def vehicle(name="car", *parts):
    """4 m by 2 m, from 1 m behind its reference point to 3 m ahead."""
    box = tag("BoundingBox", tag("Center", x=1, y=0, z=0.75), tag("Dimensions", length=4, width=2, height=1.5))
    limits = tag("Performance", maxSpeed=70, maxAcceleration=10, maxDeceleration=10)
    return tag("Vehicle", box, limits, *parts, name=name, vehicleCategory="car")


def declare(kind="double", **values):
    return "".join(tag("ParameterDeclaration", name=n, parameterType=kind, value=v) for n, v in values.items())


def write(folder, init, *acts, stop="", head="", network=None, signals="", objects=None, entities="", description=""):
    """A scenario with a car for each name in `init`, on a straight road unless `network` is another or is ""."""
    folder.mkdir(parents=True, exist_ok=True)
    logic = "" if network == "" else tag("LogicFile", filepath="road.xodr")
    if logic:
        (folder / "road.xodr").write_text(network or xodr())
    things = {name: vehicle() for name in init} | (objects or {})
    text = tag(
        "OpenSCENARIO",
        tag("FileHeader", revMajor=1, revMinor=3, description=description),
        head,
        tag("RoadNetwork", logic, signals),
        tag("Entities", *(tag("ScenarioObject", thing, name=name) for name, thing in things.items()), entities),
        tag(
            "Storyboard",
            tag("Init/Actions", *(tag("Private", actions, entityRef=name) for name, actions in init.items())),
            tag("Story", *acts, name="story") if acts else "",
            tag("StopTrigger/ConditionGroup", stop) if stop else "",
        ),
    )
    (folder / "scenario.xosc").write_text(text, encoding="utf-8")
    return folder / "scenario.xosc"


class Played:
    """A finished run: `played[time, name]` is a state."""

    def __init__(self, path, until=10, step=0.05, ego_speed=None, **options):
        self.scenario = load_scenario(path, **options)
        self.playback = self.scenario.start(ego_speed=ego_speed)
        self.frames = {round(time, 6): states for time, states in self.playback.run(step=step, until=until)}

    def __getitem__(self, key):
        return self.frames[key[0]][key[1]]

    def track(self, name):
        return [states[name] for states in self.frames.values() if name in states]

    def times(self, name, change="start"):
        return [
            happening.time for happening in self.playback.log if (happening.name, happening.change) == (name, change)
        ]
