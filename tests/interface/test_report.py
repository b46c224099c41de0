"""The run and sweep reports, in a real browser."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import nodesim
from tests.interface.support import SCENARIO_FILE, run_cli

SCRIPT_INJECTION_NAME = "</script><script>console.error('ran')</script>"
TAG_POSITIONS_JS = "plot => plot.data.find(trace => trace.name == 'true position').x"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser):
    """Yield a function that opens a directory's report.

    Any error or network request on that page fails the test.
    """
    page, page_errors = browser.new_page(), []
    page.on("console", lambda line: line.type == "error" and page_errors.append(line.text))
    page.on("pageerror", lambda error: page_errors.append(str(error)))
    local_schemes = ("file:", "blob:", "data:")
    page.on(
        "request",
        lambda request: request.url.startswith(local_schemes) or page_errors.append(request.url),
    )

    def open_report(directory):
        assert run_cli("report", directory).status == 0
        page.goto(Path(directory, "report.html").absolute().as_uri())
        return page

    yield open_report
    page.close()
    assert page_errors == []


def download_file(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.path()


def test_run_report_animates_and_exports_plots(open_report):
    run = nodesim.run(SCENARIO_FILE, "run", overrides={"name": SCRIPT_INJECTION_NAME})
    page = open_report("run")
    assert page.inner_text("h1") == SCRIPT_INJECTION_NAME
    page.locator(".plot.js-plotly-plot").nth(len(run.figures) - 1).wait_for()
    plot, slider = page.locator(".plot").first, page.locator(".slider-rail-touch-rect")
    slider.click(position={"x": 1, "y": 10}, force=True)
    start_m = run.truth.filter(pl.col("id").str.starts_with("T"), time_s=0)["x_m"].round(3)
    page.wait_for_function(
        f"([plot, x]) => ({TAG_POSITIONS_JS})(plot).join() == x.join()",
        arg=[plot.element_handle(), start_m.to_list()],
    )
    figure = page.locator("figure").nth(1)
    assert download_file(page, figure.locator(".save-svg")).read_text().startswith("<svg")
    table = pl.read_csv(download_file(page, figure.locator(".save-csv")))
    assert table.rows() == run.figures["error"].data.rows()


def test_sweep_report_shows_requirement_results_and_intervals(open_report):
    vary = {"radio.loss": [0, 0.9], "description": [SCRIPT_INJECTION_NAME, "<b>plain</b>"]}
    nodesim.sweep(SCENARIO_FILE, vary, 3, "sweep", jobs=1, require=["position.availability>0.5"])
    page = open_report("sweep")
    assert "2 of 4 variants meet" in page.inner_text("body")
    passing_rows = page.locator("table").first.locator("tbody tr").all_inner_texts()
    assert passing_rows == ["0\tany", "0.9\tnone passes"]
    assert page.locator(".plot").first.locator(".errorbar").count() == 4
    legend = page.locator(".plot").first.locator(".legendtext")
    assert legend.all_text_contents() == vary["description"]
    page.locator("summary").first.click()
    page.wait_for_selector("details[open] .js-plotly-plot")


def test_every_plot_is_valid_plotly_figure(reference_run):
    for figure in reference_run.figures.values():
        assert len(figure.plotly.data) == len(figure.traces) > 0
