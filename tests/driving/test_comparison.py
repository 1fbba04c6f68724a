import numpy as np
import pytest
from scipy import stats

from reindrive.driving.comparison import compare, paired_rate_interval, summarise
from reindrive.driving.summaries import results_text


def episode(policy, seed, score, **more):
    usual = {"status": "passed", "end": "arrived", "collision": False, "at_fault": None, "off_road": False}
    scores = dict.fromkeys(("neuroncap", "hd_score", "progress", "comfort"), score)
    return {"policy": policy, "pairing": str(seed), "checksum": seed} | usual | scores | more


def test_pairs_by_seed_and_agrees_with_scipy():
    first, second = np.random.default_rng(0).uniform(0, 5, (2, 12))
    episodes = [episode("a", seed, score) for seed, score in enumerate(first)]
    episodes += [episode("b", seed, second[seed]) for seed in reversed(range(11))]
    episodes += [episode("a", 20, 5.0), episode("b", 20, None, status="invalid", end="left_scene", checksum=-1)]
    (comparison,) = compare(episodes)
    assert (comparison["pairs"], comparison["unpaired"]) == (12, 1)
    assert {score["pairs"] for score in comparison["scores"].values()} == {11}
    wanted = stats.ttest_rel(second[:11], first[:11]).confidence_interval()
    assert comparison["scores"]["neuroncap"]["interval"] == pytest.approx(wanted, abs=1e-4)


def test_an_invalid_episode_enters_no_mean_and_a_clear_gain_is_said():
    episodes = [episode(policy, seed, seed / 10 + gain) for seed in range(6) for policy, gain in (("a", 0), ("b", 1))]
    episodes.append(episode("a", 9, 5.0, status="invalid"))
    summary = summarise(episodes, [])
    assert summary["a"]["scores"]["neuroncap"] == {"mean": 0.25, "episodes": 6}
    assert {score["episodes"] for score in summary["a"]["scores"].values()} == {6}
    assert "b is better in neuroncap, hd_score" in results_text({"summary": summary, "comparisons": compare(episodes)})


@pytest.mark.parametrize("pairs, gain, loss", [(10, 0.3, 0.05), (30, 0.02, 0.0), (100, 0.2, 0.1)])
def test_the_interval_for_rates_covers_the_truth(pairs, gain, loss):
    draws = np.random.default_rng(0).multinomial(pairs, [gain, loss, 1 - gain - loss], 2000)
    intervals = np.array([paired_rate_interval(gained, lost, pairs) for gained, lost, _ in draws])
    assert np.mean((intervals[:, 0] <= gain - loss) & (gain - loss <= intervals[:, 1])) > 0.93
    assert np.ptp(intervals, axis=1).mean() < 3 / np.sqrt(pairs)
