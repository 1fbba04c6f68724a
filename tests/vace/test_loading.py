"""Checkpoints, options, and what is said when they cannot be used."""

import json
import shutil
import threading
from types import SimpleNamespace
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import UMT5EncoderModel

from reindrive.cli.options import choose_generator
from reindrive_generator.registry import open_generator
from reindrive_generator.vace import Card, prompts, write_card
from reindrive_generator.vace.checkpoint import Checkpoint
from reindrive_generator.vace.loading import with_hardware
from reindrive_generator.vace.options import DEFAULT_MODEL, Options
from reindrive_generator.vace.speed import compiled
from reindrive_scene.conditions import Channel
from reindrive_scene.support.errors import InputError
from support.small_vace import random_conditions, small_transformer

WEIGHTS = "transformer/diffusion_pytorch_model.safetensors"
FRAMES = random_conditions(1)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def picture(generator):
    return next(generator.clip(FRAMES))


def save_lora(path):
    shapes = {"lora_A": (2, 32), "lora_B": (32, 2)}
    save_file({f"transformer.blocks.0.attn1.to_v.{key}.weight": torch.randn(shapes[key]) for key in shapes}, path)
    return path


@pytest.fixture
def hub_cache(monkeypatch, tmp_path):
    """The hub's own client, offline, on an empty cache."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


def test_the_default_model_loads_by_name(hub_cache, small_model, open_small):
    repository, commit = hub_cache / f"models--{DEFAULT_MODEL.replace('/', '--')}", "a" * 40
    shutil.copytree(small_model, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    generator = open_small(model=None)
    assert generator.name == f"vace {DEFAULT_MODEL} conditioning=inpaint steps=2 guidance=5.0"
    assert np.array_equal(picture(generator), picture(open_small()))


def test_weights_that_cannot_be_downloaded_say_how_to_get_them(hub_cache, open_small):
    with pytest.raises(InputError, match=f"hf download {DEFAULT_MODEL} --local-dir"):
        open_generator("vace")
    with pytest.raises(InputError, match=r"hf download gdhe17/Self-Forcing checkpoints/self_forcing_dmd\.pt"):
        open_small(distilled="self-forcing")
    with pytest.raises(InputError, match=r"hf download Kijai/WanVideo_comfy taew2_1\.safetensors"):
        open_small(tiny_vae="true")


def test_a_checkpoint_gets_the_conditioning_it_records(open_small, model_copy):
    assert open_small().channels == {Channel.REPROJECTED, Channel.UNKNOWN, Channel.EDITED, Channel.REFERENCE}
    write_card(model_copy, Card(conditioning="pseudo", steps=3, guidance=1, causal=True, size=(64, 32)))
    generator = open_small(model=model_copy, steps=None, guidance=2)
    options = generator.model.options
    assert generator.channels == {Channel.PSEUDO, Channel.REFERENCE}
    assert (options.steps, options.guidance, options.causal, options.size) == (3, 2, True, (64, 32))
    with pytest.raises(InputError, match="trained for pseudo conditioning, not inpaint"):
        open_small(model=model_copy, conditioning="inpaint")


def test_a_checkpoint_holds_only_what_differs_from_its_base(open_small, model_copy, tmp_path):
    tuned, rewarded = tmp_path / "tuned", tmp_path / "rewarded"
    small_transformer().save_pretrained(tuned / "transformer")
    write_card(tuned, Card(conditioning="pseudo", base="../copy"))
    write_card(rewarded, Card(conditioning="pseudo", base="../tuned"))
    with pytest.raises(InputError, match="its own weights are missing"):
        open_small(model=rewarded)
    lora = save_lora(rewarded / "pytorch_lora_weights.safetensors")
    chained = picture(open_small(model=rewarded))
    assert not np.array_equal(chained, picture(open_small(model=tuned)))
    with pytest.raises(InputError, match=r"trained for pseudo conditioning.*as the model instead"):
        open_small(lora=lora)
    with pytest.raises(InputError, match="would replace the fine-tuned weights"):
        open_small(model=tuned, distilled=model_copy / WEIGHTS)
    shutil.copy(tuned / WEIGHTS, model_copy / WEIGHTS)
    assert np.array_equal(chained, picture(open_small(model=model_copy, conditioning="pseudo", lora=rewarded)))


def test_a_prompt_is_encoded_once(open_small, model_copy, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    encode, encoded = prompts._encode, []
    monkeypatch.setattr(prompts, "_encode", lambda *given: encoded.extend(given[1]) or encode(*given))

    def open_copy(prompt):
        return open_small(model=model_copy, prompt=prompt, guidance=1)

    assert np.array_equal(picture(open_copy("night")), picture(open_copy("night")))
    assert encoded == ["night"]
    next((tmp_path / "cache").rglob("*.safetensors")).write_bytes(b"cut short")
    open_copy("night")
    UMT5EncoderModel.from_pretrained(model_copy / "text_encoder").half().save_pretrained(model_copy / "text_encoder")
    open_copy("night")
    open_copy("blurred")
    assert encoded == ["night"] * 3 + ["blurred"]


def change_weights(folder, name, change):
    weights = {key: weight.clone() for key, weight in load_file(folder / name).items()}
    change(weights)
    save_file(weights, folder / name, {"format": "pt"})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: shutil.rmtree(folder), "no such folder"),
        (lambda folder: shutil.rmtree(folder / "vae"), "has no vae folder"),
        (lambda folder: (folder / WEIGHTS).unlink(), "transformer: cannot be loaded"),
        (lambda folder: (folder / WEIGHTS).write_text("version https://git-lfs"), "transformer: cannot be loaded"),
        (lambda folder: (folder / "tokenizer/tokenizer.json").unlink(), "tokenizer: "),
        (lambda folder: change_weights(folder, WEIGHTS, lambda w: w.pop("proj_out.bias")), "lacks proj_out.bias"),
        (lambda folder: change_weights(folder, WEIGHTS, lambda w: w.update(odd=torch.ones(1))), "unknown odd"),
        (lambda folder: change_weights(folder, "text_encoder/model.safetensors", dict.popitem), "encoder: .*lacks"),
        (lambda folder: edit_json(folder / "transformer/config.json", ffn_dim=64), "another shape for blocks.0.ffn"),
        (lambda folder: edit_json(folder / "transformer/config.json", _class_name="Wan"), "a Wan, not a WanVACE"),
        (lambda folder: edit_json(folder / "vae/config.json", z_dim=48), "latent channels 16, expected 48"),
        (lambda folder: (folder / "reindrive.json").write_text("{"), "reindrive.json: cannot be read"),
        (lambda folder: (folder / "reindrive.json").write_text("{}"), "'conditioning' is missing"),
        (lambda folder: (folder / "reindrive.json").write_text('{"format_version": 2}'), "format 2"),
        (lambda folder: write_card(folder, Card(conditioning="pseudo", base=".")), "does not end"),
    ],
)
def test_a_damaged_checkpoint_is_refused(open_small, model_copy, damage, message):
    damage(model_copy)
    with pytest.raises(InputError, match=message):
        open_small(model=model_copy)


def test_weights_that_give_nan_are_not_taken_for_black(open_small, model_copy):
    change_weights(model_copy, WEIGHTS, lambda weights: weights["proj_out.bias"].fill_(torch.nan))
    with pytest.raises(InputError, match="not finite"):
        picture(open_small(model=model_copy))


def test_a_full_size_model_with_no_gpu_is_refused_before_its_weights_are_read(open_small, model_copy, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    edit_json(model_copy / "transformer/config.json", num_attention_heads=12, attention_head_dim=128, num_layers=30)
    with pytest.raises(InputError, match=r"needs an NVIDIA GPU.*tcp://.*device=cpu"):
        open_small(model=model_copy, device=None)


def test_the_gpu_is_checked_and_sets_the_defaults(monkeypatch):
    gpu = SimpleNamespace(capability=(9, 0), free=16e9, built_for=["sm_75", "sm_80", "sm_90a", "compute_120"])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: gpu.capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: gpu.built_for)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (gpu.free, 16e9))

    def settled(**given):
        options = with_hardware(Options(**given), 2_150_000_000)
        return options.device, options.dtype, options.vae_dtype, options.compile

    assert settled() == ("cuda:0", "bfloat16", "bfloat16", True)
    for gpu.capability in ((8, 9), (12, 1), (13, 0)):
        assert settled()[0] == "cuda:0"
    for gpu.capability in ((7, 0), (10, 0)):
        with pytest.raises(InputError, match="was built only for sm_75"):
            settled()
    gpu.capability = (7, 5)
    assert settled(compile=False, vae_dtype="float32") == ("cuda:0", "float16", "float32", False)
    with pytest.raises(InputError, match="fp8 needs"):
        settled(fp8=True)
    with pytest.raises(InputError, match="no device cuda:1"):
        settled(device="cuda:1")
    gpu.free = 3e9
    with pytest.raises(InputError, match=r"take 4\.3 GB, and cuda:0 has 3\.0 GB free"):
        settled()
    monkeypatch.setattr(torch.cuda, "mem_get_info", Mock(side_effect=RuntimeError("CUDA error: out of memory")))
    with pytest.raises(InputError, match=r"has 0\.0 GB free"):
        settled()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=r"can use 0 GPUs.*driver"):
        settled(device="cuda")


def test_a_text_encoder_that_does_not_fit_the_gpu_runs_on_the_cpu(small_model, monkeypatch):
    monkeypatch.setattr(prompts, "free_memory", lambda device: 10**6)
    exact, rounded = (
        prompts._encode(Checkpoint.open(str(small_model)), ["night"], torch.device(device), dtype)[0]
        for device, dtype in (("cpu", torch.float32), ("cuda", torch.bfloat16))
    )
    torch.testing.assert_close(rounded.float(), exact, atol=0.1, rtol=0)


def test_compiled_code_keeps_all_its_variants_on_another_thread():
    graphs = []
    double = compiled(
        lambda values: 2 * values, dynamic=False, backend=lambda graph, *_, **__: graphs.append(1) or graph
    )
    thread = threading.Thread(target=lambda: [double(torch.ones(size)) for size in range(2, 12)], daemon=True)
    thread.start()
    thread.join(120)
    assert len(graphs) == 10


@pytest.mark.parametrize("causal", [False, True])
def test_running_out_of_memory_says_how_to_need_less(open_small, causal):
    generator = open_small(causal=causal)
    generator.model.denoiser.register_forward_pre_hook(lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(InputError, match=r"out of memory.*tiny_vae=true"):
        picture(generator)
    stream = generator.stream()
    with pytest.raises(InputError, match="out of memory"):
        stream.step(FRAMES[0])
    with pytest.raises(InputError, match="Start a new one" if causal else "out of memory"):
        stream.step(FRAMES[0])


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (["guidence=3"], "unknown option 'guidence'. Did you mean 'guidance'"),
        (["guidance"], "KEY=VALUE"),
        (["guidance=nan"], "guidance='nan'"),
        (["steps=3"], "takes one value"),
        (["tiny_vae=true", "tiny_vae=false"], "takes one value"),
        (["size=large"], "WIDTHxHEIGHT"),
        (["window=48"], "multiple of 4"),
        (["device=gpu"], "device='gpu'"),
        (["distilled=self_forcing"], "Did you mean 'self-forcing'"),
        (["lora=missing.safetensors"], "no such file"),
        (["causal=true", "step_cache=2"], "not causal"),
        (["prompt=" + "night " * 600], "601 tokens"),
    ],
)
def test_bad_options_are_named(small_model, typed, message):
    with pytest.raises(InputError, match=message):
        opened_as_typed(small_model, 2, typed)


def opened_as_typed(model, steps, typed):
    chosen = choose_generator("vace", str(model), steps, typed)
    return open_generator(chosen["generator"], **chosen["generator_options"])


def test_options_are_read_as_typed(small_model):
    typed = ["guided-share=0.5", "size=64X32", "prompt=A scene=night", "causal=yes", "tiny_vae=False", "device=cpu"]
    options = opened_as_typed(small_model, None, [*typed, "timesteps=1e3, 757"]).model.options
    assert options.timesteps == (1000, 757)
    assert (options.guided_share, options.size, options.prompt) == (0.5, (64, 32), "A scene=night")
    assert (options.causal, options.tiny_vae, options.steps) == (True, False, 50)
