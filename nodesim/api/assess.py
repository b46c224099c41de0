"""Security assessment: each threat of a scenario against each of its defences."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import ValidationError

from firmware_model.units import PS_PER_S
from nodesim.analysis.run import Run
from nodesim.analysis.security.assessment import BASELINE_NAME, AssessmentTables, ThreatCase
from nodesim.analysis.security.detections import HARMFUL_ERROR_M
from nodesim.analysis.security.scores import Detector, Trial, extract_trial
from nodesim.api.progress import Progress
from nodesim.api.result import StrPath
from nodesim.engine.emulation import Emulation, precompile_scenario
from nodesim.errors import InputError, SettingError
from nodesim.output import OutputDirectory, list_scenario_inputs, open_outputs
from nodesim.report.assessment import build_assessment_figures, build_assessment_page
from nodesim.report.figure import Figure
from nodesim.report.tables import write_csv
from nodesim.scenario import Overrides, Scenario, ScenarioSource, load, locate_setting_errors
from nodesim.scenario.schema.attacks import Attack, Threat
from nodesim.scenario.schema.defences import Defences
from nodesim.sweeps.batch import Batch, RunGroup, open_batch
from nodesim.sweeps.local import check_job_count
from nodesim.sweeps.snapshot import Snapshot
from nodesim.trace.run_directory import REPORT_FILE

TABLE_NAMES = ("scores", "thresholds", "costs", "runs")
MAX_RUNS = 20_000
# The scenario keys that enable each defence.
DEFENCE_KEYS = {
    "offset": ("offset_check",),
    "speed": ("max_speed_mps",),
    "consistency": ("consistency",),
    "verifiable": ("verifiable",),
    "trailer": ("replay_counters", "authentication"),
}


@dataclass(frozen=True)
class Assessment(AssessmentTables):
    """The result of `assess`, with the polars DataFrames `scores`, `thresholds`, `costs`, `runs`,
    `curves` and `shifts`.
    """

    name: str
    headline: str
    costs: pl.DataFrame

    @cached_property
    def figures(self) -> dict[str, Figure]:
        return build_assessment_figures(self)

    def report(self, file: StrPath) -> Path:
        return build_assessment_page(self.name, self.headline, self, self.costs).write_html(
            Path(file)
        )


@dataclass(frozen=True)
class _Options:
    seeds: int
    tuning_seeds: int
    false_alarm_rate: float
    harmful_m: float

    def __post_init__(self) -> None:
        for option, count in {"seeds": self.seeds, "tuning-seeds": self.tuning_seeds}.items():
            if count < 1:
                raise InputError(f"--{option}: must be at least 1, got {count}.")
        if not 0 <= self.false_alarm_rate < 1:
            raise InputError(
                f"--false-alarm-rate: must be in [0, 1), such as 0.01, got {self.false_alarm_rate}."
            )
        if not 0 < self.harmful_m < 1e9:
            raise InputError(
                "--harmful-m: must be a positive distance in metres, below 1e9, got "
                f"{self.harmful_m}."
            )


def assess(
    scenario: ScenarioSource,
    out: StrPath | None = None,
    *,
    seeds: int = 20,
    tuning_seeds: int = 100,
    false_alarm_rate: float = 0.01,
    harmful_m: float = HARMFUL_ERROR_M,
    jobs: int | None = None,
    overrides: Overrides | None = None,
    seed: int | None = None,
    force: bool = False,
) -> Assessment:
    """Run each threat and an attack-free baseline on the same `seeds`.

    The next `tuning_seeds` seeds calibrate the thresholds. A scenario without `threats` is assessed
    for its own `attacks`. Calling it again with the same `out` resumes an interrupted assessment.
    """
    base_scenario = load(scenario, overrides, seed)
    options = _Options(seeds, tuning_seeds, false_alarm_rate, harmful_m)
    check_job_count(jobs)
    snapshot = Snapshot(base_scenario)
    output = None
    if out is not None:
        output = OutputDirectory(
            out,
            "assessment",
            names=[*(f"{table}.csv" for table in TABLE_NAMES), REPORT_FILE],
            files=snapshot.files,
            inputs=list_scenario_inputs(base_scenario),
            force=force,
        )
    with open_outputs(output), open_batch(snapshot, vars(options), output, jobs) as batch:
        assessment = _run_assessment(base_scenario, options, batch)
        if output is not None:
            for table in TABLE_NAMES:
                with output.open(f"{table}.csv") as stream:
                    write_csv(getattr(assessment, table), stream)
            page = build_assessment_page(
                base_scenario.name, assessment.headline, assessment, assessment.costs
            )
            output.write(REPORT_FILE, page.render_html())
    return assessment


def _run_assessment(base_scenario: Scenario, options: _Options, batch: Batch) -> Assessment:
    seeds, tuning_seeds, false_alarm_rate, harmful_m = astuple(options)
    trace = base_scenario.trace.model_copy(update={"level": "results"})
    base_scenario = base_scenario.model_copy(update={"trace": trace})
    baseline = base_scenario.model_copy(update={"attacks": []})
    evaluation_seeds = range(base_scenario.seed, base_scenario.seed + seeds)
    with locate_setting_errors(base_scenario), Progress() as progress:
        variants = [(ThreatCase(BASELINE_NAME), baseline), *_iter_variants(base_scenario, progress)]
        if len(variants) * seeds + tuning_seeds > MAX_RUNS:
            raise InputError(
                f"the assessment needs {len(variants) * seeds + tuning_seeds:,} runs; the limit "
                f"is {MAX_RUNS:,}. Use fewer seeds or threats."
            )
        cost_variants = _create_cost_variants(baseline)
        for variant in cost_variants.values():
            precompile_scenario(variant, progress.report_compilation)
        tuning_range = range(evaluation_seeds.stop, evaluation_seeds.stop + tuning_seeds)
        create_group = partial(RunGroup, measure=_measure_trial, options={"harmful_m": harmful_m})
        groups = [
            create_group(baseline, tuning_range),
            *(create_group(variant, evaluation_seeds) for _, variant in variants),
            *(RunGroup(each, [baseline.seed], _measure_costs) for each in cost_variants.values()),
        ]
        results = iter(batch.run_groups(groups, partial(progress.update_bar, "Assessing")))
    tuning_case, cases = ThreatCase(BASELINE_NAME), [case for case, _ in variants]
    for case in (tuning_case, *cases):
        case.trials.extend(Trial(**fields) for fields in next(results))
    costs = pl.DataFrame([{"defence": name} | next(results)[0] for name in cost_variants])
    if not any(len(trial.error_m) for trial in tuning_case.trials):
        raise InputError(
            f"{base_scenario.name}: its attack-free runs produce no fixes to calibrate thresholds "
            "on. Set localization.estimator, and a duration_s of more than ten rounds."
        )
    detector = Detector(
        tuning_case.trials, _get_defence_names(base_scenario, tuning_case), false_alarm_rate
    )
    headline = (
        f"{len(cases) - 1} attack(s) on seeds {evaluation_seeds[0]} to {evaluation_seeds[-1]}; "
        f"thresholds for {100 * false_alarm_rate:g}% false alarms from the next {tuning_seeds} "
        "seeds"
    )
    return Assessment(
        cases, evaluation_seeds, detector, harmful_m, base_scenario.name, headline, costs
    )


def _iter_variants(
    base_scenario: Scenario, progress: Progress
) -> Iterator[tuple[ThreatCase, Scenario]]:
    """Yield each case with its scenario.

    Each is set up once, so that errors are raised before any run.
    """
    if not (base_scenario.threats or base_scenario.attacks):
        raise SettingError("threats", "there is nothing to assess; add [[threats]] or [[attacks]]")
    names = [BASELINE_NAME]
    for index, threat in enumerate(
        base_scenario.threats or [Threat(name="attacks", attacks=base_scenario.attacks)]
    ):
        prefix = f"threats.{index}." if base_scenario.threats else ""
        if threat.name in names:
            raise SettingError(
                f"{prefix}name",
                f"the threat name {threat.name!r} is already in use; choose another",
            )
        names.append(threat.name)
        for size, attacks in _iter_attack_sizes(threat, prefix):
            variant = base_scenario.model_copy(update={"attacks": attacks})
            try:
                Emulation(variant, None, progress.report_compilation)
            except SettingError as error:
                key = prefix * error.key.startswith("attacks.") + error.key
                raise SettingError(key, error.reason) from None
            yield ThreatCase(threat.name, size, threat.vary), variant


def _iter_attack_sizes(threat: Threat, prefix: str) -> Iterator[tuple[float | None, list[Attack]]]:
    if (threat.vary is None) != (not threat.values):
        raise SettingError(f"{prefix}vary", "set both vary and values, or neither")
    if threat.vary is None:
        yield None, threat.attacks
        return
    first_attack, *other_attacks = threat.attacks
    for size in dict.fromkeys(threat.values):
        try:
            modified_attack = first_attack.replace_value(threat.vary, size)
        except ValidationError as error:
            reason = f"{first_attack.kind} cannot have {threat.vary} = {size:g}"
            raise SettingError(f"{prefix}vary", f"{reason}: {error.errors()[0]['msg']}") from None
        yield size, [modified_attack, *other_attacks]


def _measure_trial(_emulation: Emulation, run: Run, harmful_m: float) -> dict[str, Any]:
    return vars(extract_trial(run, harmful_m))


def _get_enabled_defences(defences: Defences) -> list[str]:
    non_default = defences.model_dump(exclude_defaults=True)
    return [name for name, keys in DEFENCE_KEYS.items() if non_default.keys() & set(keys)]


def _get_defence_names(scenario: Scenario, baseline: ThreatCase) -> list[str]:
    published = (name for trial in baseline.trials for name in trial.scores)
    return list(dict.fromkeys([*published, *_get_enabled_defences(scenario.defences)]))


def _create_cost_variants(baseline: Scenario) -> dict[str, Scenario]:
    """Return `baseline` with no defence, with each defence alone, and with all."""
    names = _get_enabled_defences(baseline.defences)
    configurations: dict[str, Sequence[str]] = {"none": (), **{name: (name,) for name in names}}
    if len(names) > 1:
        configurations["all"] = names
    variants = {}
    for configuration, enabled in configurations.items():
        disabled_keys = {
            key for name, keys in DEFENCE_KEYS.items() if name not in enabled for key in keys
        }
        defences = Defences(**baseline.defences.model_dump(exclude=disabled_keys))
        variants[configuration] = baseline.model_copy(update={"defences": defences})
    return variants


def _measure_costs(_emulation: Emulation, run: Run) -> dict[str, Any]:
    totals, fix_count = run.totals, max(run.trace.count_rows("estimates"), 1)
    return {
        "flops_per_fix": float(totals["flops"].sum() / fix_count)
        if run.header.is_estimator_counted
        else None,
        "cpu_per_fix_us": float(totals["busy_ps"].sum() / fix_count / PS_PER_S * 1e6),
        "airtime_per_fix_us": float(totals["transmit_ps"].sum() / fix_count / PS_PER_S * 1e6),
        "max_ram_bytes": int(totals["ram_bytes"].max()),
        "round_s": run.header.round_s,
    }
