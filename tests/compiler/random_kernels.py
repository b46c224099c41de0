"""Generator of random programs in the firmware subset, with edge values and nested side effects."""

import random

ARRAY_LENGTH = 5
STATE_SOURCE = """
@dataclass
class Cell:
    count: int
    weight: Annotated[float, Frac(24)]
    on: bool
    pair: Annotated[Vec, Size(2)]

    def increment(self, by: int) -> int:
        self.count += by
        self.on = not self.on
        return self.count

@dataclass
class State:
    n: int
    wide: Long
    x: float
    coarse: Annotated[float, Frac(4)]
    ints: Ints
    longs: Longs
    data: Bytes
    reals: Vec
    fine: Annotated[Vec, Frac(28)]
    grid: Mat
    cells: list[Cell]

def add_to_x(s: State, by: float) -> float:
    s.x += by
    s.n ^= 1
    return s.x

def split(value: Long, x: float) -> tuple[int, float]:
    return int(value >> 7), x * 0.5
"""
_EDGE_INTS = [0, 1, -1, 2, 7, -13, 255, 31, 32, 1 << 16, (1 << 31) - 1, -(1 << 31)]
_EDGE_LONGS = [1 << 40, -(1 << 33), (1 << 63) - 1, -(1 << 63), 0xFFFFFFFF, 63, -1]
_EDGE_REALS = [0.0, 1.0, -1.0, 0.5, 0.1, -2.75, 1e-3, 3.0, 100.0, -181.0, 7.9]


def generate_state(module, seed):
    rng = random.Random(seed)

    def draw_int():
        return rng.choice([rng.choice(_EDGE_INTS), rng.randint(-999, 999)])

    def draw_reals(limit=200.0, length=ARRAY_LENGTH):
        return [rng.uniform(-limit, limit) * rng.choice([1, 0.01, 0]) for _ in range(length)]

    return module.State(
        n=draw_int(),
        wide=rng.choice(_EDGE_LONGS),
        x=rng.uniform(-9, 9),
        coarse=rng.uniform(-1e5, 1e5),
        ints=[draw_int() for _ in range(ARRAY_LENGTH)],
        longs=[rng.choice([*_EDGE_LONGS, rng.getrandbits(50)]) for _ in range(ARRAY_LENGTH)],
        data=bytearray(rng.randbytes(ARRAY_LENGTH)),
        reals=draw_reals(),
        fine=draw_reals(7.0),
        grid=[draw_reals() for _ in range(ARRAY_LENGTH)],
        cells=[
            module.Cell(draw_int(), 0.25, False, draw_reals(length=2)) for _ in range(ARRAY_LENGTH)
        ],
    )


def generate_source(seed, statement_count=25):
    generator = _SourceGenerator(random.Random(seed))
    lines = ["def step(s: State) -> None:"]
    lines += ["    i = s.n", "    w = s.wide", "    y = s.x", "    cell = s.cells[0]"]
    lines += ["    z: Annotated[float, Frac(20)] = 0.5"]
    for _ in range(statement_count):
        lines += generator.generate_statement(1, in_loop=False)
    lines += ["    s.n += i", "    s.wide ^= w", "    s.reals[0] += y + z"]
    return STATE_SOURCE + "\n" + "\n".join(lines) + "\n"


class _SourceGenerator:
    def __init__(self, rng):
        self.rng = rng
        self.loop_count = 0

    def choose_template(self, *templates):
        return self.rng.choice(templates)

    def expand_template(self, template, depth):
        generators = {
            "I": self.generate_int,
            "L": self.generate_long,
            "R": self.generate_real,
            "B": self.generate_condition,
        }
        head, *parts = template.split("{")
        for part in parts:
            placeholder, rest = part[0], part[2:]
            head += (
                self.generate_index(depth) if placeholder == "X" else generators[placeholder](depth)
            ) + rest
        return head

    def generate_expression(self, depth, leaves, branches):
        if depth <= 0 or self.rng.random() < 0.2:
            return self.expand_template(self.rng.choice(leaves), depth - 1)
        return f"({self.expand_template(self.rng.choice(branches), depth - 1)})"

    def generate_index(self, depth):
        if depth < 0:
            return str(self.rng.randrange(ARRAY_LENGTH))
        return f"{self.generate_int(depth - 1)} % {ARRAY_LENGTH}"

    def generate_int(self, depth):
        edge = self.rng.choice(_EDGE_INTS)
        leaves = ["i", "s.n", "s.ints[{X}]", "s.data[{X}]", "cell.count", f"(s.n + {edge})"]
        branches = [
            *(f"{{I}} {name} {{I}}" for name in "+-*&|^"),
            *("{I} << {I}", "{I} >> {I}", "{I} << 3", "{I} >> ({I} & 31)", "-{I}", "~{I}"),
            *("{I} // ({I} | 1)", "{I} % ({I} | 1)", "{I} // 8", "{I} % 16", "{I} // -3"),
            *("abs({I})", "min({I}, {I})", "max({I}, 3, {I})", "int({L})", "int({R})"),
            *(
                "{I} if {B} else {I}",
                "int({B})",
                "cell.increment({I})",
                "s.cells[{X}].increment(1)",
            ),
        ]
        return self.generate_expression(depth, leaves, branches)

    def generate_long(self, depth):
        edge = self.rng.choice(_EDGE_LONGS)
        leaves = ["w", "s.wide", "s.longs[{X}]", f"(s.wide ^ {edge})"]
        branches = [
            *(f"{{L}} {name} {{L}}" for name in "+-*&^"),
            *("{L} + {I}", "Long({I}) * {I}", "{L} >> {I}", "{L} << ({I} & 63)", "abs({L})"),
            *("{L} // ({L} | 1)", "{L} % ({I} | 1)", "{L} // 1000", "min({L}, {I})"),
            *("scaled({R}, 1000)", "scaled({R}, {I})", "math.floor({R})"),
        ]
        return self.generate_expression(depth, leaves, branches)

    def generate_real(self, depth):
        edge = self.rng.choice(_EDGE_REALS)
        leaves = [
            *("y", "z", "s.x", "s.coarse", "s.reals[{X}]", "s.fine[{X}]", "s.grid[{X}][{X}]"),
            *("cell.weight", "cell.pair[1]", f"(y + {edge})", f"(s.x * {edge})"),
        ]
        branches = [
            *(f"{{R}} {name} {{R}}" for name in "+-*/+-*"),
            *("-{R}", "abs({R})", "min({R}, {R})", f"max({{R}}, {edge})", "{R} ** 2"),
            *("sqrt({R})", "exp({R})", "log({R})", "hypot({R}, {R})", "hypot({R}, {R}, {R})"),
            *("float({I})", "{R} * {I}", "{R} / {I}", "{R} + {L}", "ratio({L}, {L})", "{I} / 3"),
            *("dot(s.reals, s.grid[{X}])", "dot(s.fine, s.reals, {X})", "norm(s.grid[{X}])"),
            *("{R} if {B} else {R}", "add_to_x(s, {R})"),
        ]
        return self.generate_expression(depth, leaves, branches)

    def generate_condition(self, depth):
        branches = [
            *("{I} < {I}", "{I} == {L}", "{R} >= {R}", "{R} != {R}", "{R} > 0.25", "{R} < {I}"),
            *("{B} and {B}", "{B} or {B}", "not {B}", "{I} <= {I} < {I}", "{I} in (0, 1, {I})"),
            "-1.0 < {R} <= {R}",
        ]
        return self.generate_expression(depth, ["cell.on", "(i > 0)", "(y < s.x)"], branches)

    def generate_statement(self, level, in_loop):
        indent = "    " * level
        draw = self.rng.random()
        if level < 4 and draw < 0.25:
            return self.generate_compound(level, in_loop)
        if in_loop and draw < 0.35:
            jump = self.rng.choice(["break", "continue", "continue", "return"])
            return [f"{indent}if {self.generate_condition(1)} and i & 1:", f"{indent}    {jump}"]
        template = self.choose_template(
            *("i = {I}", "w = {L}", "y = {R}", "z = {R}", "s.n += {I}", "s.wide -= {L}"),
            *("s.ints[{X}] ^= {I}", "s.longs[{X}] = {L}", "s.data[{X}] = {I} & 255"),
            *("s.reals[{X}] = {R}", "s.fine[{X}] = {R}", "s.grid[{X}][{X}] += {R}"),
            *("s.coarse = {R}", "cell.weight *= {R}", "cell = s.cells[{X}]", "cell.on = {B}"),
            *("i, y = split({L}, {R})", "s.x, y = y, s.x", "copy(s.reals, 1, s.grid[{X}], 0, {X})"),
        )
        return [indent + self.expand_template(template, 3)]

    def generate_compound(self, level, in_loop):
        indent = "    " * level
        self.loop_count += 1
        name = f"loop_var{self.loop_count}"

        def generate_block(is_loop_body):
            statements = range(self.rng.randint(1, 3))
            return [
                line
                for _ in statements
                for line in self.generate_statement(level + 1, is_loop_body)
            ]

        kind = self.rng.randrange(5)
        if kind < 2:
            lines = [f"{indent}if {self.generate_condition(2)}:", *generate_block(in_loop)]
            if kind == 1:
                lines += [f"{indent}elif {self.generate_condition(2)}:", *generate_block(in_loop)]
                lines += [f"{indent}else:", *generate_block(in_loop)]
            return lines
        if kind == 2:
            bounds = self.choose_template("{X}", "{X}, -1, -1", "{X}, 9, 3", "2, {X}, (i & 2) - 1")
            head = [
                f"{indent}for {name} in range({self.expand_template(bounds, 1)}):",
                f"{indent}    i += {name}",
            ]
        elif kind == 3:
            head = [
                f"{indent}for {name} in s.grid[{self.generate_index(1)}]:",
                f"{indent}    y -= {name}",
            ]
        else:
            head = [
                f"{indent}{name} = 0",
                f"{indent}while {name} < 3 and {self.generate_condition(2)}:",
            ]
            head.append(f"{indent}    {name} += 1")
        return [*head, *generate_block(True)]
