"""VACE beside stock diffusers, with random weights, so nothing is downloaded. It says nothing of quality.

    python benchmarks/vace.py            the full-size model at 832x480, on a GPU
    python benchmarks/vace.py --small    the same code on a toy model, for any machine

Warm-up is the time to prepare the model and run it once, compilation included. The error is the root mean square
difference from float32 with every fast path off, as a share of the pictures' spread. For clips it is taken on five
frames, since float32 would take a quarter of an hour on the whole.
"""

import argparse
import copy
import gc
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanVACEPipeline, WanVACETransformer3DModel
from PIL import Image

from reindrive_generator.vace import Vace
from reindrive_generator.vace.adapters import PUBLISHED
from reindrive_generator.vace.conditioning import CHANNELS
from reindrive_generator.vace.loading import assemble, with_hardware
from reindrive_generator.vace.options import PAPER_SIZE, Options
from reindrive_generator.vace.speed import cast
from reindrive_generator.vace.tiny_codec import TinyAutoencoder
from reindrive_scene.camera import Camera
from reindrive_scene.conditions import Conditions
from reindrive_scene.support.errors import InputError

FULL = {"num_attention_heads": 12, "ffn_dim": 8960, "num_layers": 30, "vace_layers": list(range(0, 30, 2))}
SMALL = {"num_attention_heads": 2, "attention_head_dim": 16, "ffn_dim": 64, "num_layers": 2, "vace_layers": [0]}
SMALL_VAE = {"base_dim": 4, "dim_mult": [1, 2, 2, 2], "num_res_blocks": 1}
EXACT = {"dtype": "float32", "compile": False, "cuda_graphs": False, "fp8": False, "guided_share": 1, "step_cache": 1}
SETTLING_TICKS, SETTLING_FRAMES = 13, 33
"""By then a lockstep stream's cache, or a chunked one's, is full and its graph is recorded."""


@dataclass(frozen=True)
class Case:
    name: str
    mode: str
    options: dict[str, Any] = field(default_factory=dict)
    goal: str = ""


FOUR_STEPS = {"steps": 4, "guidance": 1}
STREAM = PUBLISHED["self-forcing"].recipe | {"tiny_vae": True}
CASES = [
    Case("stock-50", "stock"),
    Case("clip-50", "clip", goal="1.4x"),
    Case("clip-50-fp8", "clip", {"fp8": True}),
    Case("clip-50-half-guided", "clip", {"guided_share": 0.5}),
    Case("clip-50-step-cache", "clip", {"step_cache": 2}),
    Case("clip-50-all-three", "clip", {"fp8": True, "guided_share": 0.5, "step_cache": 2}, "2x"),
    Case("stock-4", "stock", FOUR_STEPS),
    Case("clip-4", "clip", FOUR_STEPS, "2.5x"),
    Case("chunked-4", "chunked", STREAM, "25 fps"),
    Case("lockstep-2", "lockstep", STREAM | {"steps": 2}, "100 ms"),
    Case("lockstep-4", "lockstep", STREAM, "130 ms"),
    Case("lockstep-2-full-vae", "lockstep", STREAM | {"steps": 2, "tiny_vae": False}),
    Case("lockstep-4-not-causal", "lockstep", STREAM | {"causal": False}),
]

Run = Callable[[int], Iterator[np.ndarray]]
"""Generates that many frames."""


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.size = (48, 32) if arguments.small else PAPER_SIZE
        self.common = {"conditioning": arguments.conditioning, "size": self.size, "device": arguments.device}
        self.common |= {"dtype": "bfloat16", "compile": arguments.compile}
        config = SMALL if arguments.small else FULL
        with torch.device("meta"):
            self.parameters = WanVACETransformer3DModel(**config).num_parameters()
        self.device = torch.device(self.options({}).device)
        if self.device.type == "cpu":
            self.common["vae_dtype"] = "float32"  # most CPUs convolve bfloat16 some ten times as slowly

        torch.manual_seed(0)
        self.transformer = WanVACETransformer3DModel(**config).eval()
        self.vae = AutoencoderKLWan(**SMALL_VAE if arguments.small else {}).eval()
        self.tiny_vae = TinyAutoencoder()
        for name, weight in (*self.vae.named_parameters(), *self.tiny_vae.named_parameters()):
            # As initialised, the decoders would all but ignore their input, and hide the transformer's error.
            weight.data *= 3**0.5 if name.endswith("weight") else 1
        self.scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3)
        self.prompts = list(torch.randn(2, 1, 512, self.transformer.config.text_dim))
        self.drawn = [self._drawn_conditions(index) for index in range(49)]
        self.live = self._rendered_conditions(arguments.scene) if arguments.scene else lambda: cycle(self.drawn)
        self._exact: dict[str, np.ndarray] = {}

    def options(self, given: dict[str, Any]) -> Options:
        return with_hardware(Options(**self.common | given), self.parameters)

    def _drawn_conditions(self, index: int) -> Conditions:
        image = cv2.resize(np.random.default_rng(index).integers(0, 256, (15, 26, 3), dtype=np.uint8), self.size)
        unknown, edited = image[..., 0] > 200, image[..., 1] > 200
        images = {"pseudo": image, "reference": image, "reprojected": image, "unknown": unknown, "edited": edited}
        return Conditions(camera=Camera.pinhole("front", *self.size, fov=1.0), time=index / 10, **images)

    def _rendered_conditions(self, folder: Path) -> Callable[[], Iterator[Conditions]]:
        from reindrive_scene.render.renderer import Renderer
        from reindrive_scene.scene import Scene

        scene = Scene.open(folder)
        renderer, camera = Renderer(scene), scene.cameras[0].resized(*self.size)
        channels = CHANNELS[self.common["conditioning"]]
        return lambda: (renderer.conditions(camera, scene.state_at(time), channels) for time in cycle(scene.times))

    def ours(self, mode: str, given: dict[str, Any]) -> Run:
        options = self.options(given)
        networks = copy.deepcopy((self.transformer, self.tiny_vae if options.tiny_vae else self.vae))
        scheduler = {**self.scheduler.config, "_class_name": type(self.scheduler).__name__}
        generator = Vace(assemble(options, *networks, scheduler, self.prompts), "benchmark")
        if mode == "lockstep":
            return lambda frames: map(generator.stream().step, islice(self.live(), frames))
        return lambda frames: generator.clip(islice(self.live(), frames) if mode == "chunked" else self.drawn[:frames])

    def stock(self, given: dict[str, Any]) -> Run:
        """As its documentation has it: the transformer in bfloat16, and the VAE in float32."""
        options, (transformer, vae) = self.options(given), copy.deepcopy((self.transformer, self.vae))
        cast(transformer, torch.bfloat16)
        pipeline = WanVACEPipeline(None, None, vae, copy.deepcopy(self.scheduler), transformer).to(self.device)
        pipeline.set_progress_bar_config(disable=True)
        video = [Image.fromarray(frame.pseudo) for frame in self.drawn]
        masks = None
        if options.conditioning != "pseudo":
            video = [Image.fromarray(np.where(f.unknown[..., None], np.uint8(128), f.reprojected)) for f in self.drawn]
            masks = [Image.fromarray((frame.unknown | frame.edited) * np.uint8(255)) for frame in self.drawn]

        def run(frames: int) -> Iterator[np.ndarray]:
            result = pipeline(
                prompt_embeds=self.prompts[0].to(self.device),
                negative_prompt_embeds=self.prompts[1].to(self.device),
                video=video[:frames],
                mask=masks and masks[:frames],
                reference_images=[Image.fromarray(self.drawn[0].reference)],
                width=self.size[0],
                height=self.size[1],
                num_frames=frames,
                num_inference_steps=options.steps,
                guidance_scale=options.guidance,
                generator=torch.Generator(self.device).manual_seed(0),
            )
            return iter(result.frames[0])

        return run

    def exact(self, case: Case, frames: int) -> np.ndarray:
        mode, given = case.mode.replace("stock", "clip"), case.options | EXACT
        key = repr((mode, sorted(given.items())))
        if key not in self._exact:
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                self._exact[key] = np.stack(list(self.ours(mode, given)(frames)))
        return self._exact[key]

    def measure(self, case: Case) -> tuple[list[float], float, float | None, float]:
        """When each frame came, the warm-up's seconds, the peak bytes on the GPU, and the error."""
        whole_clip, on_gpu = case.mode in ("stock", "clip"), self.device.type == "cuda"
        exact = self.exact(case, 5 if whole_clip else 45 if case.mode == "chunked" else 17).astype(np.float32)
        torch.compiler.reset()
        gc.collect()
        if on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self.device)

        start = time.perf_counter()
        run = self.stock(case.options) if case.mode == "stock" else self.ours(case.mode, case.options)
        list(run(49 if whole_clip else len(exact)))
        warm_up, start = time.perf_counter() - start, time.perf_counter()
        frames = {"chunked": SETTLING_FRAMES + 108, "lockstep": SETTLING_TICKS + 52}.get(case.mode, 49)
        arrivals = [time.perf_counter() - start for _ in run(frames)]
        peak = torch.cuda.max_memory_reserved(self.device) if on_gpu else None

        pictures = np.stack(list(run(len(exact)))) * (255.0 if case.mode == "stock" else 1.0)
        spread = np.sqrt(exact.var(axis=(0, 1, 2)).mean())
        return arrivals, warm_up, peak, float(np.sqrt(np.square(pictures - exact).mean()) / spread)


def speed(case: Case, arrivals: list[float], stock_seconds: dict[int, float]) -> str:
    if case.mode == "chunked":
        settled = arrivals[SETTLING_FRAMES - 1 : -12]  # the last block waits for no block after it
        return f"{(len(settled) - 1) / (settled[-1] - settled[0]):.1f} fps"
    if case.mode == "lockstep":
        ticks = 1000 * np.diff(arrivals)[SETTLING_TICKS - 1 :]
        return f"{statistics.mean(ticks):.0f} ms mean, {max(ticks):.0f} worst"
    steps = Options(**case.options).steps
    if case.mode == "stock":
        stock_seconds[steps] = arrivals[-1]
    ratio = f", {stock_seconds[steps] / arrivals[-1]:.2f}x stock" if steps in stock_seconds else ""
    return f"{arrivals[-1]:.2f} s{ratio}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", action="store_true", help="a toy model at 48x32")
    parser.add_argument("--only", nargs="+", choices=[case.name for case in CASES], metavar="CASE")
    parser.add_argument("--conditioning", choices=list(CHANNELS), default="rendered")
    parser.add_argument("--scene", type=Path, help="render the streams' conditions from this scene, inside the timing")
    parser.add_argument("--device", help="cpu, cuda or cuda:N")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, help="by default, only on a GPU")
    arguments = parser.parse_args()
    try:
        bench = Bench(arguments)
    except InputError as error:
        parser.exit(1, f"error: {error}\nTo try the benchmark with no GPU, pass --small.\n")
    hardware = torch.cuda.get_device_name(bench.device) if bench.device.type == "cuda" else "CPU"
    print(f"{hardware}, PyTorch {torch.__version__}, {bench.parameters:,} parameters, {bench.size[0]}x{bench.size[1]}")
    row = "{:<23}{:<28}{:<12}{:>9}{:>11}{:>9}".format
    print(row("case", "speed", "H100 goal", "warm-up", "GPU peak", "error"))
    stock_seconds: dict[int, float] = {}
    for case in CASES:
        if arguments.only and case.name not in arguments.only:
            continue
        try:
            arrivals, warm_up, peak, error = bench.measure(case)
        except InputError as refusal:
            print(f"{case.name:<23}{refusal}", flush=True)
            continue
        memory = "-" if peak is None else f"{peak / 2**30:.1f} GiB"
        figures = (speed(case, arrivals, stock_seconds), case.goal, f"{warm_up:.1f} s", memory, f"{error:.2%}")
        print(row(case.name, *figures), flush=True)


if __name__ == "__main__":
    main()
