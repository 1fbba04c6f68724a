"""Towns for the CARLA stand-in, and the command that starts it."""

import sys
from pathlib import Path

TESTS = Path(__file__).parents[1]
_LANE = '<lane id="{}" type="driving" level="false"><width sOffset="0" a="3.5" b="0" c="0" d="0"/></lane>'
_LIGHT = """<signals><signal s="45" t="-5" id="7" name="light" dynamic="yes" orientation="+" zOffset="0"
    country="OpenDRIVE" type="1000001" subtype="-1" hOffset="0" pitch="0" roll="0" height="1" width="1">
    <validity fromLane="-1" toLane="-1"/></signal></signals>"""


def write_towns(folder):
    """`Straight` is far from the origin, askew and has a traffic light, which `Unlit` lacks. `Hairpin` fits nothing."""
    for name, length, shape, signals in (
        ("Straight", 600, "<line/>", _LIGHT),
        ("Unlit", 600.000001, "<line/>", ""),  # The route planner needs a length that rounds down in float32.
        ("Hairpin", 60, '<arc curvature="0.1"/>', ""),
    ):
        (folder / f"{name}.xodr").write_text(
            f"""<OpenDRIVE><header revMajor="1" revMinor="4"><geoReference>+lat_0=0 +lon_0=0</geoReference></header>
            <road length="{length}" id="1" junction="-1"><link/>
            <planView><geometry s="0" x="300" y="-200" hdg="0.7" length="{length}">{shape}</geometry></planView>
            <elevationProfile><elevation s="0" a="12" b="0" c="0" d="0"/></elevationProfile>
            <lanes><laneSection s="0"><left>{_LANE.format(1)}</left><center><lane id="0" type="none"/></center>
            <right>{_LANE.format(-1)}</right></laneSection></lanes>{signals}</road></OpenDRIVE>"""
        )
    return folder


def standin_command(maps, town="Straight", port=0):
    """Run it in `TESTS`. It prints its address."""
    return [sys.executable, "-m", "support.carla_standin", "--maps", maps, "--town", town, "--port", port]
