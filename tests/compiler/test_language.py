"""Compiled code gives the same results as the same source run as plain Python."""

import copy
import math

import numpy as np
import pytest

from firmware_model.compiler import Options, PackError, create_zeroed, get_dtype, translate_program
from tests.compiler.support import load_module, run_step

ALL_FEATURES_SOURCE = """
    LIMITS = (3, 9)

    class Mode(IntEnum):
        OFF = 0
        ON = 5

    class Shape(Protocol):
        def area(self) -> float: ...

    @dataclass
    class Square:
        side: float = 1.5
        @unit
        def area(self) -> float:
            return self.side ** 2

    @dataclass
    class Strip:
        widths: Vec = field(default_factory=lambda: [1.0, 2.5, 4.0])
        def area(self) -> float:
            total = 0
            for width in self.widths:
                total += width
            return total

    @dataclass
    class Entry:
        key: int = 0
        tags: Bytes = field(default_factory=lambda: bytearray(b"abc"))
        @property
        def is_free(self) -> bool:
            return self.key == 0

    @dataclass
    class State:
        first: Shape = field(default_factory=Square)
        second: Shape = field(default_factory=Strip)
        entries: list[Entry] = field(default_factory=lambda: [Entry(k) for k in (4, 0, 7)])
        grid: Annotated[Mat, Size(2), Size(3)] = field(
            default_factory=lambda: [[0.0] * 3, [1.0] * 3]
        )
        ints: Longs = field(default_factory=lambda: [0] * 12)
        mode: Mode = Mode.OFF
        done: bool = False

    def get_double_area(shape: Shape) -> float:
        return 2 * shape.area()

    def free_entry(state: State) -> Entry:
        for entry in state.entries:
            if entry.is_free:
                return entry
        return state.entries[0]

    def divide(value: int, by: int = 4) -> tuple[int, int]:
        return value // by, value % by

    def step(state: State) -> int:
        row = state.grid[1]
        row[0], row[2] = get_double_area(state.first), get_double_area(state.second)
        row = state.grid[0]
        row[0] = row[1] = min(dot(state.grid[1], state.grid[1]), 1e3, norm(state.grid[1], 2))
        free_entry(state).key = LIMITS[1]
        copy(state.entries[2].tags, 1, state.entries[2].tags, 0, 2)
        out = state.ints
        out[0], out[1] = divide(-7)
        out[2], out[3] = divide(by=-3, value=7)
        total = 0
        for index, entry in enumerate(state.entries):
            total += (Long(entry.key) << 36) * index
        out[4] = total
        for k in range(9, -3, -4):
            out[5] = out[5] * 10 + k
            k = 100
        out[6] = int(-2.7 + row[2]) + scaled(row[0], 1000) + math.floor(row[2] - 0.5)
        while True:
            out[7] += 1
            if out[7] in (1, 2):
                continue
            if not 0 <= out[7] < 5:
                break
            out[8] += out[7]
        state.mode = Mode.ON if state.mode is Mode.OFF else Mode(0)
        state.done = state.mode == Mode.ON and bool(out[8])
        return len(state.entries)
"""
parametrize_backend = pytest.mark.parametrize("interpreted", [False, True])


@parametrize_backend
def test_all_language_features_match_plain_python(tmp_path, interpreted):
    module = load_module(tmp_path, ALL_FEATURES_SOURCE)
    state = module.State()
    program = translate_program(module.step, (state,), Options(interpreted=interpreted))
    block = program.create_block(state)
    for _ in range(2):
        assert program.run_block(block) == module.step(state)
        assert repr(block.args[0]) == repr(state)


EDGE_CASES_SOURCE = """
    @dataclass
    class State:
        ints: Annotated[Longs, Size(9)]
        reals: Annotated[Vec, Size(7)]
        zero: float
        top: int = 2**31 - 1

    def step(s: State) -> None:
        low = s.top + 1
        s.ints[0], s.ints[1], s.ints[2] = low, s.top * s.top, low // (low + s.top)
        s.ints[3], s.ints[4] = 1 << (s.top & 63), low >> s.top
        s.ints[5], s.ints[6] = int(s.zero / s.zero), int(1e30 + s.zero)
        s.ints[7], s.ints[8] = Long(-1.0 / s.zero), Long(s.top) * s.top
        s.reals[0], s.reals[1] = sqrt(s.zero - 1.0), log(s.zero - 1.0)
        s.reals[2], s.reals[3] = exp(s.zero + 1000.0), -1.0 / s.zero
        s.reals[4] = (s.zero + 1.0 + 1e-10) - 1.0
        third = s.zero + 1 / 3
        s.reals[5] = third * 3.0 - 1.0
"""


@parametrize_backend
@pytest.mark.parametrize("number_format", ["f32", "f64"])
def test_edge_cases_have_defined_results(tmp_path, number_format, interpreted):
    module = load_module(tmp_path, EDGE_CASES_SOURCE)
    state = run_step(module, number_format=number_format, interpreted=interpreted).args[0]
    int32_max = 2**31 - 1
    assert state.ints == [
        -(2**31),
        1,
        -(2**31),
        0,
        -1,
        0,
        int32_max,
        -(2**63),
        int32_max * int32_max,
    ]
    assert state.reals[:4] == [0, -math.inf, math.inf, -math.inf]
    assert (state.reals[4] == 0) == (number_format == "f32")
    assert state.reals[5] == 0  # a fused multiply-add would leave the rounding error


def test_block_copy_is_independent_of_original(tmp_path):
    module = load_module(tmp_path, ALL_FEATURES_SOURCE)
    program = translate_program(module.step, (module.State(),))
    block = program.create_block(module.State())
    clone = block.copy()
    clone.args[0].second.widths[:] = [1.0, 1.0, 1.0]
    program.run_block(clone)
    assert clone.args[0].grid[1][2] == 6.0
    assert repr(block.args[0]) == repr(module.State())
    assert clone.get_address(clone.args[0].first) == clone.get_address(0) != block.get_address(0)


@pytest.mark.parametrize(
    ("mutation", "message"),
    [
        ("state.second.widths[1] = 4e4", r"state.second.widths\[1\]: 40000.0 does not fit in q16"),
        ("state.second.widths[1] = math.nan", r"widths\[1\]: nan does not fit"),
        ("state.entries[2].key = 1 << 31", r"state.entries\[2\].key: .* declare the field as Long"),
        ("state.ints[3] = 0.5", r"state.ints\[3\]: 0.5 is not an integer"),
        ("state.grid[1].pop()", r"state.grid\[1\]: 2 items do not match its Size\(3\)"),
        ("state.first = state.second", "state.first: expected a Square, got a Strip"),
    ],
)
def test_pack_error_names_the_invalid_field(tmp_path, mutation, message):
    module = load_module(tmp_path, ALL_FEATURES_SOURCE)
    state = module.State()
    program = translate_program(module.step, (copy.deepcopy(state),), Options("q16"))
    exec(mutation, {"state": state, "math": math})
    with pytest.raises(PackError, match=message):
        program.create_block(state)


HOST_SOURCE = """
    @dataclass
    class Counter:
        inbox: Bytes
        total: int

    def sum_inbox(counter: Counter) -> None:
        for byte in counter.inbox:
            counter.total += byte

    @dataclass
    class Slot:
        on: bool
        counter: Ref[Counter]
        entry: Long
        block: Long
        position: Annotated[Vec, Size(2)]

    @dataclass
    class Host:
        slots: Table[Slot]
        frame: Buffer

    def deliver(host: Host) -> Long:
        total = 0
        for slot in host.slots:
            copy(slot.counter.inbox, 0, host.frame, floor_to_long(slot.position[1]), 2)
            slot.on = call_entry_point(slot.entry, slot.block) == 0
            total += slot.counter.total
        return total
"""


@parametrize_backend
def test_host_code_accesses_tables_and_calls_firmware(tmp_path, interpreted):
    module = load_module(tmp_path, HOST_SOURCE)
    counter = module.Counter(bytearray(2), 0)
    firmware = translate_program(module.sum_inbox, (counter,), Options(interpreted=interpreted))
    nodes = [firmware.create_block(counter) for _ in range(2)]
    slots = np.zeros(2, get_dtype(module.Slot))
    for index, node in enumerate(nodes):
        slots[index] = (False, node.get_address(0), firmware.entry, node.address, (0, index + 0.5))
    host = translate_program(
        module.deliver, (create_zeroed(module.Host),), Options(host=True, counted=False)
    )
    block = host.create_block(create_zeroed(module.Host))
    block.args[0].slots = slots
    block.args[0].frame = np.array([1, 10, 100], np.uint8)
    assert host.run_block(block) == 11 + 110
    assert slots["on"].all()
    assert block.args[0].slots[1].counter.inbox == b"\x0a\x64"
    with pytest.raises(PackError, match=r"Host.frame: .* uint8"):
        block.args[0].frame = np.zeros(3)


def test_type_statement_aliases_keep_their_annotations(tmp_path):
    source = """
        type Precise = Annotated[float, Frac(28)]
        type Row = Annotated[list[Precise], Size(3)]
        type Matrix = Annotated[list[Row], Size(2)]
        type Pair = tuple[Precise, int]

        @dataclass
        class State:
            matrix: Matrix
            length: int

        def measure_row(row: Row) -> Pair:
            return 1e-6, len(row)

        def step(state: State) -> None:
            state.matrix[1][2], state.length = measure_row(state.matrix[0])
    """
    state = run_step(load_module(tmp_path, source), number_format="q16").args[0]
    assert state.length == 3
    assert state.matrix[1][2] == round(1e-6 * 2**28) / 2**28  # q16 would round it to 0
