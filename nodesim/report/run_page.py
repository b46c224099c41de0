"""The report of one run."""

from collections.abc import Callable

from nodesim.analysis.run import Run
from nodesim.analysis.summary import Summary, flatten_summary
from nodesim.report import run_plots
from nodesim.report.figure import Figure
from nodesim.report.formatting import format_metric
from nodesim.report.page import Page
from nodesim.report.run_map import plot_map
from nodesim.report.run_summary import format_headline, format_summary_lines
from nodesim.report.run_timeline import plot_timeline

PLOTS: dict[str, Callable[[Run], Figure | None]] = {
    "map": plot_map,
    "error": run_plots.plot_error_over_time,
    "error_cdf": run_plots.plot_error_cdf,
    "suspicion": run_plots.plot_attack_probabilities,
    "alarms": run_plots.plot_alarms,
    "range_error_cdf": run_plots.plot_range_error_cdf,
    "losses": run_plots.plot_losses,
    "delay_by_hops": run_plots.plot_delay_by_hops,
    "budget": run_plots.plot_budget_use,
    "power": run_plots.plot_power,
}


def build_run_figures(run: Run, timeline_from_s: float | None = None) -> dict[str, Figure]:
    figures = {name: plot(run) for name, plot in PLOTS.items()}
    figures["timeline"] = plot_timeline(run, timeline_from_s)
    return {name: figure for name, figure in figures.items() if figure is not None}


def build_run_page(run: Run, summary: Summary, timeline_from_s: float | None = None) -> Page:
    figures = build_run_figures(run, timeline_from_s)
    wide_figures = [figures.pop("timeline")] if "timeline" in figures else []
    page = Page(summary["name"], format_headline(summary))
    page.add_key_value_table(format_summary_lines(summary))
    page.add_figures([figures.pop("map")], wide=True)
    page.add_figures(figures.values())
    page.add_figures(wide_figures, wide=True)
    with page.add_collapsed_section("All metrics of the summary"):
        page.add_key_value_table(
            {
                name: " ".join(map(str, value))
                if isinstance(value, list)
                else format_metric(name, value)
                for name, value in flatten_summary(summary).items()
            }
        )
    return page
