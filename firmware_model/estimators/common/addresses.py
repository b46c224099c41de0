"""Address lists and lookup tables. Runs at setup, not in firmware."""

from collections.abc import Sequence

from firmware_model.estimators.common.constants import NO_INDEX
from firmware_model.site import Role, Site


def find_subjects(site: Site, subject: int | None) -> list[int]:
    """Return the nodes to locate against anchors: `subject`, else the tags, else the peers."""
    if subject is not None:
        return [subject]
    for subject_role in (Role.TAG, Role.PEER):
        if addresses := [
            address for address, role in enumerate(site.roles) if role == subject_role
        ]:
            return addresses
    raise ValueError('the site has no node to locate (no tag or peer); add one with role = "tag"')


def require_anchors(addresses: Sequence[int]) -> None:
    if not addresses:
        raise ValueError(
            'this estimator requires anchors, and the site has none; add nodes with role = "anchor"'
        )


def index_by_address(addresses: Sequence[int]) -> list[int]:
    indices = [NO_INDEX] * (max(addresses) + 1)
    for index, address in enumerate(addresses):
        indices[address] = index
    return indices
