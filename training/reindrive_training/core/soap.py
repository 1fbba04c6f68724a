"""SOAP (Vyas and others, 2024): AdamW, along the principal axes of each matrix's gradients.

A street's brightness varies far more than its detail. From scratch, plain AdamW learns the first and hardly the second.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

LEAST_WARMUP = 60
"""Steps. While the axes still turn quickly, an update can be many times the learning rate."""
_MOMENTUM, _MEMORY = 0.9, 0.99
_STEPS_BETWEEN_AXES = 20
_LONGEST_SIDE = 512
"""A larger matrix's axes would cost too much, so it gets plain AdamW, as vectors do."""


def _principal_axes(covariance: Tensor) -> Tensor:
    # Contiguous, as a checkpoint's would be: the layout changes how products are rounded.
    return torch.linalg.eigh(covariance.double()).eigenvectors.float().contiguous()


def _direction(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    matrix = gradient.reshape(len(gradient), -1)
    if not state:
        state |= {"step": torch.zeros(()), "mean": torch.zeros_like(matrix), "square": torch.zeros_like(matrix)}
        if min(matrix.shape) > 1 and max(matrix.shape) <= _LONGEST_SIDE:
            state |= {"rows": matrix @ matrix.T, "columns": matrix.T @ matrix}
    step = int(state["step"].add_(1))
    mean = state["mean"].lerp_(matrix, 1 - _MOMENTUM) / (1 - _MOMENTUM**step)
    if turned := "rows" in state:
        state["rows"].addmm_(matrix, matrix.T, beta=_MEMORY)
        state["columns"].addmm_(matrix.T, matrix, beta=_MEMORY)
        if step < _STEPS_BETWEEN_AXES or step % _STEPS_BETWEEN_AXES == 0:
            state |= {"left": _principal_axes(state["rows"]), "right": _principal_axes(state["columns"])}
        matrix, mean = (state["left"].T @ each @ state["right"] for each in (matrix, mean))
    square = state["square"].lerp_(matrix.square(), 1 - _MEMORY) / (1 - _MEMORY**step)
    direction = mean / (square.sqrt() + 1e-8)
    return (state["left"] @ direction @ state["right"].T if turned else direction).view_as(gradient)


class Soap(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], *, weight_decay: float) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(_direction(weight.grad, self.state[weight]), alpha=group["lr"])
