"""CARLA's light state as the lamps that the scene draws."""

from __future__ import annotations

import carla

from reindrive_bridge.client import Lamp

FLASH_PERIOD = 0.7
_STATE = carla.VehicleLightState
_STEADY = {
    _STATE.Brake: Lamp.BRAKE,
    _STATE.Reverse: Lamp.REVERSE,
    _STATE.LowBeam: Lamp.HEAD,
    _STATE.HighBeam: Lamp.HEAD,
}
_WITH_INDICATORS = {**_STEADY, _STATE.LeftBlinker: Lamp.LEFT, _STATE.RightBlinker: Lamp.RIGHT}


def lit_lamps(light_state: int, seconds: float) -> int:
    """An indicator's bit stays set in CARLA while it flashes, and ours says that it is lit at this instant."""
    lamps = _WITH_INDICATORS if seconds % FLASH_PERIOD < FLASH_PERIOD / 2 else _STEADY
    return sum({lamp for bit, lamp in lamps.items() if light_state & bit})
