"""From what `--model` names to a generator that can be trained."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from diffusers import AutoencoderKLWan

from reindrive_generator.vace import Card
from reindrive_generator.vace.checkpoint import Checkpoint
from reindrive_generator.vace.loading import SMALL_MODEL_PARAMETERS, check_architecture, load_transformer
from reindrive_generator.vace.model import check_built_for
from reindrive_generator.vace.prompts import embed_prompts, no_prompt
from reindrive_generator.vace.resampling_codec import read_resampling
from reindrive_generator.vace.retoucher import Retoucher, is_retoucher
from reindrive_generator.vace.sampler import SCHEDULERS
from reindrive_scene.support.errors import InputError
from reindrive_training.core import small
from reindrive_training.core.folder import fingerprint
from reindrive_training.core.run import TrainingRun
from reindrive_training.trainable.base import TrainableGenerator
from reindrive_training.trainable.retoucher import TrainableRetoucher
from reindrive_training.trainable.vace import TrainableVace

Family = Literal["wan", "small transformer", "retoucher"]
SMALL_POLICY = {"crop": (96, 64), "held_out": 0.25, "gradient_checkpointing": False, "compile": False}


def model_name(model: str | os.PathLike[str]) -> str:
    """`small`, a hub name, or a folder's absolute path. A folder called small is given as ./small."""
    name = os.fspath(model)
    path = Path(name).expanduser()
    return str(path.resolve()) if path.exists() and model != small.SMALL else name


def card_of(name: str) -> Card | None:
    return None if name == small.SMALL else Checkpoint.open(name).card


def family_of(name: str, conditioning: str) -> Family:
    """Each has its own defaults. `small` is one network for the rendered picture, and another for pseudo-images."""
    if name == small.SMALL:
        return "retoucher" if conditioning == "rendered" else "small transformer"
    checkpoint = Checkpoint.open(name)
    return "retoucher" if is_retoucher(checkpoint) else "small transformer" if read_resampling(checkpoint) else "wan"


def fine_tuned_card(name: str) -> Card:
    card = card_of(name)
    if card is None or card.conditioning == "inpaint":
        raise InputError(f"{name}: has not been fine-tuned. Run `reindrive train sft`, and give its folder as --model")
    return card


def run_inputs(name: str, scenes: Sequence[Path]) -> dict[str, Any]:
    """What must be the same for a run to continue. A model that was trained again in its folder is another model."""
    return {
        "model": name,
        "model_run": None if name == small.SMALL else fingerprint(Path(name)),
        "scenes": list(map(str, scenes)),
    }


def check_trainable(name: str, output: str | os.PathLike[str], *needed: Path) -> None:
    """Refuse, before anything is downloaded or deleted, a model that cannot be trained here or into `output`."""
    checkpoint = None if name == small.SMALL else Checkpoint.open(name)
    is_large = checkpoint and not is_retoucher(checkpoint) and check_architecture(checkpoint) > SMALL_MODEL_PARAMETERS
    if is_large and not torch.cuda.is_available():
        raise InputError(f"{name}: training it needs an NVIDIA GPU, and PyTorch finds none. Try --model small")
    while checkpoint:
        needed = (*needed, checkpoint.folder)
        checkpoint = checkpoint.base
    for folder in needed:
        if folder.resolve().is_relative_to(Path(output).resolve()):
            raise InputError(f"{output}: holds {folder}, which this run reads. Choose another folder")


def _untrained_retoucher(folder: Path) -> Retoucher:
    """Of the design that the run in `folder` has saved, if it is being continued."""
    if (folder / "transformer" / "config.json").exists():
        return Retoucher.from_config(Retoucher.load_config(folder / "transformer"))
    return Retoucher(antialiased=True)


def open_policy(run: TrainingRun, name: str, **recipe: Any) -> TrainableGenerator:
    """`recipe` changes fields of the model's card."""
    if run.device.type == "cuda":
        check_built_for(run.device)
    if name == small.SMALL:
        if recipe["conditioning"] == "rendered":
            return TrainableRetoucher(run, _untrained_retoucher(run.folder), Card.model_validate(recipe))
        transformer = small.small_transformer()
        scheduler = json.loads(small.small_scheduler().to_json_string())
        card = small.CARD.model_copy(update=recipe)
        return TrainableVace(run, transformer, small.CODEC, scheduler, no_prompt(transformer.config.text_dim), card)
    checkpoint = Checkpoint.open(name)
    base = name if checkpoint.on_hub else os.path.relpath(name, run.folder.resolve())
    card = (checkpoint.card or Card.model_validate({"conditioning": "inpaint"})).model_copy(
        update={"base": base, **recipe}
    )
    if is_retoucher(checkpoint):
        return TrainableRetoucher(run, load_transformer(checkpoint), card)
    with run.accelerator.local_main_process_first():  # one of them downloads, and fills the prompt's cache
        resampling = read_resampling(checkpoint)
        prompts = [] if resampling else embed_prompts(checkpoint, [card.prompt], run.device)
        transformer = load_transformer(checkpoint)
        autoencoder = resampling or checkpoint.load("vae", AutoencoderKLWan, torch_dtype=torch.float32)
    prompt = prompts[0] if prompts else no_prompt(transformer.config.text_dim)
    return TrainableVace(run, transformer, autoencoder, checkpoint.config("scheduler", *SCHEDULERS), prompt, card)
