"""Turns a scenario's attack into its plugin, which executes the file of a user's attack."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import get_args

from nodesim.attacks import AttackPlugin
from nodesim.errors import SettingError
from nodesim.scenario.plugin_loader import load_plugin
from nodesim.scenario.registry import ATTACKS
from nodesim.scenario.schema import Scenario
from nodesim.scenario.schema.attacks import UserAttack
from nodesim.scenario.validation import find_setting_errors
lazy from nodesim.scenario.module_loader import convert_user_errors


def load_attack(scenario: Scenario, index: int) -> tuple[AttackPlugin, Path | None]:
    """Return the plugin of attack `index`, and its file unless it is bundled."""
    attack, key = scenario.attacks[index], f"attacks.{index}"
    if not isinstance(attack, UserAttack):
        return attack, None
    plugin_class = load_plugin(ATTACKS, attack.kind, f"{key}.kind", scenario.resolve_path(""))
    if not (isinstance(plugin_class, type) and issubclass(plugin_class, AttackPlugin)):
        raise SettingError(
            f"{key}.kind", f"{attack.kind} must be a subclass of nodesim.attacks.AttackPlugin"
        )
    file = scenario.resolve_path(attack.kind.rpartition(":")[0]).resolve()
    with convert_plugin_errors(file):
        return _create_plugin(plugin_class, attack, key), file


def convert_plugin_errors(user_file: Path | None) -> AbstractContextManager[None]:
    return nullcontext() if user_file is None else convert_user_errors(user_file)


def _create_plugin(plugin_class: type[AttackPlugin], attack: UserAttack, key: str) -> AttackPlugin:
    fields = plugin_class.model_fields
    values = attack.model_dump(exclude={"kind", "options"}, exclude_none=True)
    for name in values:
        if name in attack.options:
            raise SettingError(f"{key}.options.{name}", f"{key}.{name} is also set; remove one")
        if name not in fields:
            raise SettingError(
                f"{key}.{name}",
                f"{attack.kind} has no field {name}; remove the key, or derive the class from a "
                "base class in nodesim.attacks that has it",
            )
    if "kind" in fields:  # the class derives from a bundled attack
        values["kind"] = next(iter(get_args(fields["kind"].annotation)), attack.kind)
    values |= attack.options
    for error in find_setting_errors(plugin_class, values):
        name = error.key.partition(".")[0]
        is_option = name in attack.options or name not in UserAttack.model_fields
        prefix = f"{key}.options" if is_option else key
        raise SettingError(f"{prefix}.{error.key}" if name else key, error.reason)
    return plugin_class.model_validate(values)
