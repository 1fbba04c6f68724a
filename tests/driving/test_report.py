"""report.html in a real Chromium."""

import functools
import json
import re
import shlex
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright

from reindrive import RunSpec, Status, compare_runs, run_job
from reindrive.driving import NotRun, write_results
from reindrive.driving.comparison import summarise
from reindrive.driving.report import report_html
from support.driving import car_ahead
from support.jobs import write_job

PATIENCE = 60_000
PHONE = {"width": 360, "height": 640}
BLUE, RED = [0x1E, 0x64, 0xDC], [0xDC, 0x32, 0x28]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A page that fails the test on any script error, and on any request that leaves this machine."""
    page, problems = browser.new_context(viewport={"width": 1300, "height": 900}).new_page(), []
    expect.set_options(timeout=PATIENCE)
    page.set_default_timeout(PATIENCE)
    local = ("file:", "data:", "blob:", "http://127.0.0.1:")
    page.on("pageerror", problems.append)
    page.on("request", lambda request: request.url.startswith(local) or problems.append(request.url))
    yield page
    page.context.close()
    assert not problems


@pytest.fixture
def run(compared, tmp_path):
    """A copy of the run of `cruise` and `brake` on two seeds."""
    return shutil.copytree(compared[0], tmp_path / "it's moved #2")


@pytest.fixture
def served(run):
    """The run's report on `python -m http.server`, which sends no byte ranges."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=run)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/report.html"
        server.shutdown()


@pytest.fixture
def show_rows(page, compared, tmp_path):
    """Opens the report of a passed episode repeated, each time with some keys changed."""
    passed = next(each for each in compared[1]["episodes"] if each["status"] == "passed")

    def show(changes):
        rows = [passed | {"seed": n, "folder": f"episodes/{n}", "pairing": str(n)} | c for n, c in enumerate(changes)]
        results = {"summary": summarise(rows, []), "comparisons": [], "episodes": rows, "not_run": []}
        (tmp_path / "report.html").write_text(report_html(results))
        open_report(page, tmp_path)

    return show


def crash(impact_speed=5.0, *, at_fault=True):
    reason = "collision, at fault" if at_fault else "collision, not at fault"
    return {"status": "failed", "collision": True, "at_fault": at_fault, "impact_speed": impact_speed, "reason": reason}


def open_report(page, folder, choices=""):
    page.goto((folder / "report.html").as_uri() + choices)


def column(page, title):
    titles = page.locator("#episodes th").all_text_contents()
    return page.locator(f"#episodes td:nth-child({titles.index(title) + 1})")


def wait_for_video(page, time, count=1):
    page.wait_for_function(
        """([time, count]) => [...document.querySelectorAll("video")].filter(
            (video) => video.readyState >= 2 && !video.seeking && Math.abs(video.currentTime - time) < 0.01
        ).length === count""",
        arg=[time, count],
    )


def video_frame(page):
    return page.locator("video").evaluate(
        """(video) => {
            const canvas = document.createElement("canvas");
            canvas.getContext("2d").drawImage(video, 0, 0);
            return canvas.toDataURL();
        }"""
    )


def pixels_from_above(page, colour):
    return page.locator("#top-views canvas").first.evaluate(
        """(canvas, colour) => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data
            .filter((_, at, all) => at % 4 == 0 && colour.every((value, i) => all[at + i] == value)).length""",
        colour,
    )


def focused(page):
    return page.evaluate("document.activeElement.dataset.id || document.activeElement.id")


def test_the_verdict_comes_first_and_users_text_stays_text(page, run, marked_up_scenario):
    open_report(page, run)
    verdict = "Failed: cruise failed 2 of 2 episodes, with 2 collisions; brake passed 2 of 2 episodes."
    assert page.locator("main").inner_text().startswith(verdict)
    expect(page.locator("#title")).to_contain_text(marked_up_scenario.stem)
    expect(page.locator("#verdict")).to_contain_text("collision with '</script><b>car'")
    assert page.locator("img, b").count() == 0 and page.title().startswith("ReinDriveGen")
    expect(page.locator("#differences tr", has_text="NeuroNCAP")).to_contain_text("+5.00")


def test_an_episode_is_chosen_drawn_and_played(page, run):
    open_report(page, run)
    page.click("button[name=neuroncap]")
    expect(column(page, "Policy")).to_have_text(["cruise", "cruise", "brake", "brake"])
    page.click("button[name=neuroncap]")
    expect(column(page, "NeuroNCAP")).to_have_text(["5.00", "5.00", "0.00", "0.00"])
    column(page, "Seed").first.click()
    expect(page.locator("#verdict")).to_contain_text("passed")
    expect(page.locator("#stage")).to_be_in_viewport()
    assert pixels_from_above(page, BLUE) > 200 and pixels_from_above(page, RED) > 200
    page.locator("#time").fill("0")
    wait_for_video(page, 0)
    page.click("#play")
    page.wait_for_function("playerTime() > 0.4 && document.querySelector('video').currentTime > 0.2")


def test_the_clock_shows_the_instant_of_the_values(page, run):
    series = json.loads((run / "episodes/0001/view.js").read_text()[len("showView(") : -len(");\n")])["series"]
    row = series["acceleration"].index(min(series["acceleration"]))
    almost_next = series["time"][row + 1] - 0.005
    open_report(page, run, f"#episode=episodes/0001&t={almost_next}")
    expect(page.locator("#clock")).to_have_text(f"{series['time'][row]:.2f} s")
    assert float(page.locator("#plots figcaption span").first.inner_text()) == pytest.approx(
        series["speed"][row], abs=0.051
    )


def test_a_link_opens_its_episode_and_instant_and_back_returns(page, run):
    open_report(page, run, "#episode=episodes/0003")
    page.locator("#time").fill("6")
    clock, link = page.inner_text("#clock"), page.inner_text("#link")
    assert link == page.url
    page.goto("about:blank")
    page.goto(link)
    expect(page.locator("#clock")).to_have_text(clock)
    expect(page.locator("#title")).to_have_text(re.compile("^brake.*seed 1$"))
    assert shlex.split(page.inner_text("#replay")) == ["reindrive", "replay", str(run / "episodes/0003")]

    column(page, "Status").locator("a").first.click()
    page.get_by_role("link", name="Go to").click()
    expect(page.locator("#plots figure", has_text="Gap")).to_contain_text("m0.0")
    page.go_back()
    page.go_back()
    expect(page.locator("#clock")).to_have_text(clock)
    open_report(page, run, "#episode=<b>gone")
    expect(page.locator("#title")).to_have_text("This report has no episode <b>gone.")


def test_the_same_seed_plays_side_by_side_on_one_clock(page, run):
    open_report(page, run, "#episode=episodes/0002&t=1")
    page.get_by_role("link", name="brake (passed)").click()
    wait_for_video(page, 1, count=2)
    left, right = (video.bounding_box() for video in page.locator("video").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]
    assert "beside=episodes/0003" in page.inner_text("#link")
    page.locator("#time").press("End")
    crashed, braked = map(
        float, page.locator("#plots figure", has_text="Speed").locator("figcaption span").all_inner_texts()
    )
    assert crashed > 5 > braked


def test_the_video_seeks_on_a_server_without_ranges(page, served):
    page.goto(served + "#episode=episodes/0000&t=2")
    wait_for_video(page, 2)
    late = video_frame(page)
    page.locator("#time").press("Home")
    wait_for_video(page, 0)
    assert video_frame(page) != late
    assert page.inner_text("#replay") == "reindrive replay episodes/0000"


@pytest.mark.parametrize("from_disk", [True, False])
def test_missing_files_are_named_and_nothing_of_the_last_episode_stays(page, run, served, from_disk):
    shutil.rmtree(run / "episodes/0001")
    (run / "episodes/0002/front.mp4").unlink()
    page.goto((run / "report.html").as_uri() if from_disk else served)
    expect(page.locator("#clock")).to_be_visible()
    column(page, "Status").nth(1).click()
    expect(page.get_by_role("alert")).to_contain_text("episodes/0001 is missing")
    assert page.locator("#stage").is_hidden() and page.locator("#plots figure").count() == 0
    column(page, "Status").nth(2).click()
    expect(page.locator("#screens")).to_contain_text("episodes/0002/front.mp4 is missing")
    assert pixels_from_above(page, BLUE) > 200


def test_the_keyboard_goes_through_the_list_into_an_episode_and_out(page, show_rows):
    show_rows([{}] * 105)
    page.focus("button[name=hd_score]")
    steps = [
        ("Tab", "episodes/0"),
        ("ArrowDown", "episodes/1"),
        ("PageDown", "episodes/11"),
        ("Tab", "more"),
        ("Shift+Tab", "episodes/11"),
        ("End", "episodes/99"),
        ("ArrowDown", "episodes/100"),
        ("Home", "episodes/0"),
        ("ArrowDown", "episodes/1"),
    ]
    for key, reached in steps:
        page.keyboard.press(key)
        assert focused(page) == reached, key
    page.keyboard.press("Enter")
    expect(page.locator("#title")).to_be_focused()
    expect(page.locator("#title")).to_contain_text("seed 1")
    page.keyboard.press("Escape")
    assert focused(page) == "episodes/1"


@pytest.mark.parametrize(("count", "rates"), [(300, "99.7%0.3% (1)"), (3000, ">99.9%<0.1% (1)")])
def test_one_crash_in_many_is_not_rounded_away(page, show_rows, count, rates):
    show_rows([{}] * (count - 1) + [crash()])
    expect(page.locator("h1")).to_have_text(f"Failed: brake failed 1 of {count:,} episodes, with 1 collision.")
    expect(page.locator("#summary tbody")).to_contain_text(rates)
    page.locator("#summary .failed a").click()
    expect(column(page, "Seed")).to_have_text([str(count - 1)])


def test_a_pass_says_how_near_it_came_and_owns_up_to_an_accepted_collision(page, show_rows):
    show_rows([{"min_gap": 0.52}, {"collision": True, "impact_speed": 1.5}])
    expect(page.locator("#verdict")).to_contain_text("passed: no collision, and at least 0.5 m from")
    page.locator("#episodes tbody tr").nth(1).click()
    expect(page.locator("#verdict")).to_contain_text("passed: a collision at 1.5 m/s, which the criteria accept")


def test_a_run_with_unjudged_episodes_is_not_called_passed(page, show_rows):
    show_rows([{}, {"status": "invalid"}])
    sentence = "Incomplete: brake passed 1 of 1 episode; 1 episode could not be judged (1 invalid)."
    expect(page.locator("h1")).to_have_text(sentence)


def test_filters_match_exactly_and_are_kept_in_the_address(page, show_rows):
    show_rows([crash(), crash(at_fault=False), {"policy": "brake 2"}, *[{"parameters": {"speed": 10}}] * 9])
    page.get_by_label("Outcome").select_option("collision, at fault")
    expect(column(page, "Seed")).to_have_text(["0"])
    page.get_by_label("Outcome").select_option("collision, not at fault")
    page.reload()
    expect(column(page, "Seed")).to_have_text(["1"])
    page.click("#clear")
    page.fill("input[name=seed]", "1")
    expect(column(page, "Seed")).to_have_text(["1"])
    page.fill("input[name=seed]", "")
    page.select_option("select[name=policy]", "brake")
    expect(page.locator("#shown")).to_have_text("11 of 12 episodes.")


def test_the_grid_shows_each_cells_worst_episode_over_any_two_parameters(page, show_rows):
    def row(speed, overlap, impact=None, side="left"):
        parameters = {"speed": speed, "overlap": overlap, "side": side, "fixed": 1}
        outcome = crash(impact / 3.6) if impact else {}
        return {"parameters": parameters, "speed_reduction": (speed - (impact or 0)) / 3.6} | outcome

    show_rows(
        [row(100, 50, 20), row(100, 50, 45, "right"), row(100, -50), row(20, 50), {"parameters": {"side": "left"}}]
    )
    assert [each.locator("th, td").all_text_contents() for each in page.locator("#grids tr").all()][1:] == [
        ["speed", "-50", "50"],
        ["20", "", "passedreduced by 20"],
        ["100", "passedreduced by 100", "hit at 45reduced by 550 of 2 passed"],
    ]
    expect(page.locator("#grid-note")).to_contain_text("left out: 1")
    page.locator("#grids .failed a").click()
    expect(column(page, "Seed")).to_have_text(["0", "1"])
    expect(page.locator("#title")).to_contain_text("seed 1")
    page.get_by_label("Columns").select_option("side")
    page.get_by_label("Speeds in").select_option("m/s")
    expect(page.locator("#grids tbody tr").last).to_contain_text("hit at 12.5")
    page.select_option("select[name='p.overlap']", "-50")
    expect(page.locator("#grids td a")).to_have_text(["passedreduced by 27.8"])


def test_a_cell_that_failed_without_a_collision_says_so(page, show_rows):
    failed = {"status": "failed", "speed_reduction": None}
    stopped = failed | {"parameters": {"speed": 1}, "reason": "it stopped <for> nothing"}
    show_rows([stopped, failed | {"parameters": {"speed": 2}, "off_road": True}])
    expect(page.locator("#grids td a")).to_have_text(["failedno collision", "failedoff road"])
    expect(page.locator("#grids td a").first).to_have_attribute("title", "it stopped <for> nothing")


def test_a_drawn_parameter_is_cut_into_ranges(page, show_rows):
    show_rows([{"seed": 0, "parameters": {"shift": step / 50 - 0.3}} for step in range(30)])
    expect(page.locator("#grids tbody th").first).to_have_text("-0.3 to <-0.2")
    expect(page.locator("#grids td a", has_text="5 of 5 passed")).to_have_count(6)


@pytest.mark.parametrize("beside", ["", "&beside=episodes/0001"])
def test_on_a_phone_the_verdicts_show_and_the_video_fits_with_its_controls(page, run, beside):
    page.set_viewport_size(PHONE)
    open_report(page, run)
    expect(page.locator("h1")).to_be_in_viewport(ratio=1)
    findings = page.locator("#differences td:nth-child(2)").first.bounding_box()
    assert findings["x"] + findings["width"] < PHONE["width"]
    open_report(page, run, "#episode=episodes/0000&t=1" + beside)
    wait_for_video(page, 1, count=2 if beside else 1)
    screens, controls = (page.locator(part).bounding_box() for part in ("#screens", "#controls"))
    assert controls["y"] + controls["height"] - screens["y"] < PHONE["height"]
    too_wide = "[...document.querySelectorAll('html, .cards')].filter((each) => each.scrollWidth > innerWidth).length"
    assert page.evaluate(too_wide) == 0


def test_dark_mode_reaches_the_top_view(page, run):
    open_report(page, run)
    expect(page.locator("#stage")).to_be_visible()
    light_road, dark_road = [0xB2, 0xB6, 0xBC], [0x47, 0x4D, 0x56]
    assert pixels_from_above(page, light_road) > 1000
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 22)")
    page.evaluate("new Promise(requestAnimationFrame)")
    assert pixels_from_above(page, dark_road) > 1000 > pixels_from_above(page, light_road)


def test_the_reports_of_a_job_with_two_cameras_and_of_a_comparison(page, scene, run, tmp_path):
    (tmp_path / "car.yaml").write_text(json.dumps(car_ahead(24)))
    rig = {"size": "64x40", "cameras": {"main": {}, "bumper": {"mount": {"z": 1}, "fov_deg": 40, "size": "48x32"}}}
    keys = {"scenarios": ["car.yaml"], "shift": [0.1, 0.2], "formats": [], "policies": ["cruise"], "fps": 2}
    run_job(write_job(tmp_path, scene, rig=rig, **keys), tmp_path / "job", workers=1)
    open_report(page, tmp_path / "job", "#t=1")
    wait_for_video(page, 1)
    expect(page.locator("#grids tbody th")).to_have_text(["0.1", "0.2"])
    page.get_by_label("Camera", exact=True).select_option("bumper")
    page.wait_for_function("document.querySelector('video').videoWidth === 48")
    wait_for_video(page, 1)
    assert "camera=bumper" in page.inner_text("#link")

    compare_runs([run, tmp_path / "job"], tmp_path / "both")
    open_report(page, tmp_path / "both", "#t=1")
    expect(page.locator("h1")).to_contain_text("cruise (job) failed 2 of 2 episodes")
    wait_for_video(page, 1)
    assert shlex.split(page.inner_text("#replay"))[-1] == str(run / "episodes/0000")
    column(page, "Status").last.click()
    page.wait_for_function("document.querySelector('video')?.videoWidth === 64")


def test_a_long_report_of_episodes_that_did_not_run(page, tmp_path):
    refusal = {"scene": "s", "policy": "</script><i>\x07\udcff", "reason": "no <room>", "status": Status.REFUSED}
    refused = [NotRun(spec=RunSpec(scenario="cut-in", seed=seed), **refusal) for seed in range(250)]
    write_results(tmp_path, [], not_run=refused)
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("skipped") == "250"
    open_report(page, tmp_path)
    expect(page.locator("h1")).to_contain_text("Incomplete: </script><i>")
    expect(page.locator("#verdict")).to_have_text("refused: no <room>")
    page.click("#more")
    expect(column(page, "Seed")).to_have_text(list(map(str, range(200))))
    assert page.locator("#summary td", has_text="n/a").count() == 8
