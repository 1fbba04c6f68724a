"""A full-size SFT step and RL step with random weights, beside the same steps on stock diffusers modules.

    python benchmarks/training_gpu.py            one GPU with 80 GB
    python benchmarks/training_gpu.py --tiny     anywhere: checks that both sides run and agree; its times mean little
    python benchmarks/training_gpu.py --meta     anywhere: each stage's passes at full size, with shapes but no numbers

Both sides use the same loop, bfloat16 arithmetic and gradient checkpointing, and score each crop once. Stock is
diffusers' own forward pass and its VAE in float32, as its pipeline runs them. No detector is timed.
"""

import argparse
import gc
import json
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from diffusers import AutoencoderKLWan, WanVACETransformer3DModel
from transformers import DINOv3ViTConfig, DINOv3ViTImageProcessor, DINOv3ViTModel

from reindrive_generator.vace import Card, Denoiser
from reindrive_generator.vace.codec import Codec
from reindrive_training.core.loop import Trainer
from reindrive_training.core.run import TrainingRun, local_run
from reindrive_training.core.small import small_scheduler
from reindrive_training.data.clips import Clip, VehicleBox
from reindrive_training.features import Backbone
from reindrive_training.preference.model import Heads, PreferenceCard
from reindrive_training.rl.training import RewardJudge, Rl, RlCondition, RlSettings
from reindrive_training.sft.training import Sft, SftSettings
from reindrive_training.trainable.vace import TrainableVace
from reindrive_training.vehicles import INSTANCES, VehicleFinder

FULL = {
    "transformer": {"num_attention_heads": 12, "ffn_dim": 8960, "num_layers": 30, "vace_layers": [*range(0, 30, 2)]},
    "vae": {},
    "backbone": {
        "hidden_size": 1280,
        "intermediate_size": 5120,
        "num_hidden_layers": 32,
        "num_attention_heads": 20,
        "num_register_tokens": 4,
        "use_gated_mlp": True,
    },
    "video": (49, 480, 832, 3),
}
TINY = {
    "transformer": {"num_attention_heads": 1, "ffn_dim": 64, "num_layers": 2, "vace_layers": [0], "text_dim": 16},
    "vae": {"base_dim": 4, "num_res_blocks": 1},
    "backbone": {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2},
    "video": (5, 32, 48, 3),
}


class StockDenoiser(Denoiser):
    def read(self, prompt):
        return prompt

    def forward(self, latents, timesteps, control, text, **_):
        batch = len(latents)
        inputs = (latents, timesteps.flatten().expand(batch), text.expand(batch, -1, -1))
        return self.transformer(*inputs, control_hidden_states=control.expand(batch, -1, -1, -1, -1))[0].float()


class StockCodec(Codec):
    def __init__(self, vae):
        self.vae = vae
        self.mean, self.deviation = (
            torch.tensor(values, device=vae.device).view(1, -1, 1, 1, 1)
            for values in (vae.config.latents_mean, vae.config.latents_std)
        )

    def encode(self, video, state=None):
        with torch.autocast(video.device.type, enabled=False):
            return (self.vae.encode(video).latent_dist.mode() - self.mean) / self.deviation

    def decode(self, latents, state=None):
        with torch.autocast(latents.device.type, enabled=False):
            return self.vae.decode(latents * self.deviation + self.mean).sample

    encode_clip, decode_one = encode, decode


def make_policy(run, sizes, conditioning, stock):
    with run.device:
        transformer = WanVACETransformer3DModel(**sizes["transformer"])
        vae = AutoencoderKLWan(**sizes["vae"]).eval().requires_grad_(False)
    untouched = AutoencoderKLWan.from_config(vae.config).to(run.device).eval().requires_grad_(False)
    untouched.load_state_dict(vae.state_dict())
    prompt = torch.randn(1, 512, transformer.config.text_dim)
    scheduler = json.loads(small_scheduler().to_json_string())
    policy = TrainableVace(
        run, transformer, vae, scheduler, prompt, Card(conditioning=conditioning, flow_shift=5, base="random")
    )
    if stock:
        transformer.enable_gradient_checkpointing()
        policy.denoiser, policy.codec = StockDenoiser(transformer), StockCodec(untouched)
    return policy


def sft_task(run, policy, clip, folder, sizes):
    policy.unfreeze("full", rank=0, alpha=0)
    videos = {"picture": clip.picture, "recorded": clip.recorded, "reference": clip.reference[None]}
    videos |= {} if clip.masks is None else {"masks": clip.masks}
    batch = {name: torch.from_numpy(video)[None] for name, video in videos.items()} | {"seed": torch.tensor([0])}
    task = Sft(run, run.settings, policy, footage=None)
    task.batches = lambda step: [batch] * run.settings.batch_size
    return task


def rl_task(run, policy, clip, folder, sizes):
    policy.unfreeze("lora", rank=run.settings.lora_rank, alpha=run.settings.lora_alpha)
    if not (folder / "config.json").exists():
        with torch.random.fork_rng():
            DINOv3ViTModel(DINOv3ViTConfig(**sizes["backbone"])).save_pretrained(folder)
        DINOv3ViTImageProcessor().save_pretrained(folder)
    heads = Heads(PreferenceCard(backbone="random", side=224, width=sizes["backbone"]["hidden_size"], hidden=1024))
    judge = RewardJudge(
        VehicleFinder(INSTANCES, ""), Backbone(str(folder), device=run.device), heads.to(run.device).eval()
    )
    return Rl(run, run.settings, policy, judge, [RlCondition("random", clip, policy.clip_control(clip))])


def measure(make_task, settings, clip, folder, sizes, stock):
    """Samples an hour after one step of warming up, and that first step's loss."""
    run = local_run(folder, settings)
    policy = make_policy(run, sizes, "pseudo" if clip.masks is None else "rendered", stock)
    trainer = Trainer(run, make_task(run, policy, clip, folder, sizes))
    loss = trainer.update()["loss"]
    synchronize = torch.cuda.synchronize if run.device.type == "cuda" else lambda: None
    synchronize()
    start = time.perf_counter()
    if "loss" not in trainer.update():
        raise SystemExit("the timed step ranked no group, so it trained on nothing")
    synchronize()
    return settings.batch_size * 3600 / (time.perf_counter() - start), loss


def on_meta(clip):
    """PyTorch's meta device checks every shape and type. What needs real pixels, such as the reward, is left out."""
    meta, (frames, height, width, _) = torch.device("meta"), clip.picture.shape

    def empty(*shape, **_):
        return torch.empty(*shape, device=meta)

    for stage, settings in (("SFT", SftSettings(compile=False)), ("RL", RlSettings(compile=False))):
        run = TrainingRun(Path(), settings, SimpleNamespace(device=meta))
        policy = make_policy(run, FULL, "pseudo" if clip.masks is None else "rendered", stock=False)
        # It has no randomness of its own, and cannot tell whether a video is blank.
        policy.noise, policy.codec.encode_clip = lambda seed: torch.Generator(), policy.codec.encode
        with mock.patch.multiple(torch, rand=empty, randn=empty):
            if stage == "SFT":
                task = sft_task(run, policy, clip, None, FULL)
                losses = task.losses(task.batches(0)[0])
            else:
                control = policy.clip_control(clip.conditioned_every(2))
                latents = policy.sample(control, [0], steps=1)
                assert policy.video(latents, control).shape == (1, 3, frames, height, width)
                print(f"preference: a version of {frames} frames, from a control of {tuple(control.shape)}")
                policy.unfreeze("lora", rank=settings.lora_rank, alpha=settings.lora_alpha)
                task = Rl(run, settings, policy, None, [])
                batch = {"clean": latents, "control": control, "reward": empty(1), "sigma": empty(1)}
                losses = task.losses(batch | {"seed": torch.tensor([0])})
        losses.sum().backward()
        taught = sum(weight.numel() for weight in task.network.parameters() if weight.grad is not None)
        print(f"{stage}: gradients for {taught:,} weights", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--meta", action="store_true")
    parser.add_argument("--conditioning", choices=["rendered", "pseudo"], default="rendered")
    parser.add_argument("--group", type=int, default=2, help="RL candidates to time; each costs the same (default: 2)")
    arguments = parser.parse_args()
    if not (arguments.tiny or arguments.meta or torch.cuda.is_available()):
        parser.error("PyTorch finds no GPU. Try --tiny")
    sizes, random = TINY if arguments.tiny else FULL, np.random.default_rng(0)
    picture, recorded = random.integers(0, 256, (2, *sizes["video"]), dtype=np.uint8)
    boxes = [VehicleBox(frame, left, 0, left + 28, 28) for frame in range(len(picture)) for left in range(0, 20, 4)]
    masks = (picture > 200).view(np.uint8) if arguments.conditioning == "rendered" else None
    clip = Clip(picture, recorded[0], recorded, boxes, masks=masks)
    if arguments.meta:
        return on_meta(clip)
    # A random judge is never sure, so any preference counts.
    rl = RlSettings(group=arguments.group, batch_size=arguments.group, threshold=0.5)
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU")
    with tempfile.TemporaryDirectory() as folder:
        for name, make_task, settings in (("SFT", sft_task, SftSettings(batch_size=4)), ("RL", rl_task, rl)):
            figures = []
            for stock in (False, True):
                figures.append(measure(make_task, settings, clip, Path(folder), sizes, stock))
                gc.collect()
                torch.cuda.empty_cache()
            (ours, our_loss), (theirs, their_loss) = figures
            print(
                f"{name}: {ours:.1f} samples an hour, stock {theirs:.1f}: {ours / theirs:.2f}x. "
                f"First loss {our_loss:.5f}, stock {their_loss:.5f}"
            )


if __name__ == "__main__":
    main()
