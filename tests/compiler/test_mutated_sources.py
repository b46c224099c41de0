"""For any source, the compiler returns a program or raises an error with a source location."""

import ast
import copy
import random
import textwrap
import warnings

import pytest

from firmware_model.compiler import (
    CompileError,
    FirmwareFault,
    Options,
    PackError,
    create_zeroed,
    translate_program,
)
from tests.compiler.support import load_module
from tests.compiler.test_language import ALL_FEATURES_SOURCE

MUTANT_COUNT = 120
MUTATION_EXPRESSIONS = """
None; True; 1e999; -1e999; 1e999 - 1e999; 2 ** 4000; 10 ** 400 / 3; 1j; ...; b'x'; 'x'; (); (1, 2.0)
state; state.grid; state.grid[0]; state.entries; state.entries[0]; state.first; state.done; LIMITS
Mode; Mode.ON; Mode(7); Mode(); Square; Square.area; math; math.pi; math.inf; math.nan; divide
divide(1); step(state); free_entry(state); len(LIMITS); len(state); range(3); min(1); max(); abs()
int(math.inf); int(); float(); bool(state); Long(1, 2); round(2.5); round(state.ints[0]); sqrt(-1)
math.factorial(5); math.gcd(); math.frexp(2.0); hypot(1, 2); dot(state.ints, state.ints); norm(3)
ratio(1, 0); ratio(1.0, 2); scaled(1e30, 3); scaled(state.grid[0][0], 0.5)
floor_to_long(state.done); copy(state.ints, 0, state.ints, 1, 2); copy(1, 2, 3, 4, 5); Size(2)
state.first.area; state.first.area(1); state.entries[0].is_free(); state.__class__; state.__init__()
divide(**state); divide(*LIMITS); divide(1, value=2); 1 << -1; 1 % 0; 0.0 ** -1; (-8) ** 0.5; ~0.5
(yield); (lambda: 1)(); state is None; 1 in LIMITS; 1 in (); 1 < 2 in (3,); LIMITS[True]; LIMITS[9]
int; float; list; Vec; Mat; list[int, int]; tuple[int, ...]; tuple[()]; tuple[Vec, Entry]; Shape
Annotated[float, Frac(99)]; Annotated[float, Frac('a')]; Annotated[Vec, Size(1.5)]; int | None
Annotated[Vec, Size(10 ** 12)]; 'State'; Ref[Entry]; Ref[int]; Table[int]; list[Shape]; list['int']
"""
MUTATION_STATEMENTS = """
return; return 1, 2; return state; x: Vec; x: 1 / 0 = 2; x: Entry = state; a, b = divide(1); a, = 1,
[a, b] = 1, 2; (a, b), c = divide(1), 2; *a, b = 1, 2; x = y = divide(3); _ = state; _ += 1; x = _
assert 0; assert state, 3; assert 1, None; state += 1; state.done += 1; state.first = 0; state = 1
LIMITS[0] = 1; math.pi = 3
state.entries[0].is_free = True; x = copy(state.ints, 0, state.ints, 0, 1)
for x in range(**state): pass|for x in state: pass|for state.done in range(2): pass|while 0: pass
for a, b in state.grid: pass|for _ in enumerate(state.ints): pass|for x in range(0.5): pass
for state in range(3): pass|for x in range(1 << 70): pass|while True: pass|async def f(): pass
for a, (b, c) in enumerate(state.entries): pass
for x in range(): pass|for _, _ in enumerate(1): pass
"""


def parse_snippets(text, mode):
    lines = text.strip().splitlines()
    snippets = [
        snippet for line in lines for snippet in line.split("|" if "pass" in line else "; ")
    ]
    return [ast.parse(snippet, mode=mode).body for snippet in snippets]


EXPRESSIONS = parse_snippets(MUTATION_EXPRESSIONS, "eval")
STATEMENTS = [body[0] for body in parse_snippets(MUTATION_STATEMENTS, "exec")]


def find_slots(root, kind):
    """Yield the container and key of each AST node of type `kind` under `root`."""
    for node in ast.walk(root):
        for name, value in vars(node).items():
            is_list = type(value) is list
            container, keys = (value, range(len(value))) if is_list else (vars(node), [name])
            yield from ((container, key) for key in keys if isinstance(container[key], kind))


def generate_mutant(seed):
    rng = random.Random(seed)
    module = ast.parse(textwrap.dedent(ALL_FEATURES_SOURCE))
    # A statement inserted outside a function would run as plain Python on import.
    functions = [node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)]
    slots = [
        *find_slots(module, ast.expr),
        *(s for f in functions for s in find_slots(f, ast.stmt)),
    ]
    for container, key in rng.sample(slots, rng.choice([1, 1, 2])):
        kind, replacements = (
            (ast.stmt, STATEMENTS)
            if isinstance(container[key], ast.stmt)
            else (ast.expr, EXPRESSIONS)
        )
        existing_nodes = [
            parent[parent_key]
            for parent, parent_key in slots
            if isinstance(parent[parent_key], kind)
        ]
        container[key] = copy.deepcopy(
            rng.choice(rng.choice([replacements, replacements, existing_nodes]))
        )
    return ast.unparse(module)


def classify_mutant(directory, seed):
    try:
        with warnings.catch_warnings(action="ignore"):
            module = load_module(directory, generate_mutant(seed), f"mutant{seed}")
        step, state = module.step, create_zeroed(module.State)
    except Exception:  # rejected by Python itself
        return "not python"
    try:
        options = Options(["q16", "f32"][seed % 2], interpreted=True, iteration_limit=100)
        program = translate_program(step, (state,), options)
        program.run_block(program.create_block(state))
    except (CompileError, FirmwareFault) as error:
        failure = error
    except PackError as error:
        return "located" if error.path else "no location"
    else:
        return "runs"
    assert failure.__cause__ is None, failure
    assert failure.file.endswith(".py"), failure
    assert failure.line > 0
    return "located"


def test_mutated_sources_run_or_raise_error_with_location(tmp_path):
    outcomes = [classify_mutant(tmp_path, seed) for seed in range(MUTANT_COUNT)]
    assert set(outcomes) == {"runs", "located", "not python"}
    assert outcomes.count("located") > MUTANT_COUNT // 2


@pytest.mark.parametrize(
    "body",
    [
        "s.n = min(" + "s.n, " * 2000 + ")",
        "if s.n == 0: pass\n" + "    elif s.n: s.n = 1\n" * 200,
        "s.n = " + "-" * 300 + "s.n",
        "s.n = math.factorial(10 ** 8)",
        "s.n = ((9 ** 4000) ** 4000) ** 4000",
    ],
    ids=["arguments", "elifs", "signs", "factorial", "powers"],
)
def test_extreme_sources_are_rejected(tmp_path, body):
    source = f"@dataclass\nclass State:\n    n: int\ndef step(s: State) -> None:\n    {body}\n"
    module = load_module(tmp_path, source)
    with pytest.raises(CompileError) as exc_info:
        translate_program(module.step, (module.State(0),))
    assert exc_info.value.file == module.__file__
