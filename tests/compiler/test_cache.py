"""Compilation cache: which changes cause recompilation, and recovery from failures."""

import io
import os
import platform
import subprocess
import sys
from functools import partial

import pytest
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_RELOC_TYPE_x64

from firmware_model.compiler import Options, build_programs, translate_program
from firmware_model.compiler.native import cache as cache_module
from firmware_model.compiler.native.building import get_object_files
from tests.compiler.support import load_module
from tests.interface.support import make_file_size_limiter

SOURCE = """
@dataclass
class Counter:
    items: Ints

@unit
def inner(counter: Counter) -> int:
    return len(counter.items) + {inner}

@dataclass
class State:
    counter: Counter
    x: float = 0.0

def step(state: State) -> int:
    state.x += 1.0
    return inner(state.counter) * {outer}
"""
RUN_SCRIPT = """
import sys
from firmware_model.compiler import build_programs, translate_program
program = translate_program(step, [State(Counter([]))])
names, block = [], program.create_block(State(Counter([])))
build_programs([program], lambda done, total, name: names.append(name))
print(program.run_block(block), bool(names), "numba" in sys.modules)
"""


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NODESIM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "code"


def create_program(directory, inner=1, outer=10, items=0, prefix="", number_format="f64"):
    module = load_module(directory, prefix + SOURCE.format(inner=inner, outer=outer))
    state = module.State(module.Counter([0] * items))
    return translate_program(module.step, (state,), Options(number_format)), state


def get_cache_keys(directory, **overrides):
    return {unit.name: unit.key for unit in create_program(directory, **overrides)[0].units}


@pytest.mark.parametrize(
    ("overrides", "recompiled"),
    [
        ({"items": 50}, set()),
        ({"prefix": "# A comment moves every line.\n\n"}, set()),
        ({"outer": 11}, {"step"}),
        ({"inner": 2}, {"inner"}),
        ({"number_format": "q16"}, {"step"}),
    ],
)
def test_change_recompiles_only_affected_unit(tmp_path, overrides, recompiled):
    before, after = get_cache_keys(tmp_path), get_cache_keys(tmp_path, **overrides)
    assert {name for name in before if before[name] != after[name]} == recompiled


def test_two_versions_of_a_unit_run_in_one_process(tmp_path):
    versions = [create_program(tmp_path, inner=inner) for inner in (1, 22)]
    build_programs(program for program, _ in versions)
    assert [program.run_block(program.create_block(state)) for program, state in versions] == [
        10,
        220,
    ]


def test_translation_is_cached_until_file_changes(tmp_path):
    program, state = create_program(tmp_path)
    assert translate_program(program.root.python_function, (state,)) is program
    path = tmp_path / "firmware.py"
    path.write_text(path.read_text().replace("* 10", "* 500"))
    edited = translate_program(program.root.python_function, (state,))
    assert edited.run_block(edited.create_block(state)) == 500


def list_entries(cache):
    return {path for path in cache.iterdir() if path.is_file()}


def create_launcher(directory):
    script = load_module(directory, SOURCE.format(inner=1, outer=10)).__file__
    with open(script, "a") as file:  # noqa: PTH123
        file.write(RUN_SCRIPT)
    return partial(subprocess.Popen, [sys.executable, script], stdout=subprocess.PIPE, text=True)


def test_cache_recovers_from_concurrent_writes_and_corruption(tmp_path, cache_directory):
    start_process = create_launcher(tmp_path)
    processes = [start_process(), start_process()]
    assert [process.communicate()[0].split()[0] for process in processes] == ["10", "10"]
    assert start_process().communicate()[0] == "10 False False\n"
    for entry in list_entries(cache_directory):
        entry.write_bytes(entry.read_bytes()[:-20] + bytes(20 * [7]))
    assert start_process().communicate()[0] == "10 True False\n"
    assert start_process().communicate()[0] == "10 False False\n"


def test_build_succeeds_with_unwritable_cache(tmp_path, cache_directory):
    cache_directory.parent.write_text("a file occupies the directory's path")
    program, state = create_program(tmp_path, outer=3)
    progress_calls = []
    build_programs([program], lambda done, total, name: progress_calls.append((done, total)))
    assert program.run_block(program.create_block(state)) == 3
    assert progress_calls == [(done, 4) for done in range(5)]


def test_full_disk_is_reported_and_cache_stays_usable(tmp_path, cache_directory):
    start_process = create_launcher(tmp_path)
    limited_process = start_process(stderr=subprocess.PIPE, preexec_fn=make_file_size_limiter(500))
    assert "free some disk space" in limited_process.communicate()[1].splitlines()[-2]
    assert not list(cache_directory.glob("*.tmp"))
    assert start_process().communicate()[0] == "10 True False\n"


def test_eviction_deletes_least_recently_used_entries_and_no_other_file(tmp_path, monkeypatch):
    store, keys = cache_module.Cache(tmp_path), [str(digit) * 40 for digit in range(4)]
    (tmp_path / "notes.txt").write_bytes(bytes(5000))
    for key in keys:
        store.write_entry(key, bytes(1000))
    for time_s, name in enumerate(["notes.txt", *keys]):
        os.utime(tmp_path / name, (time_s, time_s))
    store.read_entry(keys[0])
    monkeypatch.setattr(cache_module, "MAX_CACHE_BYTES", 2500)
    store.evict_entries()
    assert {path.name for path in tmp_path.iterdir()} == {keys[0], keys[3], "notes.txt"}


def test_a_build_enforces_the_size_limit_even_on_its_own_entries(
    tmp_path, cache_directory, monkeypatch
):
    monkeypatch.setattr(cache_module, "MAX_CACHE_BYTES", 100)
    program, state = create_program(tmp_path, outer=4)
    assert program.run_block(program.create_block(state)) == 4
    assert not list_entries(cache_directory)


def test_a_claim_excludes_other_claims_until_released(tmp_path):
    store, key = cache_module.Cache(tmp_path), "a" * 40
    with (
        store.lock_entry(key, blocking=False) as first,
        store.lock_entry(key, blocking=False) as second,
    ):
        assert (first, second) == (True, False)
    with store.lock_entry(key, blocking=False) as third:
        assert third


def test_the_engine_imports_without_fcntl():
    source = "import sys; sys.modules['fcntl'] = None; import nodesim.engine.emulation"
    subprocess.run([sys.executable, "-c", source], check=True)


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="x86-64 ELF")
def test_relocations_are_64_bit_so_sections_can_be_any_distance_apart(tmp_path):
    relocation_types = {
        relocation["r_info_type"]
        for content in get_object_files(create_program(tmp_path)[0].units, None).values()
        for section in ELFFile(io.BytesIO(content)).iter_sections("SHT_RELA")
        for relocation in section.iter_relocations()
    }
    allowed_types = {ENUM_RELOC_TYPE_x64[name] for name in ("R_X86_64_64", "R_X86_64_PC64")}
    assert relocation_types
    assert relocation_types <= allowed_types
