import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy import stats

from reindrive import RunSpec, Status
from reindrive.driving import NotRun, write_results
from reindrive.driving.comparison import compare, paired_rate_interval

PATIENCE = 60_000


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


@pytest.mark.parametrize("pairs, gain, loss", [(10, 0.3, 0.05), (30, 0.02, 0.0), (100, 0.2, 0.1)])
def test_the_interval_for_rates_covers_the_truth(pairs, gain, loss):
    draws = np.random.default_rng(0).multinomial(pairs, [gain, loss, 1 - gain - loss], 2000)
    intervals = np.array([paired_rate_interval(gained, lost, pairs) for gained, lost, _ in draws])
    assert np.mean((intervals[:, 0] <= gain - loss) & (gain - loss <= intervals[:, 1])) > 0.93
    assert np.ptp(intervals, axis=1).mean() < 3 / np.sqrt(pairs)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """An offline page that fails the test on any script error, and on any request that leaves the disk."""
    page, problems = browser.new_context(offline=True, viewport={"width": 1300, "height": 900}).new_page(), []
    expect.set_options(timeout=PATIENCE)
    page.set_default_timeout(PATIENCE)
    page.on("pageerror", problems.append)
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    yield page
    page.context.close()
    assert not problems


def column(page, title):
    titles = page.locator("#episodes th").all_text_contents()
    return page.locator(f"#episodes td:nth-child({titles.index(title) + 1})").all_text_contents()


def pixels_of(page, canvas, colour):
    return page.locator(canvas).first.evaluate(
        """(canvas, colour) => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data
            .filter((_, at, all) => at % 4 == 0 && colour.every((value, i) => all[at + i] == value)).length""",
        colour,
    )


def test_the_report_in_chromium(page, compared, marked_up_scenario, tmp_path):
    page.goto((shutil.copytree(compared[0], tmp_path / "moved #2") / "report.html").as_uri())
    assert column(page, "Scenario") == [marked_up_scenario.stem] * 4
    expect(page.locator("#verdict")).to_contain_text("collision with '</script><b>car'")
    assert page.locator("img, b").count() == 0 and page.title().startswith("ReinDriveGen")
    expect(page.locator("#differences tr", has_text="NeuroNCAP")).to_contain_text("+5.00")

    page.click("button[name=neuroncap]")
    assert column(page, "Policy") == ["cruise", "cruise", "brake", "brake"]
    page.click("button[name=neuroncap]")
    assert column(page, "NeuroNCAP") == ["5.00", "5.00", "0.00", "0.00"]

    page.locator("#episodes tbody tr").first.click()
    expect(page.locator("#verdict")).to_contain_text("passed")
    page.wait_for_function("player.view && byId('video').readyState >= 2")
    assert page.evaluate("byId('video').videoWidth") == 128
    assert pixels_of(page, "#top", [0x1E, 0x64, 0xDC]) > 200 and pixels_of(page, "#top", [0xDC, 0x32, 0x28]) > 200
    assert pixels_of(page, "#plots canvas", [0x1E, 0x64, 0xDC]) > 50
    page.locator("#time").fill("1")
    expect(page.locator("#clock")).to_have_text("1.0 s")
    assert page.evaluate("byId('video').currentTime") == pytest.approx(1, abs=0.01)
    page.click("#play")
    page.wait_for_function("player.time > 1.3")

    page.fill("#filter", "FAILED cruise")
    assert column(page, "Status") == ["failed", "failed"]


def test_a_long_report_of_episodes_that_did_not_run(page, tmp_path):
    policy = "</script><i>\x07\udcff"
    specs = [RunSpec(scenario="cut-in", seed=seed) for seed in range(450)]
    write_results(
        tmp_path,
        [],
        not_run=[
            NotRun(scene="s", spec=each, policy=policy, reason="no <room>", status=Status.REFUSED) for each in specs
        ],
    )
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("skipped") == "450"
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("#verdict")).to_have_text("refused: no <room>")
    page.click("#more")
    assert column(page, "Seed") == list(map(str, range(400)))
    assert page.locator("#summary td", has_text="n/a").count() == 8
