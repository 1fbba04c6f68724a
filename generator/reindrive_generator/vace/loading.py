"""Opening the generator. Whatever can be refused is refused before the weights are downloaded."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKLWan, WanVACETransformer3DModel
from torch import Tensor

from reindrive_generator.vace import adapters
from reindrive_generator.vace.checkpoint import CARD_FILE, Checkpoint, find_file, read_card
from reindrive_generator.vace.codec import PIXELS_PER_LATENT, Codec, WanCodec
from reindrive_generator.vace.conditioning import MASK_CHANNELS
from reindrive_generator.vace.generator import Vace
from reindrive_generator.vace.model import VaceModel, check_built_for, free_memory, running_on
from reindrive_generator.vace.options import DEFAULT_MODEL, PAPER_SIZE, Options, SamplingRecipe, checked
from reindrive_generator.vace.prompts import embed_prompts, no_prompt
from reindrive_generator.vace.resampling_codec import Resampling, ResamplingCodec, read_resampling
from reindrive_generator.vace.retoucher import Retoucher, is_retoucher
from reindrive_generator.vace.retouching import Retouching
from reindrive_generator.vace.sampler import SCHEDULERS, Sampler
from reindrive_generator.vace.small_denoiser import make_denoiser
from reindrive_generator.vace.speed import fast_denoiser
from reindrive_generator.vace.tiny_codec import LATENT_CHANNELS, PUBLISHED_TINY_VAE, TinyAutoencoder, TinyCodec
from reindrive_scene.support.errors import InputError

SMALL_MODEL_PARAMETERS = 200_000_000
"""Up to here a model is usable on a CPU, and cannot be the published one."""
_CHECK_DRIVER = "Check CUDA_VISIBLE_DEVICES, and that PyTorch was built for a CUDA version that the driver supports"


def open_vace(**given: Any) -> Vace | Retouching:
    """Load VACE. The keywords are the fields of `Options`, and docs/vace.md describes them."""
    asked = checked(Options, given, "vace")
    distilled = adapters.find_distilled(asked.distilled) if asked.distilled else None
    checkpoint = Checkpoint.open(asked.model)
    if is_retoucher(checkpoint):
        return _open_retoucher(asked, checkpoint)
    parameters = check_architecture(checkpoint, tiny_vae=bool(asked.tiny_vae))
    scheduler = checkpoint.config("scheduler", *SCHEDULERS)
    options = _settle(asked, checkpoint, distilled, parameters)
    options = with_hardware(options, parameters)
    device = torch.device(options.device)

    loras = [(find_file(name), strength) for name, strength in map(adapters.split_strength, options.lora)]
    for path, _ in loras:
        if (card := read_card(path.parent)) and card.conditioning != options.conditioning:
            raise InputError(
                f"{path}: was trained for {card.conditioning} conditioning, and {checkpoint.name} takes "
                f"{options.conditioning}. Give {path.parent} as the model instead"
            )
    distilled_file = find_file(distilled.source) if distilled else None
    autoencoder: Any
    resampling = read_resampling(checkpoint)
    with running_on(device):
        if options.tiny_vae:
            source = PUBLISHED_TINY_VAE if options.tiny_vae is True else options.tiny_vae
            autoencoder = TinyAutoencoder.load(find_file(source))
        else:
            autoencoder = resampling or checkpoint.load("vae", AutoencoderKLWan, torch_dtype=torch.float32)
        # The text encoder has left the device before anything else comes onto it.
        wanted = [options.prompt, options.negative_prompt][: 1 + (options.guidance > 1)]
        prompts = [] if resampling else embed_prompts(checkpoint, wanted, device)
        transformer = load_transformer(checkpoint, distilled_file, loras)
        prompts = prompts or [no_prompt(transformer.config.text_dim)] * len(wanted)
        if prompts[0].shape[-1] != transformer.config.text_dim:
            raise InputError(f"{checkpoint.name}: its text encoder and transformer are from different models")
        return Vace(assemble(options, transformer, autoencoder, scheduler, prompts), _name(asked, options))


def _open_retoucher(asked: Options, checkpoint: Checkpoint) -> Retouching:
    recipe = {"conditioning": "rendered", "steps": 1, "guidance": 1}
    for key in sorted(asked.model_fields_set - {"model", "device"}):
        if (key, getattr(asked, key)) not in recipe.items():
            raise InputError(
                f"vace: {checkpoint.name} retouches each rendered frame in one step, so it has no use for "
                f"{key}={getattr(asked, key)}. Leave the option out"
            )
    device = torch.device(with_hardware(asked, 0).device)
    return Retouching(load_transformer(checkpoint).to(device), f"vace {asked.model} conditioning=rendered")


def assemble(
    options: Options, transformer: Any, autoencoder: Any, scheduler: dict[str, Any], prompts: list[Tensor]
) -> VaceModel:
    """Make a model, in place, of float32 networks and options that have been through `with_hardware`."""
    device = torch.device(options.device)
    compile = bool(options.compile)
    dtype = getattr(torch, str(options.dtype))
    vae_dtype = getattr(torch, str(options.vae_dtype))
    with running_on(device):
        denoiser = fast_denoiser(make_denoiser(transformer, options), device, dtype, fp8=options.fp8, compile=compile)
        codec = make_codec(autoencoder, device, vae_dtype, compile=compile)
        texts = [denoiser.read(prompt.to(device)) for prompt in prompts]
    sampler = Sampler(options, scheduler)
    return VaceModel(options=options, device=device, denoiser=denoiser, codec=codec, sampler=sampler, texts=texts)


def make_codec(autoencoder: Any, device: torch.device, dtype: torch.dtype, *, compile: bool) -> Codec:
    if isinstance(autoencoder, Resampling):
        return ResamplingCodec(autoencoder)
    if isinstance(autoencoder, TinyAutoencoder):
        return TinyCodec(autoencoder, device, dtype)
    # diffusers' own `to` warns about every cast.
    torch.nn.Module.to(autoencoder, device, dtype)
    return WanCodec(autoencoder, channels_last=device.type == "cuda", compile=compile)


def with_hardware(options: Options, parameters: int) -> Options:
    """Fill in the device and what depends on it, and check that a model of this size can run there."""
    if options.device is None and not torch.cuda.is_available() and parameters > SMALL_MODEL_PARAMETERS:
        raise InputError(
            f"vace: {options.model} needs an NVIDIA GPU with 16 GB, and PyTorch finds none. Run `reindrive serve "
            "--generator vace` on a machine that has one and use --generator tcp://HOST:PORT here, or use "
            "--generator reproject. The option device=cpu runs it here, at hours for each clip. "
            f"If this machine has one: {_CHECK_DRIVER}"
        )
    device = torch.device(options.device or ("cuda" if torch.cuda.is_available() else "cpu"))
    dtype = options.dtype or "float32"
    if device.type == "cuda":
        # A driver that is too old for PyTorch still counts its GPUs.
        usable = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if (device.index or 0) >= usable:
            raise InputError(f"vace: there is no device {device}: PyTorch can use {usable} GPUs. {_CHECK_DRIVER}")
        device = torch.device("cuda", device.index or 0)
        check_built_for(device)
        capability = torch.cuda.get_device_capability(device)
        dtype = options.dtype or ("bfloat16" if capability >= (8, 0) else "float16")
        if options.fp8 and capability < (8, 9):
            raise InputError("vace: fp8 needs an Ada, Hopper or later GPU. Leave the option out")
        free = free_memory(device)
        if free < (needed := parameters * getattr(torch, dtype).itemsize):
            raise InputError(
                f"vace: the weights alone take {needed / 1e9:.1f} GB, and {device} has {free / 1e9:.1f} GB free. "
                "Stop other programs on it, or choose another GPU with the option device=cuda:N"
            )
    compile = device.type == "cuda" if options.compile is None else options.compile
    chosen = {"device": str(device), "dtype": dtype, "vae_dtype": options.vae_dtype or dtype, "compile": compile}
    return options.model_copy(update=chosen)


def check_architecture(checkpoint: Checkpoint, *, tiny_vae: bool = False) -> int:
    """Check from the configurations alone that the parts fit together, and count the transformer's parameters."""
    config = checkpoint.config("transformer", "WanVACETransformer3DModel")
    resampling = read_resampling(checkpoint)
    vae_config = {} if resampling else checkpoint.config("vae", "AutoencoderKLWan")
    try:
        with torch.device("meta"):
            transformer = WanVACETransformer3DModel.from_config(config)
            vae = AutoencoderKLWan.from_config(vae_config)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{checkpoint.name}: a config.json cannot be used ({error})") from error
    channels = LATENT_CHANNELS if tiny_vae else resampling.channels if resampling else vae.config.z_dim
    downsampling = vae.config.temperal_downsample
    expected = {
        "latent channels": (transformer.config.in_channels, channels),
        "control channels": (transformer.config.vace_in_channels, 2 * channels + MASK_CHANNELS),
        "patch size": (tuple(transformer.config.patch_size), (1, 1, 1) if resampling else (1, 2, 2)),
        "VAE strides": ((2 ** sum(downsampling), 2 ** (len(vae.config.dim_mult) - 1)), (4, PIXELS_PER_LATENT)),
    }
    for what, (found, needed) in expected.items():
        if found != needed:
            raise InputError(
                f"{checkpoint.name}: its parts do not fit together: {what} {found}, expected {needed}. "
                f"Use {DEFAULT_MODEL} or a checkpoint fine-tuned from it"
            )
    return transformer.num_parameters()


def _settle(asked: Options, checkpoint: Checkpoint, distilled: adapters.Distilled | None, parameters: int) -> Options:
    """The caller's options, over the distilled weights' recipe, over the checkpoint's."""
    card = checkpoint.card
    values = card.model_dump(include=set(SamplingRecipe.model_fields)) if card else {}
    if not values.get("size") and parameters > SMALL_MODEL_PARAMETERS:
        values["size"] = PAPER_SIZE
    values |= (distilled.recipe if distilled else {}) | asked.model_dump(exclude_unset=True)
    options = checked(Options, values, "vace")
    if card and options.conditioning != card.conditioning:
        raise InputError(
            f"{checkpoint.folder / CARD_FILE}: these weights were trained for {card.conditioning} conditioning, not "
            f"{options.conditioning}. Leave the option out"
        )
    if options.causal and options.step_cache > 1:
        raise InputError("vace: step_cache is for weights that are not causal. Leave it out, or add causal=false")
    if options.timesteps and asked.flow_shift:
        raise InputError("vace: distilled weights have fixed timesteps, so flow_shift does nothing. Leave it out")
    return options


def load_transformer(
    checkpoint: Checkpoint, distilled: Path | None = None, loras: Sequence[tuple[Path, float]] = ()
) -> Any:
    # In float32 until everything is merged: a LoRA's changes can be smaller than bfloat16's steps.
    kind = Retoucher if is_retoucher(checkpoint) else WanVACETransformer3DModel
    transformer = checkpoint.load("transformer", kind, torch_dtype=torch.float32)
    if distilled and adapters.is_lora(tensors := adapters.read_weights(distilled)):
        loras = [(distilled, 1.0), *loras]
    elif distilled:
        if checkpoint.holder("transformer").card:
            raise InputError(
                f"{distilled}: would replace the fine-tuned weights of {checkpoint.name}. "
                "Use distilled=self-forcing-lora, which adds to them"
            )
        adapters.replace_main_branch(transformer, tensors, distilled)
    for path, strength in [*((path, 1.0) for path in checkpoint.adapters()), *loras]:
        adapters.merge_lora(transformer, path, strength)
    return transformer


def _name(asked: Options, options: Options) -> str:
    """The weights, and each choice that changes the pictures."""
    shown = {"conditioning", "steps", "guidance"} | asked.model_fields_set - {"model", "device", "cuda_graphs"}
    choices = " ".join(f"{key}={value}" for key, value in options.model_dump(include=shown, mode="json").items())
    return f"vace {options.model} {choices}"
