"""Run-time faults and compile errors report the file, the line and the cause."""

import subprocess
import sys

import pytest

from firmware_model.compiler import CompileError, FirmwareFault
from tests.compiler.support import find_marker_line, load_module, run_step

SOURCE_TEMPLATE = """
@dataclass
class Inner:
    n: int = 0

@dataclass
class State:
    inner: Inner
    n: int
    wide: Long
    x: float
    short: Vec = field(default_factory=lambda: [1.0, 2.0])
    three: Vec = field(default_factory=lambda: [1.0, 2.0, 3.0])

SETTINGS = [1, 2]

def helper(s: State, n: int) -> int:
    return n

@unit
def work(s: State) -> None:
    {body}

def step(s: State) -> None:
    work(s)
"""


def load_firmware(tmp_path, body):
    body = body if "# here" in body else f"{body}  # here"
    return load_module(tmp_path, SOURCE_TEMPLATE.format(body=body.replace("\n", "\n    ")))


@pytest.mark.parametrize("interpreted", [False, True])
@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("s.three[s.n + 3] = 0.0", "index 3 is out of range for three, of length 3"),
        (
            "s.x = (1.0 +\n s.short[s.n - 1])  # here",
            "index -1 is out of range for short, of length 2",
        ),
        ("s.x = s.short[s.wide + (1 << 32)]", "index 4294967296 is out of range for short"),
        ("s.x = dot(s.three, s.short)", "index 2 is out of range for an array of length 2"),
        ("copy(s.three, 2, s.short, 0, 2)", "index 3 is out of range for an array of length 3"),
        ("s.n = 5 % s.n", "integer division by zero"),
        ("while True: s.n += 1", "at most 1,000 loop iterations"),
        ("for i in range(s.n + 2000): s.n += i", "at most 1,000 loop iterations"),
        ("for i in range(0, 5, s.n): s.x += 1.0", "at most 1,000 loop iterations"),
        ("assert s.n > 0, 'no {anchors}'", "an assertion failed: no {anchors}"),
    ],
)
def test_fault_reports_file_line_and_reason(tmp_path, body, reason, interpreted):
    module = load_firmware(tmp_path, body)
    with pytest.raises(FirmwareFault) as exc_info:
        run_step(module, interpreted=interpreted, iteration_limit=1000)
    assert str(exc_info.value).startswith(f"{module.__file__}:{find_marker_line(module)}: ")
    assert reason in exc_info.value.reason


def test_iteration_limit_counts_only_executed_iterations(tmp_path):
    module = load_firmware(tmp_path, "for i in range(1 << 30):\n  s.n = i\n  if i == 9: break")
    assert run_step(module, iteration_limit=1000).args[0].n == 9


def test_default_iteration_limit_allows_large_matrix_sweeps(tmp_path):
    body = "for _ in range(100):\n for i in range(1000):\n  for j in range(1000): s.wide += 1"
    assert run_step(load_firmware(tmp_path, body)).args[0].wide == 10**8


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        ("v = [0.0] * 3", "cannot allocate"),
        ("v = Inner()", "cannot allocate"),
        ("s.inner = s.inner", "assign its fields or items"),
        ("s.x = s.three[-1]", "len(items) - 1"),
        ("s.x = norm(s.three[:2])", "use copy()"),
        ("s.three.append(1.0)", "set its items by index"),
        ("s.n = s.wide", "write int(...)"),
        ("s.n = s.x", "int() or scaled()"),
        ("s.n = helper(s, s.wide)", "argument n of helper"),
        ("s.n = helper(s.inner, 1)", "argument s of helper cannot be Inner"),
        ("s.n = helper(s)", "missing a required argument"),
        ("s.wide = s.n << 32", "shift a Long"),
        ("s.x = s.x ** 3", "multiply"),
        ("s.x = s.x % 2", "requires integer operands"),
        ("s.x = math.sin(s.x)", "firmware_model.lang"),
        ("s.x = sqrt(s.x, 2)", "invalid arguments"),
        ("s.n = s.n or 3", "a if a != 0 else b"),
        ("s.n = 'a'", "not a number"),
        ("s.n = SETTINGS[0]", "store a list in the state"),
        ("s.n = s.typo", "its fields are inner, n"),
        ("s.n = typo", "'typo' is not defined"),
        ("s.n = 1 // 0", "cannot evaluate this constant"),
        ("s.wide = 1 << 64", "64-bit"),
        ("print(s.n)", "publish_note"),
        ("raise ValueError", "use assert"),
        ("work(s)", "use a loop"),
        ("if s.n: k = 1\ns.n = k  # here", "k may be unassigned"),
        ("for i in range(s.n): k = 1\ns.n = k  # here", "k may be unassigned"),
        ("k += 1", "used before assignment"),
        ("k = s.inner\nk = s.three  # here", "use another name"),
        ("__block = 1", "rename"),
        ("return 1", "expected None"),
        ("for a, b in zip(s.short, s.three): pass", "range()"),
        ("call_entry_point(s.wide, s.wide)", "lang.host"),
        ("s.n = " + " + ".join(["s.n"] * 400), "nested too deeply"),
        ("s.n = " + " + ".join(["s.n"] * 160), "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_compile_error_reports_location_and_hint(tmp_path, body, hint):
    module = load_firmware(tmp_path, body)
    with pytest.raises(CompileError) as exc_info:
        run_step(module, interpreted=True)
    assert str(exc_info.value).startswith(f"{module.__file__}:{find_marker_line(module)}: ")
    assert hint in exc_info.value.reason


@pytest.mark.parametrize(
    ("field", "step", "hint"),
    [
        (
            "name: str  # here",
            "def step(s: State) -> None: pass",
            "State.name: unsupported firmware type",
        ),
        ("n: int", "def step(s) -> None: pass  # here", "annotation for its parameter s"),
        ("n: int", "def step(s: State) -> int:\n if s.n: return 1  # here", "add a return"),
        ("n: int", "def step(s: State, t: State) -> None: pass  # here", "takes 2 arguments"),
        ("t: Table[int]", "def step(s: State) -> None: s.t[0] = 1  # here", "lang.host"),
    ],
)
def test_invalid_declaration_reports_location_and_hint(tmp_path, field, step, hint):
    module = load_module(tmp_path, f"@dataclass\nclass State:\n    {field}\n{step}\n")
    with pytest.raises(CompileError) as exc_info:
        run_step(module, interpreted=True)
    assert str(exc_info.value).startswith(f"{module.__file__}:{find_marker_line(module)}: ")
    assert hint in exc_info.value.reason


def test_pdb_shows_original_source_and_values(tmp_path):
    body = "half = s.short[0] / 2\nbreakpoint()\ns.n = 7  # here\ns.n += 1\ns.n += 1"
    module = load_firmware(tmp_path, body)
    with open(module.__file__, "a") as file:  # noqa: PTH123
        file.write(
            "from firmware_model.compiler import Options, create_zeroed, "
            "translate_program\nprogram = translate_program(step, [create_zeroed(State)], "
            "Options('q16', "
            "interpreted=True))\nprogram.run_block(program.create_block(create_zeroed(State)))\n"
        )
    session = subprocess.run(
        [sys.executable, module.__file__],
        input="next\np half, s.three, SETTINGS\nnext\np 'n is', s.n\nquit\ny\n",
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert f"{module.__file__}({find_marker_line(module)})work()\n-> s.n = 7" in session.stdout
    assert "(0.5, [1.0, 2.0, 3.0], [1, 2])" in session.stdout
    assert "('n is', 7)" in session.stdout
    assert "the debugger quit" in session.stderr


def test_breakpoints_are_ignored_when_compiled(tmp_path):
    assert run_step(load_firmware(tmp_path, "breakpoint()\ns.n = 7")).args[0].n == 7
