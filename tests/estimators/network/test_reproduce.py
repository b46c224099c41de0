"""The paper's claims pass or fail as the manual states."""

from nodesim.reproduction.network_tracking import paper
from nodesim.reproduction.network_tracking.claims import evaluate_claims


def test_failed_claims_match_manual():
    experiments = (
        paper.run_slow_motion,
        paper.run_fast_motion,
        paper.run_missing_links,
        paper.run_flop_counts,
    )
    tables = {
        result.name: result.table for result in (experiment(2, 5) for experiment in experiments)
    }
    failed = [claim.claim for claim in evaluate_claims(tables) if not claim.holds]
    assert failed == [
        "The UKF survives a random start",
        "A reach of 80 m leaves half of the links missing",
        "Algorithm 2 copes with that reach",
    ]
