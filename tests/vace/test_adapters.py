"""Published key layouts load, and a key that does not match is an error."""

import re

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from reindrive_generator.vace.adapters import PUBLISHED, merge_lora
from reindrive_generator.vace.tiny_codec import TinyAutoencoder
from reindrive_scene.support.errors import InputError
from support.small_vace import random_conditions, small_transformer

WAN_NAMES = [
    (r"^condition_embedder\.(time|text)_embedder\.linear_1", r"\1_embedding.0"),
    (r"^condition_embedder\.(time|text)_embedder\.linear_2", r"\1_embedding.2"),
    (r"^condition_embedder\.time_proj", "time_projection.1"),
    (r"^proj_out", "head.head"),
    (r"^scale_shift_table", "head.modulation"),
    (r"scale_shift_table", "modulation"),
    (r"attn1", "self_attn"),
    (r"attn2", "cross_attn"),
    (r"to_out\.0", "o"),
    (r"to_([qkv])", r"\1"),
    (r"ffn\.net\.(\d)(\.proj)?", r"ffn.\1"),
    (r"norm2", "norm3"),
]


def wan_name(key):
    for pattern, replacement in WAN_NAMES:
        key = re.sub(pattern, replacement, key)
    return key


def main_branch(transformer):
    return {key: weight for key, weight in transformer.state_dict().items() if not key.startswith("vace_")}


def save_self_forcing(path, weights):
    torch.save({"generator_ema": {f"model.{wan_name(key)}": weight for key, weight in weights.items()}}, path)
    return path


def extracted_lora(transformer):
    """Factors for each matrix and plain differences for the rest, as Kijai's are, and the change that they make."""
    tensors, changes = {}, {}
    for key, weight in main_branch(transformer).items():
        if key == "patch_embedding.weight":
            continue
        module, _, kind = f"diffusion_model.{wan_name(key)}".rpartition(".")
        if weight.ndim == 2:
            down, up = torch.randn(2, weight.shape[1]).half() / 8, torch.randn(len(weight), 2).half() / 8
            tensors |= {f"{module}.lora_down.weight": down, f"{module}.lora_up.weight": up}
            changes[key] = up.float() @ down.float()
        else:
            changes[key] = (torch.randn_like(weight) / 8).half()
            suffix = {"weight": "diff", "bias": "diff_b", "modulation": "modulation.diff"}[kind]
            tensors[f"{module}.{suffix}"] = changes[key]
    return tensors, changes


def test_self_forcing_replaces_the_main_branch_and_streams(open_small, small_model, tmp_path):
    weights = main_branch(small_transformer())
    generator = open_small(distilled=save_self_forcing(tmp_path / "self_forcing_dmd.pt", weights), steps=None)
    options, loaded = generator.model.options, generator.model.denoiser.transformer.state_dict()
    assert (options.causal, options.steps, options.guidance) == (True, 4, 1)
    stock = load_file(small_model / "transformer" / "diffusion_pytorch_model.safetensors")
    for key, weight in (stock | weights).items():
        if fused := re.fullmatch(r"(.*attn1\.to_)([qkv])(\..*)", key):
            assert torch.equal(loaded[f"{fused[1]}qkv{fused[3]}"].chunk(3)["qkv".index(fused[2])], weight)
        else:
            assert torch.equal(loaded[key], weight)
    assert len(list(generator.clip(random_conditions(10)))) == 10


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("blocks.1.norm2.bias"), "lacks blocks.1.norm2.bias"),
        (lambda weights: weights.update({"blocks.9.norm2.bias": torch.ones(32)}), "unknown blocks.9.norm2.bias"),
        (lambda weights: weights.update({"proj_out.bias": torch.ones(1)}), "another shape for proj_out.bias"),
    ],
)
def test_distilled_weights_that_do_not_match_are_refused(open_small, tmp_path, change, message):
    weights = main_branch(small_transformer())
    change(weights)
    with pytest.raises(InputError, match=rf"wan\.pt.*{message}"):
        open_small(distilled=save_self_forcing(tmp_path / "wan.pt", weights))


def test_an_extracted_lora_changes_every_weight_it_names(tmp_path):
    transformer = small_transformer()
    tensors, changes = extracted_lora(transformer)
    tensors["diffusion_model.blocks.0.ffn.2.alpha"] = torch.tensor(6.0)
    changes["blocks.0.ffn.net.2.weight"] *= 3
    tensors["diffusion_model.blocks.1.diff_m"] = tensors.pop("diffusion_model.blocks.1.modulation.diff")
    expected = {key: weight + 0.5 * changes.get(key, 0) for key, weight in transformer.state_dict().items()}
    save_file(tensors, tmp_path / "lora.safetensors")
    merge_lora(transformer, tmp_path / "lora.safetensors", 0.5)
    torch.testing.assert_close(transformer.state_dict(), expected)


def test_a_copy_of_a_published_lora_brings_its_recipe_and_strengths_add_up(open_small, tmp_path):
    path = tmp_path / PUBLISHED["causvid-lora"].source.rpartition("/")[2]
    save_file(extracted_lora(small_transformer())[0], path)
    generator, frames = open_small(distilled=path, steps=None), random_conditions(5)
    assert (generator.model.options.causal, generator.model.options.steps) == (False, 3)
    halves = open_small(lora=[f"{path}:0.25", f"{path}:.75"], **PUBLISHED["causvid-lora"].recipe)
    assert np.abs(np.array(list(generator.clip(frames)), int) - list(halves.clip(frames))).max() <= 1


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"blocks.7.self_attn.q.lora_A.weight": (2, 32), "blocks.7.self_attn.q.lora_B.weight": (32, 2)}, "unknown"),
        ({"blocks.0.self_attn.q.lora_A.weight": (2, 32)}, "unknown blocks.0.attn1.to_q.lora_A"),
        ({"blocks.0.self_attn.q.lora_A.weight": (2, 64), "blocks.0.self_attn.q.lora_B.weight": (64, 2)}, "shape"),
        ({"blocks.0.self_attn.q.lora_A.weight": (2, 32), "blocks.0.self_attn.q.lora_B.weight": (32, 3)}, "rank"),
        ({"blocks.0.self_attn.q.diff_b": (1,)}, "shape"),
        ({"blocks.0.self_attn.q.dora_scale": (32,)}, "unknown"),
    ],
)
def test_a_lora_that_does_not_match_is_refused(tmp_path, tensors, message):
    save_file(
        {f"diffusion_model.{key}": torch.ones(shape) for key, shape in tensors.items()}, tmp_path / "x.safetensors"
    )
    with pytest.raises(InputError, match=rf"x\.safetensors: does not match.*{message}"):
        merge_lora(small_transformer(), tmp_path / "x.safetensors")


def test_the_tiny_vae_loads_from_the_published_layout(open_small, tmp_path):
    weights = TinyAutoencoder().state_dict()
    published = {
        "encoder.2.conv.weight": (64, 128, 1, 1),
        "encoder.12.conv.weight": (64, 64, 1, 1),
        "encoder.17.weight": (16, 64, 3, 3),
        "decoder.3.conv.0.weight": (256, 512, 3, 3),
        "decoder.13.conv.weight": (256, 128, 1, 1),
        "decoder.22.bias": (3,),
    }
    assert {key: weights[key].shape for key in published} == published
    torch.save(weights, tmp_path / "taew2_1.pth")
    generator = open_small(tiny_vae=tmp_path / "taew2_1.pth", causal=True)
    torch.testing.assert_close(generator.model.codec.network.state_dict(), weights)
    assert np.shape(list(generator.clip(random_conditions(10, 16, 16)))) == (10, 16, 16, 3)

    del weights["decoder.22.bias"]
    save_file(weights, tmp_path / "broken.safetensors")
    with pytest.raises(InputError, match=r"lacks decoder\.22\.bias"):
        open_small(tiny_vae=tmp_path / "broken.safetensors")
