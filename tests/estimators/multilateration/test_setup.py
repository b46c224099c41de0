"""The defences wrap, exactly once, an estimator that a firmware's `setup` replaces or wraps."""

import shutil

import pytest

import nodesim
from tests.estimators.multilateration.fixtures import (
    DEFENCES,
    DELAY_ATTACK,
    LMS,
    LMS_FILE,
    count_checks,
    load_scenario,
)

SOURCE = """
from dataclasses import dataclass, replace

import lms
from firmware_model.hal import Io, Work
from firmware_model.nodes import standard
from firmware_model.outputs import Output, publish_note, row_words
from firmware_model.port import Estimator, Port

LOG_WORDS = 64

@dataclass
class CheckCounter:
    inner: Estimator

    def work(self, io: Io, port: Port) -> Work:
        row, count = io.log_length, 0
        work = self.inner.work(io, port)
        while row < io.log_length:
            count += int(io.log[row] == Output.CHECK)
            row += row_words(io.log[row])
        if count > 0:
            publish_note(io, 100, count)
        return work

@dataclass
class State:
    node: standard.Node

def create_lms(site):
    return lms.PLUGIN.create_estimator(site, None, lms.Options()).estimator

def setup(node, site):
    {}

def step(io: Io, state: State) -> None:
    standard.step(io, state.node)
"""
REPLACE = "return State(replace(node, estimator=create_lms(site)))"
MUTATE = "node.estimator = create_lms(site); return State(node)"
WRAP = "return State(replace(node, estimator=CheckCounter(node.estimator)))"
OVERRIDES = {"defences": DEFENCES, "attacks": [DELAY_ATTACK | {"start_s": 1.5}]}


def load_with_setup(directory, body, estimator):
    shutil.copy(LMS_FILE, directory)
    (directory / "mine.py").write_text(SOURCE.format(body))
    return load_scenario(directory, OVERRIDES | {"nodes.sink.firmware": "mine.py:step"}, estimator)


@pytest.mark.parametrize(
    ("body", "estimator"), [(REPLACE, "robust"), (MUTATE, "robust"), (REPLACE, "none")]
)
def test_replacement_is_defended_and_named(tmp_path, body, estimator):
    scenario = load_with_setup(tmp_path, body, estimator)
    result = nodesim.run(scenario)
    expected = nodesim.run(load_scenario(tmp_path, OVERRIDES, LMS))
    assert result.summary["estimator"] == nodesim.check(scenario)["estimator"] == "mine.py:step"
    assert count_checks(result) == count_checks(expected) == [len(result.estimates)] * 5
    assert result.estimates["status"].equals(expected.estimates["status"])
    assert "rejected" in result.estimates["status"]


def test_assessment_scores_the_defences_of_a_replacement(tmp_path):
    scenario = load_with_setup(tmp_path, REPLACE, "robust")
    scores = nodesim.assess(scenario, seeds=1, tuning_seeds=2, jobs=1).scores
    attacked = scores.filter(scores["threat"] == "attacks", scores["defence"] == "verifiable")
    assert attacked["alarm_rate"].item() > 0.9


def test_wrapper_stays_outside_the_defences(tmp_path):
    result = nodesim.run(load_with_setup(tmp_path, WRAP, LMS))
    notes = result.run.trace.read_table("notes")
    assert result.summary["estimator"] == LMS
    assert count_checks(result) == [len(result.estimates)] * 5
    assert notes["value"][notes["code"] == 100].tolist() == [5] * len(result.estimates)


def test_defences_without_any_estimator_are_rejected(tmp_path):
    with pytest.raises(nodesim.InputError, match="max_speed_mps requires an estimator"):
        nodesim.check(load_with_setup(tmp_path, "return State(node)", "none"))
