"""The paper's equations, against values worked out on paper."""

import pytest
import torch
from torch import nn, tensor

from reindrive_training.preference.model import Heads, PreferenceCard
from reindrive_training.rl.objective import by_area, centred, nft_errors, win_rates


def linear(*weights):
    layer = nn.Linear(len(weights), 1, bias=False)
    layer.weight.data = tensor([weights])
    return layer


@pytest.fixture
def heads():
    heads = Heads(PreferenceCard(backbone="none", side=16, width=2, hidden=8)).eval()
    return heads.requires_grad_(False)


def test_equation_1():
    # Beta 0.5, old 1 and new 3 give v+ = 2 and v- = 0. Against 5: 0.8 * 9 + 0.2 * 25. Against -1: 0.25 * 9 + 0.75 * 1.
    errors = nft_errors(tensor([[3.0], [3.0]]), torch.ones(2, 1), tensor([[5.0], [-1.0]]), tensor([0.8, 0.25]), 0.5)
    assert errors.flatten().tolist() == pytest.approx([12.2, 3.0])


def test_equation_1_pulls_towards_winners_and_away_from_losers():
    velocity = torch.zeros(3, requires_grad=True)
    nft_errors(velocity, torch.zeros(3), torch.ones(3), tensor([1.0, 0.5, 0.0]), 1.0).sum().backward()
    assert velocity.grad.tolist() == [-2, 0, 2]


@torch.no_grad()
def test_equation_2(heads):
    heads.pairwise = linear(1.0, 2.0, -1.0, 0.5)
    first, second = tensor([1.0, 2.0]), tensor([3.0, -1.0])
    # s12 = 1 + 4 - 3 - 0.5 = 1.5 and s21 = 3 - 2 - 1 + 1 = 1, so the chance is 1 / (1 + exp(-0.25)).
    assert float(heads.pairwise_logit(first, second).sigmoid()) == pytest.approx(0.5621765)
    assert float(heads.pairwise_logit(second, first).sigmoid()) == pytest.approx(0.4378235)


def test_scoring_a_group_equals_scoring_its_pairs(heads):
    group = torch.randn(40, 4, 2, generator=torch.Generator().manual_seed(0))
    chances = heads.all_pairs(group)
    for i, j in [(0, 1), (3, 1), (2, 2)]:
        torch.testing.assert_close(chances[:, i, j], heads.pairwise_logit(group[:, i], group[:, j]).sigmoid())


def test_equation_3():
    chances = tensor(
        [
            [[0.5, 0.9, 0.95], [0.1, 0.5, 0.86], [0.05, 0.14, 0.5]],
            [[0.5, 0.85, 0.1], [0.15, 0.5, 0.4], [0.9, 0.6, 0.5]],  # 0.85 is not above the threshold
        ]
    )
    rates = win_rates(chances, 0.85)
    assert rates.tolist() == [[1, 0.5, 0], [0, 0, 0.5]]
    assert by_area(rates, tensor([300.0, 100.0])).tolist() == [0.75, 0.375, 0.125]


def test_equation_4():
    # (0.9 * 600 + 0.2 * 300 + 0.5 * 100) / 1000
    assert float(by_area(tensor([0.9, 0.2, 0.5]), tensor([600.0, 300.0, 100.0]))) == pytest.approx(0.65)


@torch.no_grad()
def test_equation_5(heads):
    heads.pointwise = linear(1.0, -1.0)
    # The scores are sigmoid(2) = 0.880797 and sigmoid(-1) = 0.268941, and sigmoid(0.611856) = 0.648364.
    chance = heads.pointwise_logit(tensor([3.0, 1.0]), tensor([0.0, 1.0])).sigmoid()
    assert float(chance) == pytest.approx(0.648364, abs=1e-6)


def test_centring_leaves_a_decided_group_alone_and_balances_the_others():
    assert centred(tensor([1.0, 0.5, 0.0])).tolist() == [1, 0.5, 0]
    assert centred(torch.zeros(4)) is None
    assert centred(tensor([1.0, 0, 0, 0])).tolist() == pytest.approx([1, 1 / 3, 1 / 3, 1 / 3])
