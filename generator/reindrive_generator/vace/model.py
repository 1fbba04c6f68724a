"""The loaded parts, which every clip and stream of one generator shares."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch._dynamo.exc import TorchDynamoException

from reindrive_generator.vace.checkpoint import is_out_of_memory
from reindrive_generator.vace.codec import Codec
from reindrive_generator.vace.denoiser import Denoiser, Text
from reindrive_generator.vace.options import Options
from reindrive_generator.vace.sampler import Sampler
from reindrive_scene.support.errors import InputError

_TARGET = re.compile(r"(sm|compute)_(\d+)(\d)")


def free_memory(device: torch.device) -> int:
    """The bytes on a GPU that this process could use."""
    try:
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    except RuntimeError as error:
        if is_out_of_memory(error):  # even asking takes some
            return 0
        raise


def check_built_for(device: torch.device) -> None:
    """PyTorch counts a GPU that it has no kernels for, and fails only when it first runs one."""
    major, minor = torch.cuda.get_device_capability(device)
    targets = torch.cuda.get_arch_list()
    built = [(found[1], int(found[2]), int(found[3])) for each in targets if (found := _TARGET.match(each))]
    # Machine code runs on later GPUs of its own generation, and PTX on any later one.
    if built and not any(
        (first, second) <= (major, minor) and (kind == "compute" or first == major) for kind, first, second in built
    ):
        raise InputError(
            f"{device} has compute capability {major}.{minor}, and PyTorch {torch.__version__} was built only for "
            f"{', '.join(targets)}. Install a build for this GPU from https://pytorch.org/get-started/locally/"
        )


@contextmanager
def running_on(device: torch.device) -> Iterator[None]:
    """Inference on `device`, with advice in place of PyTorch's failures. Do not yield from inside it."""
    try:
        with torch.no_grad(), torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise InputError(
                f"vace: {device} ran out of memory. Stop other programs on it, run fewer cameras or candidates, "
                "or use less with the options tiny_vae=true, size=640x368, window=25 or history=1"
            ) from error
        if isinstance(error, TorchDynamoException):
            raise InputError(
                f"vace: torch.compile failed ({str(error).strip().partition(chr(10))[0]}). It needs a C compiler and "
                "Python's headers. Install those, or run more slowly with the option compile=false"
            ) from error
        raise


@dataclass(frozen=True, kw_only=True)
class VaceModel:
    options: Options
    device: torch.device
    denoiser: Denoiser
    codec: Codec
    sampler: Sampler
    texts: list[Text]
    """The prompt, then the negative prompt if there is guidance."""

    @property
    def records_graphs(self) -> bool:
        return self.options.cuda_graphs and self.device.type == "cuda"

    def noise(self, seed: int) -> torch.Generator:
        return torch.Generator(self.device).manual_seed(seed % 2**64)
