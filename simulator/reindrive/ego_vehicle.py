"""The user's vehicle, which a policy drives in closed loop."""

from typing import Annotated

from pydantic import Field

from reindrive_scene.support.yaml_files import YamlModel


class VehicleSpec(YamlModel):
    """By default a passenger car on a dry road. Its size is the scenario's."""

    wheelbase: Annotated[float, Field(ge=0.5, le=20)] | None = None
    """By default 0.6 of its length."""
    max_acceleration: Annotated[float, Field(gt=0, le=100)] = 4.0
    max_braking: Annotated[float, Field(gt=0, le=100)] = 9.0
    brake_build_up: Annotated[float, Field(ge=0, le=5)] = 0.2
    """Seconds from no braking to full braking. The throttle changes as quickly."""
    max_steering: Annotated[float, Field(gt=0, le=1.2)] = 0.6
    max_steering_rate: Annotated[float, Field(gt=0, le=100)] = 0.8
    friction: Annotated[float, Field(gt=0, le=2)] | None = None
    """Of the tyres on the road. Braking and cornering then share that many g."""
    latency: Annotated[float, Field(ge=0, le=2)] = 0.0
    """Seconds from a command to the start of its effect."""
