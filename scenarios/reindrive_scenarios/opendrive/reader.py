"""OpenDRIVE 1.4 to 1.8 files. Only what decides where things drive is read: no marks, objects or signs."""

import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from reindrive_scenarios.opendrive.curves import Coefficients, Cubics, ParametricCubic, PlaneCurve, clothoid
from reindrive_scenarios.opendrive.links import repair_links
from reindrive_scenarios.opendrive.network import JunctionConnection, RoadNetwork
from reindrive_scenarios.opendrive.road import Lane, Link, Road, Section
from reindrive_scenarios.xmlfile import Element, read_xml, to_number
from reindrive_scene.support.errors import InputError

MAX_ROAD_LENGTH = 1e6
MAX_TOTAL_LENGTH = 5e6
MAX_TURN = 1e4
"""Radians that one spiral may turn through."""
_METRES_PER_SECOND = {"km/h": 1 / 3.6, "mph": 0.44704}


def load_road(path: Path | str) -> RoadNetwork:
    """Read an .xodr file. Loading an unchanged file again gives the same network at no cost."""
    path = Path(path)
    status = path.stat() if path.is_file() else None
    return _load(path, status and (path.resolve(), status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=4)
def _load(path: Path, _version: object) -> RoadNetwork:
    return _Reader(path).network(read_xml(path, "OpenDRIVE"))


def find_road(named: Path, *, beside: Path, folder: Path | None) -> Path | None:
    """The road file that a scenario names, looked for in the places where such files are usually kept."""
    name = named.name if named.suffix.lower() == ".xodr" else f"{named.name}.xodr"

    def candidates() -> Iterator[Path]:
        if folder is not None:
            yield folder / name
        yield from (named, named.with_name(name), beside / name)
        for parent in (beside, beside / ".."):
            yield from (parent / usual / name for usual in ("xodr", "maps", "roads", "OpenDRIVE"))
        if carla := os.environ.get("CARLA_ROOT"):
            yield Path(carla, "CarlaUE4/Content/Carla/Maps/OpenDrive", name)

    return next(filter(os.path.isfile, candidates()), None) if named.name else None


def canonical_id(text: str) -> str:
    """Ids are text, but exporters write the same one as `1`, `01` and `1.0`."""
    number = to_number(text)
    return str(int(number)) if number is not None and abs(number) < 1e11 and number.is_integer() else text.strip()


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._notes: dict[str, None] = {}

    def _fault(self, element: Element, cause: str) -> InputError:
        return InputError(f"{self._path}:{element.sourceline}: <{element.tag}> {cause}")

    def _text(self, element: Element, name: str) -> str:
        text = element.get(name)
        if text is None:
            raise self._fault(element, f"needs the attribute {name}")
        return text

    def _number(self, element: Element, name: str, default: float | None = None) -> float:
        if default is not None and element.get(name) is None:
            return default
        value = to_number(self._text(element, name))
        if value is None:
            raise self._fault(element, f"has {name}={element.get(name)!r}, which is not a number")
        return value

    def _coefficients(self, element: Element, suffix: str = "") -> Coefficients:
        a, b, c, d = (self._number(element, letter + suffix, 0.0) for letter in "abcd")
        return a, b, c, d

    def _cubics(self, parent: Element, path: str) -> Cubics:
        return Cubics((self._number(piece, "s", 0.0), self._coefficients(piece)) for piece in parent.iterfind(path))

    def network(self, root: Element) -> RoadNetwork:
        if (include := root.find(".//include")) is not None:
            raise self._fault(include, "is not supported. Put what it names into this file")
        if (total := sum(map(self._length, root.iterfind("road")))) > MAX_TOTAL_LENGTH:
            limit = f"the limit is {MAX_TOTAL_LENGTH / 1000:,.0f} km. Cut out the part that the scenario uses"
            raise self._fault(root, f"has {total / 1000:,.0f} km of road, and {limit}")
        roads: dict[str, Road] = {}
        for element in root.iterfind("road"):
            road = self._road(element)
            if roads.setdefault(road.id, road) is not road:
                raise self._fault(element, f"repeats the id {road.id}")
        junctions = {
            canonical_id(self._text(junction, "id")): [self._connection(way) for way in junction.iterfind("connection")]
            for junction in root.iterfind("junction")
        }
        self._notes |= dict.fromkeys(repair_links(roads, junctions))
        offset = root.find("header/offset")
        x, y, z, turn = (0.0 if offset is None else self._number(offset, name, 0.0) for name in ("x", "y", "z", "hdg"))
        return RoadNetwork(
            path=self._path,
            roads=roads,
            junctions=junctions,
            geo_reference=(root.findtext("header/geoReference") or "").strip(),
            geo_offset=(x, y, z, turn),
            notes=[f"{self._path.name}: {note}" for note in self._notes],
        )

    def _connection(self, element: Element) -> JunctionConnection:
        return JunctionConnection(
            canonical_id(element.get("incomingRoad", "")),
            canonical_id(element.get("connectingRoad") or element.get("linkedRoad", "")),
            element.get("contactPoint") != "end",
            [(int(self._number(link, "from")), int(self._number(link, "to"))) for link in element.iterfind("laneLink")],
        )

    def _road(self, element: Element) -> Road:
        length = self._length(element)
        geometries = sorted(element.iterfind("planView/geometry"), key=lambda geometry: self._number(geometry, "s"))
        if not geometries:
            raise self._fault(element, "has no planView geometry")
        for layer in element.findall("lanes[@layer='temporary']"):
            self._notes["temporary lanes are not driven on, only the permanent ones."] = None
            element.remove(layer)
        if element.find("lanes/laneSection") is None:
            raise self._fault(element, "has no laneSection")
        junction = canonical_id(element.get("junction", "-1"))
        return Road(
            id=canonical_id(self._text(element, "id")),
            length=length,
            junction=None if junction in ("-1", "") else junction,
            left_hand=element.get("rule", "").upper() == "LHT",
            starts=[self._number(geometry, "s") for geometry in geometries],
            curves=[self._curve(geometry) for geometry in geometries],
            elevation=self._cubics(element, "elevationProfile/elevation"),
            superelevation=self._cubics(element, "lateralProfile/superelevation"),
            lane_offset=self._lane_offset(element),
            sections=self._sections(element, length),
            predecessor=self._link(element.find("link/predecessor")),
            successor=self._link(element.find("link/successor")),
            speed_limits=[
                (self._number(kind, "s", 0.0), limit * _METRES_PER_SECOND.get(speed.get("unit", ""), 1.0))
                for kind in element.iterfind("type")
                for speed in kind.iterfind("speed")
                if (limit := to_number(speed.get("max", ""))) and limit > 0
            ],
        )

    def _length(self, element: Element) -> float:
        length = self._number(element, "length")
        if not 0 <= length <= MAX_ROAD_LENGTH:
            raise self._fault(element, f"has a length of {length:g} m, outside 0 to {MAX_ROAD_LENGTH:g}")
        return length

    def _lane_offset(self, road: Element) -> Cubics:
        pieces = [(self._number(e, "s", 0.0), self._coefficients(e)) for e in road.iterfind("lanes/laneOffset")]
        starts_late = pieces and min(pieces)[0] > 1e-6
        return Cubics([(0.0, (0.0, 0.0, 0.0, 0.0)), *pieces] if starts_late else pieces)

    def _link(self, element: Element | None) -> Link | None:
        if element is None or not element.get("elementId"):
            return None
        if element.get("elementS") is not None:
            self._notes["a road that meets another midway, in a virtual junction, is taken to be a dead end."] = None
            return None
        is_junction = element.get("elementType") == "junction"
        contact = None if is_junction else {"start": True, "end": False}.get(element.get("contactPoint", ""))
        return Link(is_junction, canonical_id(self._text(element, "elementId")), contact)

    def _curve(self, geometry: Element) -> PlaneCurve:
        x, y, heading = (self._number(geometry, name) for name in ("x", "y", "hdg"))
        length = self._length(geometry)
        for shape in geometry:
            match shape.tag:
                case "line":
                    return clothoid(x, y, heading, 0.0, 0.0, length)
                case "arc":
                    curvature = self._number(shape, "curvature")
                    return clothoid(x, y, heading, curvature, curvature, length)
                case "spiral":
                    start, end = self._number(shape, "curvStart"), self._number(shape, "curvEnd")
                    if max(abs(start), abs(end)) * length > MAX_TURN:
                        raise self._fault(shape, f"turns through more than {MAX_TURN:g} radians")
                    return clothoid(x, y, heading, start, end, length)
                case "poly3":
                    return ParametricCubic(x, y, heading, length, (0.0, 1.0, 0.0, 0.0), self._coefficients(shape), None)
                case "paramPoly3":
                    u, v = self._coefficients(shape, "U"), self._coefficients(shape, "V")
                    p_end = length if shape.get("pRange", "").lower() == "arclength" else 1.0
                    return ParametricCubic(x, y, heading, length, u, v, p_end)
        raise self._fault(geometry, "has no line, arc, spiral, poly3 or paramPoly3")

    def _sections(self, road: Element, length: float) -> list[Section]:
        elements = sorted(road.iterfind("lanes/laneSection"), key=lambda section: self._number(section, "s", 0.0))
        starts = [0.0] + [min(max(self._number(section, "s", 0.0), 0.0), length) for section in elements[1:]]
        sections = []
        sides: dict[str, tuple[Element, float] | None] = {"left": None, "right": None}
        for element, start, end in zip(elements, starts, [*starts[1:], length], strict=True):
            lanes = []
            for name in sides:
                side = element.find(name)
                if side is not None or element.get("singleSide") != "true":
                    sides[name] = None if side is None else (side, start)
                if given := sides[name]:
                    lanes += [self._lane(lane, start - given[1]) for lane in given[0].iterfind("lane")]
            sections.append(Section(start, end, [lane for lane in lanes if lane.id]))
        return sections

    def _lane(self, element: Element, begun: float) -> Lane:
        """`begun` is how far before its section the lane was defined, as when a section is for the other side only."""
        width, border = (
            Cubics((self._number(e, "sOffset", 0.0) - begun, self._coefficients(e)) for e in element.iterfind(tag))
            for tag in ("width", "border")
        )
        predecessors, successors = (
            tuple(int(self._number(link, "id")) for link in element.iterfind(end) if link.get("id"))
            for end in ("link/predecessor", "link/successor")
        )
        by_border = element.find("width") is None and element.find("border") is not None
        lane_id, kind = int(self._number(element, "id")), element.get("type", "none").lower()
        against = element.get("direction") == "reversed"
        return Lane(lane_id, kind, width, border if by_border else None, predecessors, successors, against)
