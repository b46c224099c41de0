"""Starting, resuming and replacing the sweep in a directory."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nodesim.errors import InputError
from nodesim.output import OutputDirectory, Ownership, list_scenario_inputs
from nodesim.output.manifest import hash_file
from nodesim.scenario import load
from nodesim.scenario.bundle import SCENARIO_FILE
from nodesim.sweeps.plan import SweepPlan
from nodesim.sweeps.store import MANIFEST_FILE, STATISTICS_FILE, Manifest, read_manifest
from nodesim.trace.recognition import recognize_report
from nodesim.trace.run_directory import REPORT_FILE, RESULTS_FILE, TRACE_FILE

SWEEP_KIND = "sweep"
REPLACEMENT_DIRECTORY = "unfinished-replacement"
_RESULT_FILES = (MANIFEST_FILE, RESULTS_FILE, STATISTICS_FILE)


@contextmanager
def open_sweep(
    directory: Path, plan: SweepPlan, require: list[str], *, force: bool
) -> Iterator[OutputDirectory]:
    """Start a sweep, or resume the same one. It may gain seeds, and its targets may change.

    A sweep that replaces earlier results runs in a subdirectory until it is complete.
    """
    if (directory / TRACE_FILE).exists():
        raise InputError(f"{directory}: contains a run. Choose another directory for the sweep.")
    manifest = Manifest(
        name=plan.base.name,
        vary=plan.vary,
        seeds=plan.seeds,
        require=require,
        fingerprints=plan.compute_fingerprints(),
    )
    replacement = directory / REPLACEMENT_DIRECTORY
    can_resume_replacement = _can_resume(replacement, manifest)
    if not (can_resume_replacement or (force and (directory / RESULTS_FILE).exists())):
        with _open_in_place(directory, plan, manifest, force=force) as output:
            yield output
        return
    with _create_output(directory, plan, _RESULT_FILES, force=True) as output:
        with _open_in_place(replacement, plan, manifest, force=not can_resume_replacement) as inner:
            yield inner
        for name in _RESULT_FILES:
            shutil.copyfile(replacement / name, output.stage_file(name))
        output.commit(obsolete=[REPORT_FILE])
        with OutputDirectory(replacement, SWEEP_KIND, force=True):  # prunes the other files
            (replacement / RESULTS_FILE).unlink()
        with suppress(OSError):
            replacement.rmdir()


@contextmanager
def _open_in_place(
    directory: Path, plan: SweepPlan, manifest: Manifest, *, force: bool
) -> Iterator[OutputDirectory]:
    is_resuming = not force and (directory / MANIFEST_FILE).exists()
    names = (MANIFEST_FILE, STATISTICS_FILE) if is_resuming else _RESULT_FILES
    with _create_output(directory, plan, names, force=force or is_resuming) as output:
        if is_resuming:
            _merge_manifest(read_manifest(directory), manifest, directory)
        output.write(MANIFEST_FILE, manifest.model_dump_json(indent=2))
        if force and (directory / RESULTS_FILE).exists():
            output.write(RESULTS_FILE, b"")
        output.commit(obsolete=[REPORT_FILE, STATISTICS_FILE], prune=force)
        yield output


def _create_output(
    directory: Path, plan: SweepPlan, names: tuple[str, ...], *, force: bool
) -> OutputDirectory:
    return OutputDirectory(
        directory,
        SWEEP_KIND,
        names=names,
        files=plan.snapshot.files,
        inputs=_list_inputs(plan),
        force=force,
        recognize=_recognize_files,
    )


def _list_inputs(plan: SweepPlan) -> list[Path]:
    """A varied value may name a file, so one variant is loaded for each value but the numbers."""
    variants = {
        (key, repr(value)): changes
        for changes in plan.variants
        for key, value in changes.items()
        if not isinstance(value, int | float)
    }
    scenarios = [plan.base, *(load(plan.base, changes) for changes in variants.values())]
    return list({path for scenario in scenarios for path in list_scenario_inputs(scenario)})


def _can_resume(directory: Path, manifest: Manifest) -> bool:
    try:
        earlier = read_manifest(directory)
    except InputError:
        return False
    has_same_inputs = earlier.fingerprints == manifest.fingerprints
    return has_same_inputs and set(earlier.seeds) <= set(manifest.seeds)


def _merge_manifest(earlier: Manifest, manifest: Manifest, directory: Path) -> None:
    before, now = earlier.fingerprints, manifest.fingerprints
    if changed := [name for name in before | now if before.get(name) != now.get(name)]:
        raise InputError(
            f"{directory}: contains a different sweep: {', '.join(changed)} changed since it "
            "started, so results cannot be merged. Choose another directory, or add --force to "
            "discard it."
        )
    manifest.seeds = list(dict.fromkeys(earlier.seeds + manifest.seeds))
    manifest.require = manifest.require or earlier.require


def _recognize_files(directory: Path, name: str) -> Ownership:
    """Classify a file of a sweep that was killed, or that has no output manifest."""
    try:
        fingerprints = read_manifest(directory).fingerprints
    except InputError:
        return Ownership.FOREIGN
    if name == MANIFEST_FILE:
        return Ownership.OWNED
    if name == REPORT_FILE:
        return recognize_report(directory, name)
    if name in fingerprints:
        if hash_file(directory / name) != fingerprints[name]:
            return Ownership.MODIFIED
        # Any other file may be the user's original, which an identical copy did not replace.
        return Ownership.OWNED if name == SCENARIO_FILE else Ownership.UNVERIFIED
    with (directory / name).open("rb") as stream:
        header = stream.readline(1 << 20)
    if name == RESULTS_FILE and header.startswith(b"variant,seed,"):
        return Ownership.UNVERIFIED
    if name == STATISTICS_FILE and header.endswith(b",metric,runs,mean,low,high\n"):
        return Ownership.OWNED
    return Ownership.FOREIGN
