"""Making a loaded denoiser fast: precision, fused projections, FP8, compilation and CUDA graphs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from reindrive_generator.vace.denoiser import Denoiser

FP8 = torch.float8_e4m3fn
FP8_MAX = torch.finfo(FP8).max


def _quantized(tensor: Tensor) -> tuple[Tensor, Tensor]:
    scale = tensor.abs().amax().float().clamp(min=1e-12) / FP8_MAX
    return (tensor.float() / scale).clamp(-FP8_MAX, FP8_MAX).to(FP8), scale


class Fp8Linear(nn.Module):
    """A linear layer that multiplies in FP8, with one scale for its weights and one for each input."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight, scale = _quantized(linear.weight.detach())
        self.register_buffer("weight", weight)
        self.register_buffer("scale", scale)
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        rows, scale = _quantized(inputs.flatten(0, -2))
        product = torch._scaled_mm(rows, self.weight.t(), scale_a=scale, scale_b=self.scale, out_dtype=inputs.dtype)
        return (product + self.bias).unflatten(0, inputs.shape[:-1])


def cast(transformer: Any, dtype: torch.dtype) -> None:
    """Lower the precision as diffusers does when it loads, which leaves the sensitive weights in float32."""
    for name, parameter in transformer.named_parameters():
        if not set(name.split(".")) & set(transformer._keep_in_fp32_modules):
            parameter.data = parameter.data.to(dtype)


def compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    # Past 8 variants PyTorch would give up on a function, and the VAE has more. Its global limit is set for one thread
    # only, and served clips have their own. Kernels that were chosen by timing them would round differently each run.
    return torch.compile(function, recompile_limit=256, options={"deterministic": True}, **options)


def fast_denoiser(
    denoiser: Denoiser, device: torch.device, dtype: torch.dtype, *, fp8: bool, compile: bool
) -> Denoiser:
    """Rebuild a float32 denoiser, in place, for inference only."""
    transformer = denoiser.transformer
    cast(transformer, dtype)
    for block in (*transformer.blocks, *transformer.vace_blocks):
        attention = block.attn1
        attention.fuse_projections()
        del attention.to_q, attention.to_k, attention.to_v
        if fp8:
            for name in ("attn1.to_qkv", "ffn.net.0.proj", "ffn.net.2"):
                block.set_submodule(name, Fp8Linear(block.get_submodule(name)))
    denoiser.to(device).eval().requires_grad_(False)
    if compile:
        denoiser.before_attention = compiled(denoiser.before_attention)
        denoiser.after_attention = compiled(denoiser.after_attention)
    return denoiser


def record(function: Callable[..., Tensor], *example: Tensor) -> Callable[..., Tensor]:
    """Capture `function` as a CUDA graph. It must do the same work on every call, and be harmless to call twice."""
    inputs = [tensor.clone() for tensor in example]
    # Compilation and cuDNN's planning cannot be captured, so they happen first, on the stream that will capture.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function(*inputs)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        output = function(*inputs)

    def replay(*arguments: Tensor) -> Tensor:
        for recorded, argument in zip(inputs, arguments, strict=True):
            recorded.copy_(argument)
        graph.replay()
        return output.clone()

    return replay
