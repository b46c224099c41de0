"""Derived FLOP bounds, compared with the counts of executed code."""

import random
import re

import numpy as np
import pytest

from firmware_model.compiler import Options, PackError, translate_program
from firmware_model.lang import ITEM_COUNT, FlopBound, assume_fields, declare_flop_bound
from firmware_model.lang.op_counters import REAL_OP_CLASS_COUNT
from nodesim.world.processors import FLOP_WEIGHTS
from tests.compiler import random_kernels
from tests.compiler.support import find_marker_line, load_module

STATE_SOURCE = """
@dataclass
class State:
    bound: FlopBound
    count: int = 0
    size: int = 3
    is_enabled: bool = False
    x: float = 1.0
    values: Vec = field(default_factory=lambda: [1.0] * 200)

def scale_values(s: State, count: int) -> None:
    for index in range(count):
        s.values[index] *= s.x

def step(s: State) -> None:
"""


def load_step(directory, body, name="firmware"):
    return load_module(directory, STATE_SOURCE + "".join(f"    {line}\n" for line in body), name)


def run_state(module, state, weights, number_format="f64"):
    """Return the state's derived bound, and the FLOPs that one interpreted step executed."""
    program = translate_program(module.step, (state,), Options(number_format, interpreted=True))
    block = program.create_block(state)
    bound = FlopBound(block.args[0].bound.fixed, block.args[0].bound.per_item)
    program.run_block(block)
    return bound, np.dot(list(block.op_counters.counts)[:REAL_OP_CLASS_COUNT], weights)


@pytest.mark.parametrize("convention", FLOP_WEIGHTS)
@pytest.mark.parametrize("number_format", ["f64", "q16"])
@pytest.mark.parametrize(
    "body",
    [
        ["s.x = sqrt(s.x) + 1.0", "scale_values(s, 2 * s.count + s.size)"],
        ["s.x = dot(s.values, s.values, s.count) / norm(s.values, s.size)"],
        ["for row in range(s.size - 1, -1, -1):", "    for _ in range(row):", "        s.x *= 1.5"],
        ["for value in s.values:", "    s.x = exp(-value)"],
        ["scale_values(s, min(s.count, len(s.values)))"],
        ["if s.is_enabled and log(s.x) > 0.0:", "    s.x /= 3.0", "s.x *= s.x"],
        ["if s.x > 0.0:", "    s.x = exp(s.x) * 2.0", "    return", "s.x *= 3.0"],
        ["index = 0", "while index < s.count:", "    index += 1", "s.x *= s.values[index]"],
    ],
)
def test_bound_equals_executed_flops_on_the_longest_path(tmp_path, body, number_format, convention):
    module, weights = load_step(tmp_path, body), FLOP_WEIGHTS[convention]
    case = assume_fields(module.State, count=ITEM_COUNT, size=3, is_enabled=False, values=200)
    for count in (0, 1, 17):
        state = module.State(declare_flop_bound(module.step, weights, case), count)
        bound, executed_flops = run_state(module, state, weights, number_format)
        assert bound.compute_flops(count) == executed_flops


def test_bound_covers_the_most_expensive_case(tmp_path):
    module = load_step(tmp_path, ["scale_values(s, s.size - s.count)"])
    cases = [
        assume_fields(module.State, size=size, count=count) for size, count in [(7, 4), (2, 0)]
    ]
    state = module.State(declare_flop_bound(module.step, FLOP_WEIGHTS["all"], *cases))
    assert run_state(module, state, FLOP_WEIGHTS["all"])[0] == FlopBound(fixed=3)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (["for _ in range(s.size):  # here", "    s.x *= 2.0"], "iteration count is unknown"),
        (["while s.x < 9.0:  # here", "    s.x *= 2.0"], "iteration count is unknown"),
        (["s.x = norm(s.values)  # here"], "iteration count is unknown"),
        (["for _ in range(s.count):  # here", "    scale_values(s, s.count)"], "quadratic"),
    ],
)
def test_unbounded_cost_is_reported_at_its_line(tmp_path, body, reason):
    module, weights = load_step(tmp_path, body), FLOP_WEIGHTS["all"]
    case = assume_fields(module.State, count=ITEM_COUNT)
    location = re.escape(f"{module.__file__}:{find_marker_line(module)}: ")
    with pytest.raises(PackError, match=f"{location}.*{reason}"):
        run_state(module, module.State(declare_flop_bound(module.step, weights, case)), weights)


@pytest.mark.parametrize("values", [{"missing": 1}, {"fixed": 1.5}, {"fixed": range(3, 3)}])
def test_invalid_assumption_is_rejected(values):
    with pytest.raises(ValueError, match=next(iter(values))):
        assume_fields(FlopBound, **values)


def test_bounds_with_different_declarations_are_unequal():
    """Equal initial states share one packed block."""
    first, second, third = (
        declare_flop_bound(load_step, FLOP_WEIGHTS[name]) for name in ("all", "all", "paper")
    )
    assert first == second != third


def generate_integer(rng, names, depth=2):
    if depth == 0 or rng.random() < 0.4:
        return rng.choice([*names, *names, "s.size", "0", "1", "2", "5"])
    template = rng.choice(
        [
            *("{} + {}", "{} - {}", "{} * {}", "min({}, {})", "max({}, {})", "{} // 2", "{} % 3"),
            *("{} // 3", "{} & 3", "{} if s.is_enabled else {}", "int({} <= {})"),
        ]
    )
    return f"({template.format(*(generate_integer(rng, names, depth - 1) for _ in range(2)))})"


def generate_block(rng, names, depth=0, is_in_loop=False):
    """Return random statements whose control flow depends on integers and on declared fields."""
    lines = []
    for _ in range(rng.randint(1, 3)):
        first, second = generate_integer(rng, names), generate_integer(rng, names)
        draw = rng.random() if depth < 3 else 1.0
        if draw < 0.25:
            counter, step = f"index{depth}", rng.choice([1, 1, 2, -1])
            stop = rng.choice([second, second, "s.count"])
            lines.append(f"for {counter} in range({first}, {stop}, {step}):")
            lines += generate_block(rng, [*names, counter], depth + 1, True)
        elif draw < 0.5:
            comparison = f"{first} {rng.choice(['<', '<=', '==', '!=', '>', '>='])} {second}"
            template = rng.choice(["{}", "{}", "{} or s.x > 0.0", "s.is_enabled and not {}"])
            lines.append(f"if {template.format(comparison)}:")
            lines += generate_block(rng, names, depth + 1, is_in_loop)
            jumps = ["pass", "return", *(["break", "continue"] if is_in_loop else [])]
            lines.append(f"    {rng.choice(jumps)}")
        else:
            lines.append(rng.choice([f"limit = {first}", "s.x *= 0.5", "s.x = sqrt(s.x) + 1.0"]))
    return [f"    {line}" for line in lines] if depth else lines


def test_random_control_flow_is_within_bound(tmp_path):
    weights, bounded_count = FLOP_WEIGHTS["all"], 0
    for seed in range(150):
        rng = random.Random(seed)
        body = ["limit = 3", *generate_block(rng, ["limit"]), "scale_values(s, min(limit, 9))"]
        module = load_step(tmp_path, body, f"kernel{seed}")
        sizes = rng.choice([range(4, 5), range(6), range(-3, 4)])
        case = assume_fields(module.State, count=ITEM_COUNT, size=sizes)
        declared = declare_flop_bound(module.step, weights, case)
        try:
            for _ in range(12):
                state = module.State(
                    declared, rng.randrange(9), rng.choice(sizes), rng.random() < 0.5
                )
                bound, executed_flops = run_state(module, state, weights)
                assert executed_flops <= bound.compute_flops(state.count), seed
        except PackError:
            continue
        bounded_count += 1
    assert bounded_count > 100


@pytest.mark.parametrize("number_format", ["f32", "q16"])
def test_random_expressions_are_within_bound(tmp_path, number_format):
    weights, bounded_count = FLOP_WEIGHTS["all"], 0
    for seed in range(30):
        source = random_kernels.generate_source(seed, statement_count=3).replace(
            "    cells: list[Cell]\n", "    cells: list[Cell]\n    bound: FlopBound = None\n"
        )
        module = load_module(tmp_path, source, f"kernel{seed}")
        case = assume_fields(module.State, reals=random_kernels.ARRAY_LENGTH)
        try:
            for state_seed in range(4):
                state = random_kernels.generate_state(module, state_seed)
                state.bound = declare_flop_bound(module.step, weights, case)
                bound, executed_flops = run_state(module, state, weights, number_format)
                assert executed_flops <= bound.fixed, seed
        except PackError:
            continue
        bounded_count += 1
    assert bounded_count >= 10
