"""Builds the initial state of a leader, and declares the FLOP bounds of its stages."""

from firmware_model.estimators.flop_budget import get_flop_weights
from firmware_model.estimators.network.anchors import compute_anchor_rank, create_declared_pose
from firmware_model.estimators.network.flop_bounds import assume_node_step
from firmware_model.estimators.network.landmarks import LandmarkEmbedding
from firmware_model.estimators.network.leader import (
    OUTPUTS_PER_SLICE,
    LeaderEstimator,
    NetworkTracker,
)
from firmware_model.estimators.network.links import (
    PairHistory,
    create_adjacency_row,
    get_link_timeout_us,
    get_max_links,
    get_pair_index,
)
from firmware_model.estimators.network.network import Network, NodeOutput
from firmware_model.estimators.network.node import NodeState
from firmware_model.estimators.network.procrustes import ProcrustesAlignment
from firmware_model.estimators.network.protection.monitor import create_monitor
from firmware_model.estimators.network.rigidity import NodeRigidity, RigidityAnalysis
from firmware_model.estimators.network.stages import StageCost, UpdateStage
from firmware_model.estimators.network.units import compute_site_scale
from firmware_model.lang import FlopBound, assume_fields, declare_flop_bound
from firmware_model.lang.flop_bounds import Assumptions
from firmware_model.outputs import (
    ESTIMATE_WORDS,
    NOTE_WORDS,
    SUSPECT_WORDS,
    Status,
)
from firmware_model.site import EstimatorInstance, Role, Site

MAX_NODES = 2000

# These stages have only their finishing step.
_SINGLE_STEP_STAGES = (
    UpdateStage.IDLE,
    UpdateStage.EXPIRE,
    UpdateStage.PLAN,
    UpdateStage.PATHS,
    UpdateStage.BASIS,
    UpdateStage.ORTHONORMALIZE,
    UpdateStage.FACTOR,
)
_LINK_TIME_EIGHTHS = {
    UpdateStage.RIGIDITY: 8,
    UpdateStage.PREPARE: 8,
    UpdateStage.PATHS: 8,
    UpdateStage.MULTILATERATE: 8,
    UpdateStage.GROW: 8,
    UpdateStage.SWEEP: 8,
    UpdateStage.SCORE: 8,
    UpdateStage.PRODUCT: 1,
}


def create_leader_estimator(
    site: Site,
    subject: int | None,
    tracker: NetworkTracker,
    reads_pairs: bool = False,
    assumptions: Assumptions | None = None,
) -> EstimatorInstance:
    """`assumptions` declares the fields of `tracker` that its FLOP bounds depend on."""
    if subject is not None:
        raise ValueError(
            "it maps a whole network on one host, not on each node. Set `on_tags` to false."
        )
    network = _create_network(site, assumptions or {})
    if reads_pairs:
        network.pairs = [PairHistory()] * get_pair_index(len(site.roles), 0)
        network.pair_ranges_mm = [0] * len(network.pairs)
    return EstimatorInstance(
        LeaderEstimator(
            network, tracker, create_monitor(site, network.scale, network.is_absolute())
        ),
        OUTPUTS_PER_SLICE * (ESTIMATE_WORDS + SUSPECT_WORDS) + 2 * NOTE_WORDS,
    )


def get_node_count(site: Site) -> int:
    """Return the number of addresses; raise ValueError if one leader cannot map `site`."""
    if len(site.roles) > MAX_NODES:
        raise ValueError(
            f"one leader maps at most {MAX_NODES} nodes, and the site has {len(site.roles)}. Use "
            "`stress-distributed`."
        )
    if sum(role != Role.RELAY for role in site.roles) < 2:
        raise ValueError("it needs at least two nodes that are not relays. Add peers.")
    return len(site.roles)


def _declare_stage_costs(site: Site, dimensions: int, assumptions: Assumptions) -> list[StageCost]:
    weights = get_flop_weights(site)
    common = (
        assume_node_step(dimensions)
        | assume_fields(LandmarkEmbedding, pass_count=range(3 * dimensions + 1))
        | assume_fields(Network, cursor=range(len(site.roles)))
        | assumptions
    )
    costs = []
    for stage in UpdateStage:
        case = common | assume_fields(Network, stage=stage)
        visits_nodes = stage not in _SINGLE_STEP_STAGES
        visit = declare_flop_bound(LeaderEstimator._visit_node, weights, case)
        costs.append(
            StageCost(
                visit=visit if visits_nodes else FlopBound(),
                finish=declare_flop_bound(LeaderEstimator._finish_stage, weights, case),
                visits_nodes=visits_nodes,
                link_time_eighths=_LINK_TIME_EIGHTHS.get(stage, 0),
            )
        )
    return costs


def _create_network(site: Site, assumptions: Assumptions) -> Network:
    scale = compute_site_scale(site)
    addresses = range(get_node_count(site))
    anchor_rank = compute_anchor_rank(site, scale.dimensions)
    anchors = sorted(site.anchors_m) if anchor_rank else []
    node_rigidities = [
        NodeRigidity(is_anchor=bool(anchor_rank) and address in site.anchors_m)
        for address in addresses
    ]
    outputs = [NodeOutput() for _ in addresses]
    for address, output in enumerate(outputs):
        output.estimate.subject = address
    return Network(
        scale=scale,
        rigidity=RigidityAnalysis(
            scale.dimensions, node_rigidities, anchors, order=[0] * len(addresses)
        ),
        alignment=ProcrustesAlignment(scale.dimensions),
        nodes=[NodeState() for _ in addresses],
        rows=[create_adjacency_row(get_max_links(site)) for _ in addresses],
        declared_poses=[create_declared_pose(site, scale, address) for address in addresses],
        outputs=outputs,
        pair_ranges_mm=[],
        pairs=[],
        costs=_declare_stage_costs(site, scale.dimensions, assumptions),
        timeout_us=get_link_timeout_us(site, scale),
        has_known_heights=scale.dimensions < site.dimensions,
        anchor_geometry_status=Status.AMBIGUOUS
        if 0 < anchor_rank < scale.dimensions
        else Status.OK,
    )
