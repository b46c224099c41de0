"""Attack plugins that are defined outside the package."""

import re

import numpy as np
import pytest

import nodesim
from nodesim import InputError
from tests.attacks import fixtures
from tests.interface.support import run_cli

M_PER_NS = 0.299792458
SOURCE = """\
from nodesim.attacks import *


class Stretch(OutsiderRadio, LinkAttack):
    bias_m: float

    def create_rules(self, context):
        yield FrameRule(EffectKind.DELAY, shift_ns=2 * self.bias_m / 0.299792458)


class Staircase(PulsedAttack):
    step_ns: float = 4

    def create_processes(self, context):
        def delay_frame(frame):
            frame.delay(self.step_ns * (frame.time_ps // 10**12))

        for address in context.nodes:
            yield context.intercept_frames(address, delay_frame)
"""


@pytest.fixture
def write_plugin(tmp_path):
    def write_source(name, source=SOURCE):
        (tmp_path / "mine.py").write_text(source)
        return {"kind": f"{tmp_path / 'mine.py'}:{name}", "nodes": ["A2"]}

    return write_source


@pytest.fixture
def stretch(write_plugin):
    return write_plugin("Stretch") | {"options": {"bias_m": 1.5}}


def measure_bias_m(attack, **overrides):
    """Return the attacked run's ranges, and the difference of each from the clean run's."""
    attacked, clean = (
        fixtures.run_scenario(*attacks, **fixtures.NO_DEFENCES, **overrides).table("range_labels")
        for attacks in ([attack], [])
    )
    return attacked, (attacked["error_m"] - clean["error_m"]).to_numpy()


def test_rule_adds_expected_bias_within_schedule_and_is_labelled(stretch):
    ranges, bias_m = measure_bias_m(stretch | {"end_s": 3})
    is_own = (ranges["from"] == "A2") | (ranges["to"] == "A2")
    is_expected = (is_own & ranges["time_s"].is_between(2, 3)).to_numpy()
    assert is_expected.sum() >= 5
    assert bias_m == pytest.approx(1.5 * is_expected, abs=0.008)
    assert (ranges["attack"].is_not_null().to_numpy() == is_expected).all()


def test_process_adds_expected_bias_in_each_interval(write_plugin):
    attack = write_plugin("Staircase") | {"on_s": 0.5, "off_s": 0.5}
    ranges, bias_m = measure_bias_m(attack)
    time_s = ranges["time_s"].to_numpy()
    is_own = ((ranges["from"] == "A2") | (ranges["to"] == "A2")).to_numpy()
    is_expected = is_own & (time_s > 2) & (time_s % 1 < 0.5)
    assert is_expected.sum() >= 5
    assert bias_m == pytest.approx(is_expected * M_PER_NS * 4 * np.floor(time_s) / 2, abs=0.008)
    assert (ranges["attack"].is_not_null().to_numpy() == is_expected).all()


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"nodes": fixtures.ANCHORS, "share": 0.3, "chance": 0.5, "ramp_s": 1},
        {"position_m": [10, 10]},
    ],
)
def test_plugin_is_scored_like_equivalent_bundled_attack(stretch, keys):
    bundled = {"kind": "delay", "nodes": ["A2"], "delay_ns": 2 * 1.5 / M_PER_NS}
    actual, expected = (fixtures.run_scenario(each | keys) for each in (stretch, bundled))
    assert len(expected.table("tampering"))
    for table in ("tampering", "attackers", "range_labels"):
        assert actual.table(table).equals(expected.table(table))
    for section in ("detection", "security", "position"):
        assert actual.summary[section] == expected.summary[section]


def test_plugin_can_derive_from_bundled_attack(write_plugin):
    source = "from nodesim.attacks.delay import DelayAttack\nclass Mine(DelayAttack):\n"
    attack = write_plugin("Mine", source + "    delay_ns: float = 10\n")
    _, bias_m = measure_bias_m(attack | {"direction": "both"})
    assert bias_m.max() == pytest.approx(10 * M_PER_NS, abs=0.008)


def test_sweep_varies_option(stretch):
    vary = {"attacks.0.options.bias_m": [1, 3]}
    table = nodesim.sweep(fixtures.build_scenario(stretch), vary, seeds=1, jobs=1).results
    assert table["ranging.max_m"].to_list() == pytest.approx([1, 3], abs=0.2)


@pytest.mark.parametrize("vary", ["bias_m", "options.bias_m"])
def test_assessment_varies_option(stretch, vary):
    bundled = {"kind": "delay", "nodes": ["A2"], "delay_ns": 0}
    threats = [
        {"name": name, "attacks": [attack | {"start_s": 2}], "vary": key, "values": [value]}
        for name, attack, key, value in (
            ("plugin", stretch, vary, 3),
            ("bundled", bundled, "delay_ns", 6 / M_PER_NS),
        )
    ]
    scenario = fixtures.build_scenario(threats=threats, **fixtures.NO_DEFENCES)
    scores = nodesim.assess(scenario, seeds=1, tuning_seeds=1, jobs=1).scores
    actual, expected = (
        scores.filter(threat=name, defence="suspects").row(0, named=True)
        for name in ("plugin", "bundled")
    )
    assert actual["alarm_rate"] == expected["alarm_rate"] > 0.9


def test_only_planning_executes_plugin_file(write_plugin, tmp_path):
    marker = tmp_path / "executed"
    attack = write_plugin("Staircase", f"{SOURCE}\nopen({str(marker)!r}, 'w').close()\n")
    scenario = fixtures.build_scenario(attack)
    assert not marker.exists()
    first = nodesim.run(scenario, tmp_path / "run")
    marker.unlink()
    (tmp_path / "mine.py").unlink()
    for command in ("report", "explain"):
        assert run_cli(command, tmp_path / "run").status == 0
    assert not marker.exists()
    assert nodesim.run(tmp_path / "run").summary["trace_hash"] == first.summary["trace_hash"]
    assert marker.exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"options": {}}, "attacks.0.options.bias_m: missing"),
        ({"options": {"bias_m": True}}, "attacks.0.options.bias_m: got true"),
        ({"options": {"bias_m": 1, "bias": 1}}, "options.bias: unknown key. Did you mean bias_m?"),
        ({"options": {"bias_m": 1, "start_s": 1}}, "attacks.0.start_s is also set"),
        ({"options": {"bias_m": -1}}, "mine.py:8: ValueError: FrameRule: shift_ns=-6.67"),
        ({"nodes": None}, "attacks.0.nodes: missing. Add this key."),
        ({"nodes": ["B7"]}, "no node 'B7'"),
        ({"direction": "to"}, "Stretch has no field direction"),
        ({"on_s": 1}, "attacks.0.off_s: off_s is required with on_s"),
        ({"position_m": [1, 2, 3, 4]}, "attacks.0.position_m: got [1, 2, 3, 4]"),
        ({"star_s": 1}, "attacks.0.star_s: unknown key. Did you mean start_s?"),
        ({"kind": "dealy"}, "'firmware', 'file.py:NAME'. Did you mean 'delay'?"),
    ],
)
def test_check_locates_invalid_setting(stretch, keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        nodesim.check(fixtures.build_scenario(stretch | keys))


@pytest.mark.parametrize("delay_ns", [0, 10])
def test_misspelt_frame_name_is_located(delay_ns):
    attack = {"kind": "delay", "nodes": ["A2"], "delay_ns": delay_ns, "frames": ["poll", "finale"]}
    with pytest.raises(InputError, match=r"attacks\.0\.frames\.1: .* Did you mean 'final'\?"):
        nodesim.check(fixtures.build_scenario(attack))


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ("pass\nMine = 3", "must be a subclass of nodesim.attacks.AttackPlugin"),
        ("pass\ndel Mine", "mine.py does not define Mine"),
        ("labelling = 'all'", "mine.py: ValueError: 'all' is not a valid Labelling"),
        ("def has_effect(self): 1 / 0", "mine.py:3: ZeroDivisionError"),
        ("def check_settings(self, context): 1 / 0", "mine.py:3: ZeroDivisionError"),
        ("def get_attackers(self, context): return [99]", "must return addresses from 0 to"),
        ("def create_rules(self, context): pass", "FrameRule objects, but returned NoneType"),
        ("def create_rules(self, context): yield 5", "must yield FrameRule objects, got int"),
        (
            "def create_rules(self, c): yield FrameRule(EffectKind.DELAY, cfo_ppm=1)",
            "mine.py:3: ValueError: FrameRule: cfo_ppm=1 must be 0 for EffectKind.DELAY",
        ),
        (
            "def create_rules(self, c): yield FrameRule(1, distribution=Distribution.STEERING)",
            "attacks.0.targets: missing",
        ),
        ("def create_processes(self, c): yield c.create_timeout(1)", "objects, got Timeout"),
        ("def create_processes(self, c): yield (1 / 0 for _ in 'a')", "mine.py:3: ZeroDivision"),
        (
            "def create_processes(self, c): yield (5 for _ in 'a')",
            "mine.py:3: TypeError: a process must yield SimPy events, got 5",
        ),
        (
            "def create_processes(self, c): yield c.intercept_frames(1, lambda frame: frame.x)",
            "mine.py:3: AttributeError",
        ),
    ],
)
def test_faulty_plugin_gives_located_error(write_plugin, member, message):
    source = f"from nodesim.attacks import *\nclass Mine(AttackPlugin):\n    {member}\n"
    with pytest.raises(InputError, match=re.escape(message)):
        fixtures.run_scenario(write_plugin("Mine", source))
