"""Sweep planning: the product of a scenario's variants and a list of seeds."""

import json
import math
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import product
from typing import Any

from nodesim.errors import InputError
from nodesim.scenario import Scenario, load
from nodesim.scenario.overrides import parse_value, split_setting, to_builtin_copy
from nodesim.scenario.source_locations import SourceMap
from nodesim.sweeps.snapshot import Snapshot
from nodesim.sweeps.worker import Task

MAX_VARIANTS = 20_000
MAX_RUNS = 1_000_000
_TOKEN_PATTERN = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|.""", re.DOTALL)

GridSpec = Mapping[str, Iterable[Any]] | Iterable[str]


class SweepPlan:
    """A validated grid of variants."""

    def __init__(self, base: Scenario, vary: GridSpec, seeds: int | Iterable[int]) -> None:
        self.base = base
        self.vary = _parse_vary(vary)
        variant_count = math.prod(map(len, self.vary.values()))
        seed_list = range(base.seed, base.seed + seeds) if isinstance(seeds, int) else [*seeds]
        _check_size(variant_count, seeds if isinstance(seeds, int) else len(seed_list))
        self.seeds = list(dict.fromkeys(map(int, seed_list)))
        for boundary_seed in (min(self.seeds), max(self.seeds)):
            load(base, seed=boundary_seed)
        self.variants = [
            dict(zip(self.vary, values, strict=True)) for values in product(*self.vary.values())
        ]
        self.snapshot = Snapshot(base)
        self._resolved = list(map(self._resolve_variant, self.variants))

    def compute_fingerprints(self) -> dict[str, str]:
        return self.snapshot.compute_fingerprints({"--vary": json.dumps(self.vary).encode()})

    def iter_tasks(self, finished: Container[tuple[int, int]]) -> Iterator[Task]:
        """Yield tasks not in `finished`, in seed order, so an interrupted sweep covers every
        variant.
        """
        for seed, variant in product(self.seeds, range(len(self.variants))):
            if (variant, seed) not in finished:
                yield self._create_task(variant, seed)

    def get_build_tasks(self) -> list[Task]:
        """Return one task per combination of non-numeric values. Numbers need no recompilation."""
        first_variants: dict[str, int] = {}
        for variant, overrides in enumerate(self.variants):
            build_key = [
                None if type(value) in (int, float) else value for value in overrides.values()
            ]
            first_variants.setdefault(repr(build_key), variant)
        return [self._create_task(variant, self.seeds[0]) for variant in first_variants.values()]

    def _resolve_variant(self, overrides: dict[str, Any]) -> tuple[str, SourceMap]:
        """Return the scenario with `overrides`, as JSON to save memory, and its source map."""
        scenario = load(self.base, overrides)
        return self.snapshot.resolve_variant(scenario), scenario._source_map

    def _create_task(self, variant: int, seed: int) -> Task:
        text, source_map = self._resolved[variant]
        return Task(
            variant,
            seed,
            json.loads(text) | {"seed": seed},
            self.snapshot.referenced_files,
            source_map,
        )


def _parse_vary(vary: GridSpec) -> dict[str, list[Any]]:
    if isinstance(vary, Mapping):
        pairs = [
            (key, [values] if isinstance(values, str) else values) for key, values in vary.items()
        ]
    else:
        settings = (split_setting(setting, "--vary") for setting in vary)
        pairs = [(key, map(parse_value, _split_values(text))) for key, text in settings]
    grid: dict[str, list[Any]] = {}
    for key, raw_values in pairs:
        values = [_normalize_number(to_builtin_copy(value)) for value in raw_values]
        if key == "seed":
            raise InputError("--vary seed: seeds are not a variant. Use --seed FIRST --seeds N.")
        if key in grid or len(set(map(repr, values))) < len(values):
            raise InputError(f"--vary {key}: duplicate key or value. Specify each once.")
        if not values or "" in values:
            raise InputError(f"--vary {key}: a value is missing. Write KEY=A,B,C.")
        grid[key] = values
    return grid


def _normalize_number(value: Any) -> Any:
    """Convert an integral float `value` to int, so that 1e3 and 1000 are the same variant."""
    return int(value) if isinstance(value, float) and value.is_integer() and value < 1e15 else value


def _split_values(text: str) -> list[str]:
    """Split `text` at commas outside brackets and quotes."""
    values, depth = [""], 0
    for token in _TOKEN_PATTERN.findall(text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and not depth:
            values.append("")
        else:
            values[-1] += token
    return values


def _check_size(variant_count: int, seed_count: int) -> None:
    if seed_count < 1:
        raise InputError("--seeds: a sweep needs at least one seed.")
    if variant_count > MAX_VARIANTS or variant_count * seed_count > MAX_RUNS:
        raise InputError(
            f"A grid of {variant_count:,} variants with --seeds {seed_count:,} exceeds the limit "
            f"of {MAX_VARIANTS:,} variants or {MAX_RUNS:,} runs. Split the sweep."
        )
