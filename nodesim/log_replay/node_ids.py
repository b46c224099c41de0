"""Match node ids across files that spell them differently."""

import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from nodesim.datafiles import RangeLog

MAX_LISTED_IDS = 10


def normalize_id(node_id: str) -> str:
    """Remove letter case, a `0x` prefix, leading zeros and a spreadsheet's `.0` suffix."""
    folded = node_id.casefold()
    match = re.fullmatch(r"(?:0x)?0*([0-9a-f]+)(?:\.0+)?", folded)
    return match[1] if match else folded


def group_ids(node_ids: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for node_id in node_ids:
        groups[normalize_id(node_id)].append(node_id)
    return dict(groups)


def match_ids(node_ids: Iterable[str], known_ids: Iterable[str]) -> dict[str, str]:
    """Map each of `node_ids` to the known id that equals it, or else uniquely resembles it."""
    groups = group_ids(known_ids)
    matches = {}
    for node_id in node_ids:
        candidates = groups.get(normalize_id(node_id), [])
        if node_id in candidates or len(candidates) == 1:
            matches[node_id] = node_id if node_id in candidates else candidates[0]
    return matches


def match_one_to_one(node_ids: Iterable[str], known_ids: Iterable[str]) -> dict[str, str]:
    """Like `match_ids`, for `node_ids` that are distinct nodes: an exact match excludes others."""
    matches = match_ids(node_ids, known_ids)
    groups = group_ids(matches)
    return {
        node_id: known_id
        for node_id, known_id in matches.items()
        if node_id == known_id or len(groups[normalize_id(node_id)]) == 1
    }


def resolve_spellings(log: RangeLog, anchor_ids: list[str]) -> dict[str, str]:
    """Return the node id for each spelling in `log` and `anchor_ids`."""
    spellings = {node_id: node_id for node_id in (*anchor_ids, *log.ids)}
    matches = match_ids(log.ids, anchor_ids)
    if any(node_id != anchor_id for node_id, anchor_id in matches.items()):
        # Two spellings that range with each other are two nodes.
        _, codes = np.unique([matches.get(name, name) for name in log.ids], return_inverse=True)
        is_self_range = codes[log.initiator] == codes[log.responder]
        distinct = np.union1d(log.initiator[is_self_range], log.responder[is_self_range])
        distinct_ids = {log.ids[index] for index in distinct}
        spellings |= {name: matches[name] for name in matches.keys() - distinct_ids}
    return spellings


def format_ids(node_ids: Iterable[str]) -> str:
    names = list(node_ids)
    suffix = f" and {len(names) - MAX_LISTED_IDS:,} more" if len(names) > MAX_LISTED_IDS else ""
    return ", ".join(names[:MAX_LISTED_IDS]) + suffix
