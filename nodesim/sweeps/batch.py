"""Resumable runs of any variants of a scenario, on the sweep's workers."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from nodesim.errors import GateError, InputError
from nodesim.output import OutputDirectory
from nodesim.scenario import Scenario
from nodesim.sweeps.checkpoint import Checkpoint, decode_results, encode_results, open_checkpoint
from nodesim.sweeps.local import create_scratch_directory, get_job_count, run_locally
from nodesim.sweeps.snapshot import Snapshot
from nodesim.sweeps.worker import Task

type Results = dict[str, Any]


@dataclass(frozen=True)
class RunGroup:
    """One variant on several seeds. A worker calls `measure(emulation, run, **options)`."""

    scenario: Scenario
    seeds: Sequence[int]
    measure: Callable[..., Results]
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Batch:
    snapshot: Snapshot
    checkpoint: Checkpoint | None
    jobs: int | None
    scratch_directory: str

    def run_groups(
        self, groups: Sequence[RunGroup], on_progress: Callable[[int, int], None] | None = None
    ) -> list[list[Results]]:
        """Return each group's results, by seed. A failed run raises its error."""
        earlier = self.checkpoint.earlier_payloads if self.checkpoint else {}
        keys, results, pending = {}, {}, []
        for key, task in self._iter_keyed_tasks(groups):
            keys[task.variant, task.seed] = key
            if key in earlier:
                results[task.variant, task.seed] = decode_results(earlier.pop(key))
            else:
                pending.append(task)
        jobs = get_job_count(self.jobs, len(pending))
        with closing(run_locally(iter(pending), jobs, self.scratch_directory)) as outcomes:
            for outcome in outcomes:
                if outcome.error:
                    error_type = GateError if outcome.is_gate_error else InputError
                    raise error_type(f"{outcome.error} (in the run with seed {outcome.seed})")
                payload = encode_results(outcome.metrics)
                if self.checkpoint:
                    self.checkpoint.append_record(keys[outcome.variant, outcome.seed], payload)
                # Decoded like a stored record, so that resuming cannot change a value's type.
                results[outcome.variant, outcome.seed] = decode_results(payload)
                if on_progress:
                    on_progress(len(results), len(keys))
        return [
            [results[index, seed] for seed in group.seeds] for index, group in enumerate(groups)
        ]

    def _iter_keyed_tasks(self, groups: Sequence[RunGroup]) -> Iterator[tuple[bytes, Task]]:
        variants = [json.loads(self.snapshot.resolve_variant(group.scenario)) for group in groups]
        fingerprints, files = self.snapshot.compute_fingerprints({}), self.snapshot.referenced_files
        for index, (group, variant) in enumerate(zip(groups, variants, strict=True)):
            measure = partial(group.measure, **group.options)
            source_map = group.scenario._source_map
            prefix = _hash_json([fingerprints, variant, group.measure.__name__, group.options])
            for seed in group.seeds:
                task = Task(index, seed, variant | {"seed": seed}, files, source_map, measure)
                yield _hash_json([prefix.hex(), seed]), task


@contextmanager
def open_batch(
    snapshot: Snapshot, options: Mapping[str, Any], output: OutputDirectory | None, jobs: int | None
) -> Iterator[Batch]:
    """Write the results to `output` inside the block. Until then, finished runs are kept in it."""
    fingerprint = compute_command_fingerprint(snapshot, options)
    with (
        open_checkpoint(output, fingerprint) if output else nullcontext() as checkpoint,
        create_scratch_directory() as scratch_directory,
    ):
        yield Batch(snapshot, checkpoint, jobs, scratch_directory)


def compute_command_fingerprint(snapshot: Snapshot, options: Mapping[str, Any]) -> bytes:
    """Identify a command, so that it finds its directory again without `-o`."""
    return _hash_json([snapshot.compute_fingerprints({}), sorted(options.items())])


def _hash_json(value: Any) -> bytes:
    return hashlib.sha256(json.dumps(value, default=str).encode()).digest()
