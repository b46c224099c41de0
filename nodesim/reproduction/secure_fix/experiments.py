"""The paper's Figures 2 to 6, and additional experiments."""

import numpy as np
import polars as pl

from nodesim.analysis.fix_reference.bounds import compute_bayesian_bound
from nodesim.analysis.fix_reference.scores import score_fixes
from nodesim.analysis.fix_reference.trials import (
    FloatArray,
    TrialConfig,
    generate_collusion_trials,
    generate_indoor_trials,
    generate_trials,
)
from nodesim.api.progress import Progress
from nodesim.report.figure import Figure, create_line_figure
from nodesim.reproduction.results import Experiment, ReproductionResult
from nodesim.reproduction.runner import run_experiments
from nodesim.reproduction.secure_fix.batch import solve_trials
from nodesim.reproduction.secure_fix.claims import ASSUMPTIONS, CITATION, evaluate_claims
from nodesim.reproduction.secure_fix.methods import (
    BOUND,
    BUNDLED_METHODS,
    OPTIMUM,
    PAPER_METHOD,
    PRACTICAL_METHODS,
    Row,
    compare_methods,
    create_row,
    create_table,
    run_method,
)
from nodesim.reproduction.secure_fix.parameter_estimation import run_parameter_estimation
from nodesim.reproduction.secure_fix.tracking import track_trials

DEFAULT_TRIALS = 1000
EXTENDED_TRIAL_COUNT = 10_000
FIGURE_5 = [TrialConfig(anchor_sigma_m=2.0 * step, attack_variance_m2=10.0) for step in range(6)]
FIGURE_6 = [
    TrialConfig(anchor_sigma_m=10.0, attack_rate=rate) for rate in (0.1, 0.3, 0.5, 0.7, 0.9)
]
# The optimum is slower than all other methods combined.
OPTIMUM_SETTINGS = (FIGURE_5[0], FIGURE_5[-1])
FLOP_BUDGETS = (700, 1000, 2000, 5000, 10_000)
TRACKED_ROUNDS = 8
CDF_PROBABILITIES = np.linspace(0, 0.99, 100)


def reproduce_paper(trials: int, seed: int, progress: Progress) -> ReproductionResult:
    functions = (
        *(run_identification, run_without_attack, sweep_anchor_error, sweep_attack_rate),
        *(
            run_under_attack,
            run_collusion,
            compare_number_formats,
            run_parameter_estimation,
            sweep_flop_budget,
            run_tracking,
        ),
    )
    experiments = run_experiments(functions, trials, seed, progress)
    claims = evaluate_claims({experiment.name: experiment.table for experiment in experiments})
    return ReproductionResult(CITATION, trials, seed, experiments, claims, ASSUMPTIONS)


def extend_trial_count(trial_count: int) -> int:
    """Increase `trial_count` for sensitive tables: one outlier in 1000 fixes changes RMSE by
    20%.
    """
    return max(trial_count, min(10 * trial_count, EXTENDED_TRIAL_COUNT))


def run_identification(trial_count: int, seed: int) -> Experiment:
    trial_count = extend_trial_count(trial_count)
    rows: list[Row] = []
    for variance_m2 in (100.0, 10.0):
        trials = generate_trials(
            TrialConfig(attack_rate=0.1, attack_variance_m2=variance_m2), trial_count, seed
        )
        rows += compare_methods(
            trials, (*BUNDLED_METHODS, PAPER_METHOD, "ELSA"), attack_variance_m2=variance_m2
        )
    label_columns = pl.col("^(attack_variance_m2|method|labels_right_share|.*_positive_rate)$")
    scores = create_table(rows).filter(pl.col("method") != BOUND).select(label_columns)
    plot_data = scores.with_columns(
        pl.col("attack_variance_m2").cast(int).cast(str),
        wrong_share=1 - pl.col("labels_right_share"),
    )
    figure = create_line_figure(
        "Anchors labelled wrongly", plot_data, "method", "wrong_share", series="attack_variance_m2"
    )
    description = (
        f"{trial_count:,} trials. One anchor in ten attacks, so flagging nobody would score 90%."
    )
    return Experiment(
        "identification", "Figure 2: naming the attackers", description, scores, [figure]
    )


def run_without_attack(trial_count: int, seed: int) -> Experiment:
    trials = generate_trials(TrialConfig(attack_rate=0.0), trial_count, seed)
    fixes = {method: run_method(method, trials) for method in (*PRACTICAL_METHODS, OPTIMUM)}
    rows = [
        create_row(method, score_fixes(trials, estimates)) for method, estimates in fixes.items()
    ]
    scores = create_table([*rows, create_row(BOUND, compute_bayesian_bound(trials))])
    errors_m = {
        method: estimates.position_m - trials.position_m for method, estimates in fixes.items()
    }
    errors_mps = {
        method: estimates.velocity_mps - trials.velocity_mps
        for method, estimates in fixes.items()
        if estimates.velocity_mps is not None
    }
    return Experiment(
        "without_attack",
        "Figures 3 and 4: position and velocity with no attack",
        "Methods that need an attack rate are told 1%.",
        scores,
        [
            _plot_error_cdf("Position error", "error_m", errors_m),
            _plot_error_cdf("Velocity error", "error_mps", errors_mps),
        ],
        scores.select("method", "rmse_m", "velocity_rmse_mps"),
    )


def sweep_anchor_error(trial_count: int, seed: int) -> Experiment:
    title = "Figure 5: position RMSE in metres as the anchors' own positions grow uncertain"
    description = (
        "Attack rate 20%, attack variance 10 m². The Bayes optimum is run at the two ends only."
    )
    return _sweep_setting("anchor_sigma_m", FIGURE_5, title, description, trial_count, seed)


def sweep_attack_rate(trial_count: int, seed: int) -> Experiment:
    title = "Figure 6: position RMSE in metres as more anchors attack"
    description = "Anchors' positions are uncertain by 10 m; attack variance 100 m²."
    return _sweep_setting("attack_rate", FIGURE_6, title, description, trial_count, seed)


def run_under_attack(trial_count: int, seed: int) -> Experiment:
    trial_count = extend_trial_count(trial_count)
    return _create_comparison(
        "under_attack",
        f"The paper's setting at an attack rate of 20%, over {trial_count:,} trials",
        "Anchors' positions are uncertain by 0.1 m; attack variance 100 m². Cold fixes in f64.",
        compare_methods(
            generate_trials(TrialConfig(), trial_count, seed), (*PRACTICAL_METHODS, OPTIMUM)
        ),
    )


def run_collusion(trial_count: int, seed: int) -> Experiment:
    trial_count = extend_trial_count(trial_count)
    return _create_comparison(
        "collusion",
        f"Three colluders who forge range and Doppler, over {trial_count:,} trials",
        "Their measurements agree on a false position 20 m away. The paper has no such attack.",
        compare_methods(
            generate_collusion_trials(trial_count, seed), (*BUNDLED_METHODS, "ELSA", "LMedS")
        ),
    )


def compare_number_formats(trial_count: int, seed: int) -> Experiment:
    trial_count = extend_trial_count(trial_count)
    trial_sets = {
        "paper": generate_trials(TrialConfig(), trial_count, seed),
        "hall": generate_indoor_trials(trial_count, seed),
    }
    rows = []
    for set_name, trials in trial_sets.items():
        for method in BUNDLED_METHODS:
            for number_format in ("f64", "q16"):
                fixes = solve_trials(method, trials.config, trials.observations, number_format)
                rows.append(
                    create_row(
                        method, score_fixes(trials, fixes), scene=set_name, format=number_format
                    )
                )
    return _create_comparison(
        "number_formats",
        f"Fixed point, at metres and at centimetres, over {trial_count:,} trials",
        "The hall is 60 x 40 m, with 3 cm of noise and 8 anchors, two of which add 0.5 to 10 m.",
        rows,
    )


def sweep_flop_budget(trial_count: int, seed: int) -> Experiment:
    trials, rows = generate_indoor_trials(trial_count, seed), []
    for budget in FLOP_BUDGETS:
        metrics = score_fixes(*track_trials("robust", trials, 1, seed, budget))
        rows.append(create_row("robust", metrics, flop_budget=budget))
    scores = create_table(rows).select("flop_budget", "rmse_m", "median_m", "p95_m", "flops")
    plot_data = scores.drop("flops").unpivot(index="flop_budget", value_name="error_m")
    figure = create_line_figure(
        "Error", plot_data, "flop_budget", "error_m", series="variable", log_x=True, log_y=True
    )
    description = (
        "A first fix by the whole estimator, unconverged or not. The budget is for one round; "
        "a fix that costs more has taken several."
    )
    return Experiment("by_budget", "robust in the hall, on a budget", description, scores, [figure])


def run_tracking(trial_count: int, seed: int) -> Experiment:
    trials = generate_trials(TrialConfig(), trial_count, seed)
    return _create_comparison(
        "tracking",
        "Tracked fixes in the paper's setting",
        f"The last of {TRACKED_ROUNDS} fixes at 20 Hz by the whole estimator, with no prior given.",
        [
            create_row(method, score_fixes(*track_trials(method, trials, TRACKED_ROUNDS, seed)))
            for method in BUNDLED_METHODS
        ],
    )


def _create_comparison(name: str, title: str, description: str, rows: list[Row]) -> Experiment:
    scores = create_table(rows)
    return Experiment(
        name, title, description, scores, summary_table=scores.drop("^(p95_m|.*_positive_rate)$")
    )


def _sweep_setting(
    key: str, settings: list[TrialConfig], title: str, description: str, trial_count: int, seed: int
) -> Experiment:
    rows: list[Row] = []
    for setting in settings:
        methods = (
            (*PRACTICAL_METHODS, OPTIMUM) if setting in OPTIMUM_SETTINGS else PRACTICAL_METHODS
        )
        rows += compare_methods(
            generate_trials(setting, trial_count, seed), methods, **{key: getattr(setting, key)}
        )
    scores = create_table(rows)
    plot_data = scores.filter(pl.col("method") != OPTIMUM).select(key, "method", "rmse_m")
    figure = create_line_figure("Position RMSE", plot_data, key, "rmse_m", series="method")
    summary_table = plot_data.pivot("method", index=key, values="rmse_m").with_columns(
        pl.exclude(key).round(2)
    )
    return Experiment(f"by_{key}", title, description, scores, [figure], summary_table)


def _plot_error_cdf(title: str, column: str, errors: dict[str, FloatArray]) -> Figure:
    curves = (
        {
            "method": method,
            column: np.quantile(np.linalg.norm(vectors, axis=1), CDF_PROBABILITIES),
            "cumulative_share": CDF_PROBABILITIES,
        }
        for method, vectors in errors.items()
    )
    data = pl.concat(map(pl.DataFrame, curves))
    return create_line_figure(
        title, data, column, "cumulative_share", series="method", markers=False
    )
