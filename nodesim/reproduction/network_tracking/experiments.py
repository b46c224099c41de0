"""Entry point for the paper's experiments and the extended experiments."""

from nodesim.api.progress import Progress
from nodesim.reproduction.network_tracking import extended_experiments, paper
from nodesim.reproduction.network_tracking.claims import ASSUMPTIONS, CITATION, evaluate_claims
from nodesim.reproduction.results import ReproductionResult
from nodesim.reproduction.runner import run_experiments

DEFAULT_TRIALS = 20
EXPERIMENT_FUNCTIONS = (
    *(paper.run_convergence, paper.run_slow_motion, paper.run_fast_motion, paper.run_missing_links),
    *(
        paper.run_flop_counts,
        extended_experiments.run_sparse_networks,
        extended_experiments.run_delay_attacks,
        extended_experiments.run_large_network,
    ),
)


def reproduce_paper(trials: int, seed: int, progress: Progress) -> ReproductionResult:
    experiments = run_experiments(EXPERIMENT_FUNCTIONS, trials, seed, progress)
    claims = evaluate_claims({experiment.name: experiment.table for experiment in experiments})
    return ReproductionResult(CITATION, trials, seed, experiments, claims, ASSUMPTIONS)
