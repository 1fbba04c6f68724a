"""What a checkpoint records about itself, and what a caller may ask for."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from reindrive_scene.camera import read_image_size
from reindrive_scene.support.errors import InputError, suggestion

DEFAULT_MODEL = "Wan-AI/Wan2.1-VACE-1.3B-diffusers"
PAPER_SIZE = (832, 480)
CARD_FORMAT = 1

Conditioning = Literal["inpaint", "rendered", "pseudo"]
Prediction = Literal["flow", "correction"]
Precision = Literal["float32", "bfloat16", "float16"]


def _listed(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


def _switch(value: Any) -> Any:
    words = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
    return value if isinstance(value, bool | list) else words.get(str(value).lower(), str(value))


Side = Annotated[int, Field(ge=16, le=2048)]
Timestep = Annotated[float, Field(gt=0, le=1000)]
Source = Annotated[str, BeforeValidator(lambda value: value if isinstance(value, list) else str(value))]
Sources = Annotated[
    tuple[Source, ...], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]


class SamplingRecipe(BaseModel):
    """How a set of weights is meant to be run. The defaults are those of the published VACE weights."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    conditioning: Conditioning = "inpaint"
    size: Annotated[tuple[Side, Side], BeforeValidator(read_image_size)] | None = None
    """Frames are generated with about this many pixels, in the camera's shape."""
    prompt: str = "A realistic autonomous driving scene."
    negative_prompt: str = ""
    steps: int = Field(50, ge=1, le=1000)
    guidance: float = Field(5.0, ge=1)
    flow_shift: float | None = Field(None, gt=0)
    timesteps: Annotated[tuple[Timestep, ...], BeforeValidator(_listed)] = ()
    """Those that distilled weights were trained on. Without them, the checkpoint's scheduler is used."""
    window: int = Field(49, ge=13, le=241)
    """Frames generated at once by weights that are not causal."""
    predicts: Prediction = "flow"
    """What the transformer's output is: the flow's velocity, or what the control video's latents lack."""
    tile: Annotated[tuple[Side, Side], BeforeValidator(read_image_size)] | None = None
    """Of weights that were trained on small crops: they make a frame from overlapping tiles of this size."""
    causal: bool = False
    chunk: int = Field(3, ge=1, le=12)
    """Latent frames in a block of a causal clip. Lockstep always takes one."""
    history: int = Field(2, ge=1, le=24)
    """Earlier blocks that a block attends to, besides the anchor."""


class Card(SamplingRecipe):
    """The contents of a checkpoint's `reindrive.json`."""

    format_version: int = CARD_FORMAT
    conditioning: Conditioning
    base: str | None = None
    """The checkpoint that supplies the parts this one does not hold."""


class Options(SamplingRecipe):
    """The keywords of `open_vace`. Those that are not given come from the checkpoint."""

    model: Source = DEFAULT_MODEL
    lora: Sources = ()
    distilled: Source | None = None
    tiny_vae: Annotated[bool | str, BeforeValidator(_switch)] = False
    erase_edited: bool = False
    device: str | None = Field(None, pattern=r"^(cpu|cuda(:\d+)?)$")
    dtype: Precision | None = None
    vae_dtype: Precision | None = None
    compile: bool | None = None
    cuda_graphs: bool = True
    fp8: bool = False
    guided_share: float = Field(1.0, ge=0, le=1)
    step_cache: int = Field(1, ge=1)


Checked = TypeVar("Checked", bound=SamplingRecipe)


def checked(kind: type[Checked], values: Mapping[str, Any], label: str) -> Checked:
    """Validate `values`, or raise an `InputError` that starts with `label`."""
    try:
        recipe = kind.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            raise InputError(f"{label}: unknown option {key!r}. {suggestion(key, kind.model_fields)}") from None
        if key not in values:
            raise InputError(f"{label}: {key!r} is missing") from None
        repeated = isinstance(values[key], list) and key not in ("lora", "size", "tile", "timesteps")
        cause = "it takes one value" if repeated else problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{label}: cannot use {key}={values[key]!r}: {cause}") from None
    if recipe.window % 4 != 1:
        raise InputError(f"{label}: window must be one more than a multiple of 4, such as 49, got {recipe.window}")
    if list(recipe.timesteps) != sorted(set(recipe.timesteps), reverse=True):
        raise InputError(f"{label}: timesteps must fall from first to last, got {recipe.timesteps}")
    return recipe
