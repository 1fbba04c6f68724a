"""The paper's equations 1, 3 and 4."""

import torch
from torch import Tensor


def nft_errors(velocity: Tensor, old: Tensor, target: Tensor, rewards: Tensor, beta: float) -> Tensor:
    """Equation 1, for each element. `rewards` hold one value from 0 to 1 for each sample."""
    change = beta * (velocity - old)
    rewards = rewards.view(-1, *[1] * (velocity.ndim - 1))
    return rewards * (old + change - target).square() + (1 - rewards) * (old - change - target).square()


def win_rates(chances: Tensor, threshold: float) -> Tensor:
    """Equation 3: (units, N) from the (units, N, N) chances that one candidate's crop is better than another's."""
    count = chances.shape[-1]
    others = ~torch.eye(count, dtype=torch.bool, device=chances.device)
    return ((chances > threshold) & others).sum(-1) / (count - 1)


def by_area(values: Tensor, areas: Tensor) -> Tensor:
    """The mean over units, the first axis, by their boxes' areas. Of chances against the baseline, equation 4."""
    return (values.movedim(0, -1) * areas).sum(-1) / areas.sum()


def centred(rewards: Tensor) -> Tensor | None:
    """Rewards whose mean is a half, or None if they rank nothing.

    Equation 1 pushes away from any sample below a half. Win rates have that mean only if every pair is decided, and
    are then left as they are; otherwise a group that the judge is unsure of would be pushed away from as a whole.
    """
    offsets = rewards - rewards.mean()
    largest = float(offsets.abs().max())
    return None if largest < 1e-6 else 0.5 + offsets / max(1.0, 2 * largest)
