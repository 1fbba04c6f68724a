"""The optional parts of OpenSCENARIO's elements. A required part that is misspelt is missed, but these would not be."""

import difflib
from collections.abc import Iterator

from reindrive_scenarios.openscenario.nodes import Node

_MEASURED = "rule value freespace alongRoute coordinateSystem relativeDistanceType routingAlgorithm"
_LIMITS = "maxSpeed maxAcceleration maxDeceleration maxAccelerationRate maxDecelerationRate"
_KEPT_DISTANCE = "entityRef continuous distance freespace displacement coordinateSystem DynamicConstraints"
_TRANSITION = "dynamicsShape dynamicsDimension value followingMode"
_OBJECT = "name mass model3d ParameterDeclarations BoundingBox Properties"
_PARTS = {
    tag: frozenset(parts.split())
    for tag, parts in {
        "Actors": "selectTriggeringEntities EntityRef",
        "AccelerationCondition": "rule value direction",
        "BoundingBox": "Center Dimensions",
        "CatalogReference": "catalogName entryName ParameterAssignments",
        "Center": "x y z",
        "Clothoid": "curvature curvatureDot curvaturePrime length startTime stopTime Position",
        "ClothoidSpline": "timeEnd ClothoidSplineSegment",
        "ClothoidSplineSegment": "curvatureStart curvatureEnd length hOffset timeStart PositionStart",
        "Condition": "name delay conditionEdge ByEntityCondition ByValueCondition",
        "ConstraintGroup": "ValueConstraint",
        "ControlPoint": "time weight Position",
        "Dimensions": "length width height",
        "DistanceCondition": f"{_MEASURED} Position",
        "DynamicConstraints": _LIMITS,
        "Event": "name priority maximumExecutionCount Action StartTrigger",
        "FollowTrajectoryAction": (
            "initialDistanceOffset Trajectory TrajectoryRef CatalogReference TimeReference TrajectoryFollowingMode"
        ),
        "FromLaneCoordinates": "pathS laneId laneOffset",
        "Init": "Actions",
        "LaneChangeAction": "targetLaneOffset LaneChangeActionDynamics LaneChangeTarget",
        "LaneChangeActionDynamics": _TRANSITION,
        "LaneOffsetAction": "continuous LaneOffsetActionDynamics LaneOffsetTarget",
        "LaneOffsetActionDynamics": "dynamicsShape maxLateralAcc",
        "LanePosition": "roadId laneId s offset Orientation",
        "LateralDistanceAction": _KEPT_DISTANCE,
        "LongitudinalDistanceAction": f"{_KEPT_DISTANCE} timeGap",
        "ManeuverGroup": "name maximumExecutionCount Actors CatalogReference Maneuver",
        "MiscObject": f"{_OBJECT} miscObjectCategory",
        "Orientation": "type h p r",
        "ParameterAssignments": "ParameterAssignment",
        "ParameterDeclaration": "name parameterType value ConstraintGroup",
        "ParameterDeclarations": "ParameterDeclaration",
        "Pedestrian": f"{_OBJECT} model pedestrianCategory role",
        "Performance": _LIMITS,
        "Polyline": "Vertex",
        "RelativeClearanceCondition": (
            "oppositeLanes distanceForward distanceBackward freeSpace RelativeLaneRange EntityRef"
        ),
        "RelativeDistanceCondition": f"{_MEASURED} entityRef",
        "RelativeLanePosition": "entityRef dLane ds dsLane offset Orientation",
        "RelativeObjectPosition": "entityRef dx dy dz Orientation",
        "RelativeRoadPosition": "entityRef ds dt Orientation",
        "RelativeSpeedCondition": "entityRef rule value direction",
        "RelativeTargetSpeed": "entityRef value speedTargetValueType continuous",
        "RelativeWorldPosition": "entityRef dx dy dz Orientation",
        "RoadNetwork": "LogicFile SceneGraphFile TrafficSignals UsedArea",
        "RoadPosition": "roadId s t Orientation",
        "Route": "name closed ParameterDeclarations Waypoint",
        "RoutePosition": "RouteRef InRoutePosition Orientation",
        "SpeedActionDynamics": _TRANSITION,
        "SpeedCondition": "rule value direction",
        "SpeedProfileAction": "followingMode entityRef EntityRef DynamicConstraints SpeedProfileEntry",
        "SpeedProfileEntry": "speed time",
        "SynchronizeAction": (
            "masterEntityRef targetTolerance targetToleranceMaster TargetPosition TargetPositionMaster FinalSpeed"
        ),
        "TimeHeadwayCondition": f"{_MEASURED} entityRef",
        "TimeReference": "None Timing",
        "TimeToCollisionCondition": f"{_MEASURED} TimeToCollisionConditionTarget",
        "Timing": "domainAbsoluteRelative scale offset",
        "Trajectory": "name closed ParameterDeclarations Shape",
        "TrajectoryPosition": "s t TrajectoryRef Orientation",
        "TriggeringEntities": "triggeringEntitiesRule EntityRef",
        "Vehicle": f"{_OBJECT} vehicleCategory role Performance Axles Trailer TrailerHitch TrailerCoupler",
        "Vertex": "time Position",
        "VisibilityAction": "graphics sensors traffic SensorReferenceSet",
        "Waypoint": "routeStrategy Position",
        "WorldPosition": "x y z h p r",
    }.items()
}


def check_vocabulary(node: Node) -> Iterator[str]:
    """Refuse a misspelt attribute or child in and below an element. An attribute may be in another case.

    Yields a note for each of those, and for each of a tool's own.
    """
    for element in node.element.iter(*_PARTS):
        given = [*map(str, element.keys()), *(child.tag for child in element)]
        known = _PARTS[element.tag]
        for name in (name for name in given if name not in known):
            meant = next((part for part in known if part.lower() == name.lower()), None)
            value = element.get(name)
            if meant and value is not None and element.get(meant, value) == value:
                element.set(meant, value)
                yield f"{name!r} in <{element.tag}> is read as {meant!r}."
                continue
            missing = {part.lower(): part for part in known.difference(given)}
            if close := difflib.get_close_matches(name.lower(), missing, n=1, cutoff=0.85):
                raise node.at(element).fault(f"has {name!r}, which is unknown. Did you mean {missing[close[0]]!r}?")
            yield f"{name!r} in <{element.tag}> is not part of OpenSCENARIO 1.0 to 1.3, and has no effect."
