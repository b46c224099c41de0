"""Property tests: loading any input returns a scenario or raises an error that names the file."""

import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from nodesim.errors import InputError
from nodesim.scenario import Scenario, load
from nodesim.scenario.builtin_scenarios import list_builtin_scenarios
from nodesim.scenario.validation import iter_nested_models

SEEDED_SETTINGS = settings(derandomize=True, deadline=None, database=None, max_examples=150)
VALID_TOML = list_builtin_scenarios()["swarm"].read_text()


def iter_keys(model, prefix=""):
    for name, field in model.model_fields.items():
        yield prefix + name
        separator = ".0." if name in ("nodes", "attacks", "events", "walls", "links") else "."
        for table in iter_nested_models(field.annotation):
            yield from iter_keys(table, prefix + name + separator)


KEYS = sorted(set(iter_keys(Scenario)))
NAMES = st.sampled_from(sorted({key.rpartition(".")[2] for key in KEYS}))
STRINGS = st.sampled_from(["delay", "waypoint", "path", "q16", "a.py:f", "a\0b", "x" * 5000, ""])
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.dates() | STRINGS,
    lambda children: st.lists(children, max_size=3) | st.dictionaries(NAMES, children, max_size=3),
    max_leaves=5,
)


def is_loaded_or_rejected_with_path(file, overrides=None):
    try:
        outcome = load(file, overrides)
    except InputError as error:
        outcome = str(error)
    return isinstance(outcome, Scenario) or outcome.startswith(str(file.parent))


@SEEDED_SETTINGS
@given(overrides=st.dictionaries(st.sampled_from(KEYS), VALUES, min_size=1, max_size=4))
def test_any_override_is_loaded_or_rejected(overrides):
    assert is_loaded_or_rejected_with_path(list_builtin_scenarios()["swarm"], overrides)


@SEEDED_SETTINGS
@given(data=st.dictionaries(NAMES, VALUES, max_size=4))
def test_any_toml_is_loaded_or_rejected(tmp_path_factory, data):
    file = tmp_path_factory.getbasetemp() / "any.toml"
    file.write_text(tomli_w.dumps(data), "utf-8")
    assert is_loaded_or_rejected_with_path(file)


@SEEDED_SETTINGS
@given(
    offset=st.integers(0, len(VALID_TOML)),
    deleted_length=st.integers(0, 20),
    inserted_text=st.text("[]{}=,.\"'#\n\r\\ a1-é", max_size=5),
)
def test_any_text_edit_is_loaded_or_rejected(
    tmp_path_factory, offset, deleted_length, inserted_text
):
    file = tmp_path_factory.getbasetemp() / "edited.toml"
    file.write_text(
        VALID_TOML[:offset] + inserted_text + VALID_TOML[offset + deleted_length :], "utf-8"
    )
    assert is_loaded_or_rejected_with_path(file)
