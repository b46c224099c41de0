"""Wraps a node's estimator in the scenario's defences."""

import math
from dataclasses import replace

from firmware_model.defences.authentication import (
    COUNTER_BYTES,
    RECORD_TAG_BYTES,
    TAG_BYTES,
)
from firmware_model.defences.estimate_checks import (
    DISABLED,
    CheckedEstimator,
    EstimateChecker,
    LinkState,
    SubjectLinks,
)
from firmware_model.defences.verification import AnchorBearing, FixVerifier
from firmware_model.estimators.common.constants import NEVER_US, NO_INDEX
from firmware_model.outputs import CHECK_WORDS, ESTIMATE_WORDS, Check
from firmware_model.port import Pose
from firmware_model.site import EstimatorInstance, Site
from nodesim.errors import SettingError
from nodesim.planning.role_assignment import RoleAssignment
from nodesim.scenario.schema.defences import Defences

LIMIT_SIGMAS = 5
CONSISTENCY_SIGMAS = 2


def get_trailer_sizes(defences: Defences) -> tuple[int, int]:
    """Return the sizes in bytes of each frame's replay counter and authentication tag."""
    return COUNTER_BYTES * defences.replay_counters, TAG_BYTES * (defences.authentication != "off")


def get_record_tag_bytes(defences: Defences) -> int:
    return RECORD_TAG_BYTES * (defences.authentication == "end-to-end")


def check_defences(defences: Defences, assignment: RoleAssignment) -> None:
    if assignment.maps_network:
        _require_anchored_estimator(defences)
    elif assignment.resolved_estimator is None and not assignment.may_have_custom_estimator:
        require_estimator(defences)


def require_estimator(defences: Defences) -> None:
    """Reject the defences that cannot run without an estimator."""
    if defences.max_speed_mps is not None:
        raise SettingError("defences.max_speed_mps", "max_speed_mps requires an estimator")
    _require_anchored_estimator(defences)


def _require_anchored_estimator(defences: Defences) -> None:
    for key in ("consistency", "verifiable"):
        if getattr(defences, key):
            raise SettingError(
                f"defences.{key}",
                f"{key} checks fixes against anchors, so it requires an estimator that uses "
                "them, such as robust, vmp or track",
            )


def add_estimate_checks(
    instance: EstimatorInstance,
    defences: Defences,
    site: Site,
    subjects: tuple[int, ...],
    is_host: bool,
) -> EstimatorInstance:
    needs_verifiers = defences.consistency or defences.verifiable
    if not (needs_verifiers or defences.offset_check or defences.max_speed_mps is not None):
        return instance
    subjects, anchors = subjects if is_host else (0,), sorted(site.anchors_m)
    sigma_m = math.hypot(site.range_sigma_m or 0.0, site.anchor_sigma_m, 0.005)
    capacity = site.max_neighbours
    verifiers = [AnchorBearing() for _ in range(capacity * needs_verifiers)]
    axis_count = 2 if site.height_m is not None else site.dimensions
    checks = EstimateChecker(
        subjects=[SubjectLinks([LinkState() for _ in range(capacity)]) for _ in subjects],
        subject_index=_build_index_map(site, list(subjects)) if is_host else [],
        anchors=[
            Pose(NEVER_US, address, list(map(_to_mm, site.anchors_m[address])))
            for address in anchors
        ],
        anchor_index=_build_index_map(site, anchors),
        verifier=FixVerifier(axis_count, verifiers, [0] * len(verifiers)),
        height_mm=_to_mm(site.height_m or 0.0),
        max_age_us=round(instance.max_range_age_rounds * site.round_s * 1e6),
        reports_cfo_check=defences.offset_check,
        speed_margin_mm=_to_mm(LIMIT_SIGMAS * math.sqrt(2) * sigma_m),
        max_speed_mmps=DISABLED
        if defences.max_speed_mps is None
        else _to_mm(defences.max_speed_mps),
        consistency_limit_mm=_to_mm(defences.consistency_limit_m or CONSISTENCY_SIGMAS * sigma_m)
        if defences.consistency
        else DISABLED,
        verifiable_limit_mm=_to_mm(defences.verifiable_limit_m or LIMIT_SIGMAS * sigma_m)
        if defences.verifiable
        else DISABLED,
    )
    check_words = instance.log_words // ESTIMATE_WORDS * len(Check) * CHECK_WORDS
    return replace(
        instance,
        estimator=CheckedEstimator(instance.estimator, checks),
        log_words=instance.log_words + check_words,
    )


def _build_index_map(site: Site, addresses: list[int]) -> list[int]:
    index_by_address = {address: index for index, address in enumerate(addresses)}
    return [index_by_address.get(address, NO_INDEX) for address in range(len(site.roles))]


def _to_mm(length_m: float) -> int:
    return round(1000 * length_m)
