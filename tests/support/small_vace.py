"""A small random VACE in the hub's layout, and conditions to run it on."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanVACEPipeline, WanVACETransformer3DModel
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast, UMT5Config, UMT5EncoderModel

from reindrive_scene.camera import Camera
from reindrive_scene.conditions import Conditions

WORDS = ["<pad>", "</s>", "<unk>", "A", "realistic", "autonomous", "driving", "scene", ".", "blurred", "night"]


def small_transformer(**changes):
    config = {
        "num_attention_heads": 2,
        "attention_head_dim": 16,
        "text_dim": 16,
        "freq_dim": 16,
        "ffn_dim": 48,
        "num_layers": 3,
        "vace_layers": [0, 2],
    }
    return _roughened(WanVACETransformer3DModel(**config | changes))


def _roughened(network):
    """As initialised, norms are all alike and signals fade with depth, which would hide mistakes."""
    for name, weight in network.named_parameters():
        if "norm" in name:
            weight.data += 0.2 * torch.randn_like(weight)
        elif name.endswith("weight"):
            weight.data *= 3**0.5
    return network.eval().requires_grad_(False)


def small_pipeline(seed=0):
    torch.manual_seed(seed)
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    text = UMT5Config(vocab_size=len(WORDS), d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    return WanVACEPipeline(
        tokenizer=PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="</s>"),
        text_encoder=UMT5EncoderModel(text).eval(),
        vae=_roughened(AutoencoderKLWan(base_dim=4, dim_mult=[1, 2, 2, 2], num_res_blocks=1)),
        scheduler=UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0),
        transformer=small_transformer(),
    )


def save_small_vace(folder, seed=0):
    small_pipeline(seed).save_pretrained(folder)
    # As published. Some releases of transformers take it to mean that the encoder's word embeddings are missing.
    config = Path(folder, "text_encoder", "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"tie_word_embeddings": False}))
    return Path(folder)


def random_conditions(count, width=48, height=32, seed=0):
    """Every channel that VACE reads, different in each frame."""
    rng = np.random.default_rng(seed)
    camera = Camera.pinhole("front", width, height, fov=1.2)

    def image():
        return rng.integers(0, 256, (height, width, 3), dtype=np.uint8)

    frames = []
    for index in range(count):
        unknown, edited = rng.random((2, height, width)) < 0.2
        frames.append(
            Conditions(
                camera=camera,
                time=index / 10,
                pseudo=image(),
                reprojected=image() * ~unknown[..., None],
                unknown=unknown,
                edited=edited,
                reference=image(),
            )
        )
    return frames


if __name__ == "__main__":
    save_small_vace(sys.argv[1])
