"""The clip path and the forward pass, beside stock diffusers."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from diffusers import WanVACEPipeline
from diffusers.models.transformers.transformer_wan import WanAttnProcessor
from diffusers.pipelines.wan import pipeline_wan_vace
from peft import LoraConfig
from peft.utils import get_peft_model_state_dict
from PIL import Image

from reindrive_generator.vace import BlockCausal, Denoiser
from reindrive_generator.vace.conditioning import ShotMaker
from reindrive_generator.vace.windows import generate_window
from support.small_vace import random_conditions, small_transformer

TOLERANCE = 1e-4
FRAMES = random_conditions(9)


@pytest.fixture(scope="module")
def lora(small_model, tmp_path_factory):
    """Saved by diffusers, on both branches, with an alpha that is not its rank."""
    torch.manual_seed(1)
    transformer = small_transformer()
    targets = ["to_q", "to_k", "to_v", "to_out.0", "net.2"]
    config = LoraConfig(r=2, lora_alpha=3, target_modules=targets, init_lora_weights=False)
    transformer.add_adapter(config)
    folder = tmp_path_factory.mktemp("lora")
    WanVACEPipeline.save_lora_weights(
        folder, get_peft_model_state_dict(transformer), transformer_lora_adapter_metadata=config.to_dict()
    )
    return folder


@pytest.fixture
def stock_clip(small_model, monkeypatch):
    # The pipeline mends mis-encoded prompts with ftfy, which ours do not need.
    monkeypatch.setattr(pipeline_wan_vace, "ftfy", SimpleNamespace(fix_text=str), raising=False)

    def run(conditioning, guidance, lora=None, frames=FRAMES):
        pipeline = WanVACEPipeline.from_pretrained(small_model)
        pipeline.set_progress_bar_config(disable=True)
        if lora:
            pipeline.load_lora_weights(lora, weight_name="pytorch_lora_weights.safetensors")
        if conditioning == "pseudo":
            video, mask = [Image.fromarray(frame.pseudo) for frame in frames], None
        else:
            grey_holes = [np.where(frame.unknown[..., None], 0.5, frame.reprojected / 255) for frame in frames]
            masks = [np.dstack([frame.unknown | frame.edited] * 3) for frame in frames]
            video, mask = (torch.tensor(np.array([part])).movedim(-1, 2).float() for part in (grey_holes, masks))
        return pipeline(
            prompt="A realistic autonomous driving scene.",
            video=video,
            mask=mask,
            reference_images=[Image.fromarray(frames[0].reference)],
            height=32,
            width=48,
            num_frames=len(frames),
            num_inference_steps=3,
            guidance_scale=guidance,
            generator=torch.Generator().manual_seed(7),
        ).frames[0]

    return run


def our_clip(generator):
    model = generator.model
    video = generate_window(model, list(map(ShotMaker(model.options), FRAMES)), model.noise(7))
    return (video[0].permute(1, 2, 3, 0).numpy() + 1) / 2


@pytest.mark.parametrize("with_lora", [False, True])
@pytest.mark.parametrize("guidance", [1.0, 5.0])
@pytest.mark.parametrize("conditioning", ["pseudo", "inpaint"])
def test_a_clip_matches_the_stock_pipeline(open_small, stock_clip, lora, conditioning, guidance, with_lora):
    generator = open_small(conditioning=conditioning, guidance=guidance, steps=3, lora=lora if with_lora else None)
    expected = stock_clip(conditioning, guidance, lora if with_lora else None)
    assert np.abs(our_clip(generator) - expected).max() < TOLERANCE
    assert np.abs(np.stack(list(generator.clip(FRAMES, seed=7))) - expected * 255).max() < 0.5 + 255 * TOLERANCE


def test_the_comparison_notices_what_is_left_out(open_small, stock_clip, lora):
    expected = stock_clip("pseudo", 5.0)

    def error(generator):
        return np.abs(our_clip(generator) - expected).max()

    cut = open_small(conditioning="pseudo", steps=3)
    for block in cut.model.denoiser.transformer.vace_blocks:
        block.proj_out.weight.zero_()
        block.proj_out.bias.zero_()
    assert error(cut) > 100 * TOLERANCE
    for change in ({"guidance": 1}, {"lora": lora}, {"conditioning": "inpaint"}):
        assert error(open_small(**{"conditioning": "pseudo", "steps": 3} | change)) > 10 * TOLERANCE


def inputs(batch=2, frames=5):
    torch.manual_seed(2)
    shape = (frames, 4, 6)
    latents, control, prompt = torch.randn(batch, 16, *shape), torch.randn(batch, 96, *shape), torch.randn(batch, 7, 16)
    return latents, 1000 * torch.rand(batch), control, prompt


@pytest.mark.parametrize("checkpointing", [False, True])
def test_gradients_through_a_peft_adapter_match_stock(checkpointing):
    latents, timesteps, control, prompt = inputs()
    transformer = small_transformer()
    transformer.add_adapter(LoraConfig(r=2, target_modules=["to_q", "to_k", "to_v"], init_lora_weights=False))
    transformer.requires_grad_(True)
    weights = list(transformer.parameters())
    with torch.enable_grad():
        stock = transformer(latents, timesteps, prompt, control_hidden_states=control).sample
        expected = torch.autograd.grad(stock.square().mean(), weights)
        if checkpointing:
            transformer.enable_gradient_checkpointing()
        denoiser = Denoiser(transformer)
        ours = denoiser(latents, timesteps, control, denoiser.read(prompt))
        torch.testing.assert_close(torch.autograd.grad(ours.square().mean(), weights), expected)


def test_the_block_causal_pass_matches_stock_under_an_explicit_mask():
    latents, timesteps, control, prompt = inputs()
    transformer = small_transformer()
    denoiser = Denoiser(transformer)
    ours = denoiser(latents, timesteps, control, denoiser.read(prompt), attention=BlockCausal(chunk=2, history=2))

    block = torch.tensor([0, 1, 1, 2, 2]).repeat_interleave(6)

    class Masked(WanAttnProcessor):
        def __call__(self, attention, hidden, text, mask, rotary):
            return super().__call__(attention, hidden, text, block[:, None] >= block, rotary)

    unmasked = transformer(latents, timesteps, prompt, control_hidden_states=control).sample
    for layer in (*transformer.blocks, *transformer.vace_blocks):
        layer.attn1.set_processor(Masked())
    masked = transformer(latents, timesteps, prompt, control_hidden_states=control).sample
    torch.testing.assert_close(ours, masked)
    assert (ours - unmasked).abs().max() > 100 * TOLERANCE
