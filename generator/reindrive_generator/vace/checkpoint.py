"""Finding and reading a checkpoint: a Hugging Face name, or a folder in diffusers' layout."""

import json
import pickle
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from reindrive_generator.vace.options import CARD_FORMAT, DEFAULT_MODEL, Card, checked
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import new_file

CARD_FILE = "reindrive.json"
LORA_FILE = "pytorch_lora_weights.safetensors"
HUB_NAME = r"\w[\w.-]*/\w[\w.-]*"
MAX_BASES = 8


def _first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


@contextmanager
def _downloading(source: str, command: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise InputError(
            f"{source}: is not on this disk, and could not be downloaded from Hugging Face ({_first_line(error)}). "
            f"Check the name, or run `hf download {command} --local-dir DIR` where there is a connection "
            "and give the path of the copy"
        ) from error


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError, EOFError, SafetensorError, pickle.UnpicklingError) as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"{path}: cannot be loaded ({_first_line(error)}). Download or save it again") from error


def is_out_of_memory(error: BaseException) -> bool:
    """Only PyTorch's own allocator has a class for it. The CPU's, the driver, cuBLAS and cuDNN each say it in words."""
    said = re.search("allocate memory|out of memory|STATUS_ALLOC_FAILED|ALLOCATION_FAILED", str(error))
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(said)


def mismatch(source: object, problem: str, keys: Sequence[Any]) -> InputError:
    shown = ", ".join(map(str, sorted(keys)[:3])) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")
    return InputError(f"{source}: does not match the model: {problem} {shown}. Use weights made for this model's size")


def check_keys(source: Path, found: Mapping[str, torch.Tensor], expected: Mapping[str, torch.Tensor]) -> None:
    problems = {
        "it has the unknown": [key for key in found if key not in expected],
        "it lacks": [key for key in expected if key not in found],
        "it has another shape for": [key for key in found if found[key].shape != expected.get(key, found[key]).shape],
    }
    for problem, keys in problems.items():
        if keys:
            raise mismatch(source, problem, keys)


def read_json(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as JSON ({error})") from error
    if not isinstance(values, dict):
        raise InputError(f"{path}: expected a JSON object")
    return values


def read_card(folder: Path) -> Card | None:
    path = folder / CARD_FILE
    if not path.exists():
        return None
    values = read_json(path)
    if str(values.get("format_version", CARD_FORMAT)) != str(CARD_FORMAT):
        raise InputError(
            f"{path}: has format {values['format_version']!r}, and this version reads {CARD_FORMAT}. Upgrade"
        )
    return checked(Card, values, str(path))


def write_card(folder: Path, card: Card, *, overwrite: bool = False) -> None:
    """Record in a checkpoint's folder how it is to be run."""
    with new_file(folder / CARD_FILE, overwrite=overwrite) as path:
        path.write_text(card.model_dump_json(indent=2) + "\n", encoding="utf-8")


def find_file(source: str) -> Path:
    """A weights file, given as a path or as OWNER/REPOSITORY/FILE on Hugging Face."""
    path = Path(source).expanduser()
    if path.is_dir():
        path /= LORA_FILE
    if path.is_file():
        return path
    on_hub = re.fullmatch(f"({HUB_NAME})/(.+)", source)
    if not on_hub or path.parent.exists():
        raise InputError(f"{path}: no such file. Give a path, or OWNER/REPOSITORY/FILE on Hugging Face")
    with _downloading(source, " ".join(on_hub.groups())):
        return Path(huggingface_hub.hf_hub_download(on_hub[1], on_hub[2]))


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    """The tensors in a safetensors or PyTorch file. Of a distillation run's several sets, the generator's."""
    with reading(path):
        if path.suffix.lower() == ".safetensors":
            tensors = load_file(path)
        else:
            tensors = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    if isinstance(tensors, dict):
        tensors = next((tensors[key] for key in ("generator_ema", "generator") if key in tensors), tensors)
    if not (isinstance(tensors, dict) and tensors and all(map(torch.is_tensor, tensors.values()))):
        raise InputError(f"{path}: does not hold a set of named weights")
    return tensors


@dataclass(frozen=True)
class Checkpoint:
    """Parts are downloaded when they are first needed, so a cached prompt never fetches the text encoder."""

    name: str
    folder: Path
    on_hub: bool
    card: Card | None
    base: "Checkpoint | None"

    @classmethod
    def open(cls, name: str, *, depth: int = 0) -> "Checkpoint":
        folder = Path(name).expanduser()
        on_hub = not folder.exists()
        if on_hub:
            if not re.fullmatch(HUB_NAME, name):
                raise InputError(f"{name}: no such folder. A model is a folder, or a name such as {DEFAULT_MODEL}")
            with _downloading(name, name):
                patterns = [CARD_FILE, LORA_FILE, "*config.json"]
                folder = Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
        elif not folder.is_dir():
            raise InputError(f"{name}: is a file, and a model is a folder. Give a LoRA as the option lora=FILE")
        card = read_card(folder)
        base = None
        if card and card.base:
            if depth == MAX_BASES:
                raise InputError(f"{folder / CARD_FILE}: its chain of base checkpoints does not end")
            beside = folder / card.base
            base = cls.open(str(beside.resolve()) if beside.is_dir() else card.base, depth=depth + 1)
            if not ((folder / "transformer").is_dir() or (folder / LORA_FILE).exists()):
                raise InputError(f"{name}: its own weights are missing. Restore its transformer folder or {LORA_FILE}")
        return cls(name, folder, on_hub, card, base)

    def holder(self, part: str) -> "Checkpoint":
        """The nearest checkpoint, this one or a base, that holds `part`."""
        if (self.folder / part).is_dir():
            return self
        if self.base:
            return self.base.holder(part)
        raise InputError(f"{self.name}: has no {part} folder. A model is laid out like {DEFAULT_MODEL}")

    def fetch(self, part: str) -> Path:
        holder = self.holder(part)
        if holder.on_hub:
            with _downloading(f"{holder.name}/{part}", holder.name):
                revision = holder.folder.name
                huggingface_hub.snapshot_download(holder.name, revision=revision, allow_patterns=f"{part}/*")
        return holder.folder / part

    def config(self, part: str, *classes: str) -> dict[str, Any]:
        """The configuration of a part, which must be one of diffusers' `classes`."""
        path = self.holder(part).folder / part / ("scheduler_config.json" if part == "scheduler" else "config.json")
        config = read_json(path)
        if config.get("_class_name") not in classes:
            raise InputError(
                f"{path}: describes a {config.get('_class_name')}, not a {' or '.join(classes)}. "
                f"Use {DEFAULT_MODEL} or a checkpoint fine-tuned from it"
            )
        return config

    def load(self, part: str, kind: Any, **options: Any) -> Any:
        """Load a network. The libraries would leave a missing weight random, so every key is checked."""
        folder = self.fetch(part)
        with reading(folder):
            network, report = kind.from_pretrained(
                folder,
                use_safetensors=True,
                local_files_only=True,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                **options,
            )
        problems = {
            "it lacks": report["missing_keys"],
            "it has the unknown": report["unexpected_keys"],
            "its config.json gives another shape for": [entry[0] for entry in report["mismatched_keys"]],
        }
        for problem, keys in problems.items():
            if keys:
                raise mismatch(folder, problem, list(keys))
        return network.eval().requires_grad_(False)

    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        folder = self.fetch("tokenizer")
        with reading(folder):
            return AutoTokenizer.from_pretrained(folder, local_files_only=True)

    def adapters(self) -> list[Path]:
        """The LoRA files that make this checkpoint from the transformer it builds on."""
        inherited = self.base.adapters() if self.base and self.holder("transformer") is not self else []
        if (self.folder / LORA_FILE).exists():
            return [*inherited, self.folder / LORA_FILE]
        return inherited
