"""Damaged input gives an InputError or a finite result, and nothing else. FUZZ_ROUNDS=N runs more rounds."""

import contextlib
import copy
import math
import os
import random

import pytest
from lxml import etree

from reindrive_scenarios.expressions import ExpressionError, evaluate
from reindrive_scenarios.opendrive import load_road
from reindrive_scenarios.opendrive.travel import advance
from reindrive_scenarios.playback import load_scenario
from reindrive_scene.support.errors import InputError
from support import xosc
from support.carla_log import recording
from support.xosc import tag

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "200"))
ODD_VALUES = ["", "0", "-1", "1", "2", "1e-300", "1e308", "-1e308", "inf", "nan", "x", "$v", "${1/0}", "999999", "-0.5"]


def mutated(text, dice):
    root = etree.fromstring(text.encode())
    for _ in range(dice.randint(1, 3)):
        element = dice.choice(list(root.iter("*"))[1:] or [root])
        chance = dice.random()
        if chance < 0.7 and element.attrib:
            element.set(dice.choice(element.keys()), dice.choice(ODD_VALUES))
        elif chance < 0.8 and element.attrib:
            del element.attrib[dice.choice(element.keys())]
        elif element is not root and dice.random() < 0.5:
            element.getparent().remove(element)
        elif element is not root:
            element.addnext(copy.deepcopy(element))
    return etree.tostring(root, encoding="unicode")


def plays(path):
    try:
        frames = list(load_scenario(path).start(ego_speed=5).run(step=0.5, until=2))
    except InputError:
        return False
    assert all(math.isfinite(value) for _, states in frames for state in states.values() for value in state)
    return True


def test_expressions():
    words = [
        *"()+-*/%,$!<'\"é ",
        "(",
        ")",
        "$a",
        "$s",
        "1",
        "0",
        "1e308",
        ".5",
        "not",
        "and",
        "pow(",
        "sqrt(",
        "**",
        "==",
    ]
    dice, values = random.Random(0), []
    for _ in range(ROUNDS * 50):
        with contextlib.suppress(ExpressionError):
            values.append(
                evaluate("".join(dice.choices(words, k=dice.randint(0, 7))), lambda name: name if name != "a" else 3)
            )
    assert len(values) > ROUNDS
    assert all(isinstance(value, str) or math.isfinite(value) for value in values)


@pytest.mark.parametrize(
    "shape", [tag("spiral", curvStart=0, curvEnd=0.01), tag("paramPoly3", bU=20, cV=1, pRange="normalized")]
)
def test_roads(tmp_path, shape):
    dice, loaded = random.Random(1), 0
    for i in range(ROUNDS):
        path = tmp_path / f"{i}.xodr"
        path.write_text(mutated(xosc.crossroads().replace("<line/>", shape), dice))
        with contextlib.suppress(InputError):
            network = load_road(path)
            loaded += 1
            if point := network.locate(90, -2, 0, 0):
                for ds in (50, -200):
                    road, s, t, _, _ = advance(network, point, ds)[0]
                    assert all(map(math.isfinite, road.world(s, t)))
        path.unlink()
    assert ROUNDS / 4 < loaded < ROUNDS


def test_scenarios(tmp_path):
    curve = tag("Clothoid", xosc.at_lane(5), curvature=0.01, curvaturePrime=0.001, length=20, startTime=0, stopTime=2)
    near = tag("TimeHeadwayCondition", entityRef="B", value=9, freespace=True, alongRoute=True, rule="lessThan")
    events = (
        xosc.event("a", xosc.lane_change(-2, value=1), xosc.condition(near, by="A", delay=0.1)),
        xosc.event("b", xosc.speed(3, "cubic", 5, "distance"), xosc.when_element("a", "startTransition"), count=2),
        xosc.event("c", xosc.follow(xosc.polyline([(0, 0, 0), (1, 9, 1), (2, 20, 0)]), mode="follow"), xosc.after(1)),
    )
    init = {"A": xosc.driving(10, "$v"), "B": xosc.driving(40, 5) + xosc.follow(curve)}
    head = tag("ParameterDeclarations", xosc.declare(v=8))
    path = xosc.write(tmp_path, init, xosc.act("A", *events), stop=xosc.after(3), head=head)
    text, dice, played = path.read_text(), random.Random(2), 0
    for _ in range(ROUNDS):
        path.write_text(mutated(text, dice))
        played += plays(path)
    assert ROUNDS / 10 < played < ROUNDS


def test_recordings(tmp_path):
    dice, played = random.Random(3), 0
    for _ in range(ROUNDS * 2):
        data = bytearray(recording())
        for _ in range(dice.randint(1, 6)):
            data[dice.randrange(len(data))] = dice.choice([0, 127, 255, dice.randrange(256)])
        (tmp_path / "x.log").write_bytes(data[: dice.choice([len(data), dice.randrange(len(data))])])
        played += plays(tmp_path / "x.log")
    assert ROUNDS / 4 < played < ROUNDS * 2
