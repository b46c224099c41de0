"""The schema of `[[attacks]]` and `[[threats]]`."""

import pkgutil
import re
from typing import Annotated, Any, Self, Union

from pydantic import Discriminator, Field, Tag

from nodesim.attacks.plugin import FrameNames, IntervalSeconds, LatencyNanoseconds, NodeIds
from nodesim.attacks.rules import Direction
from nodesim.scenario.registry import ATTACKS
from nodesim.scenario.schema.plugins import (
    USER_PLUGIN_PATTERN,
    USER_PLUGIN_TAG,
    PluginOptions,
    UserPlugin,
)
from nodesim.schema_types import Length, Point, SchemaModel, Seconds, UnitInterval


class UserAttack(SchemaModel):
    """An attack plugin of your own. Its class determines which of these keys it takes, and their
    defaults.
    """

    kind: UserPlugin
    options: PluginOptions = {}
    """The values of the plugin's own fields."""
    nodes: NodeIds | None = None
    share: UnitInterval | None = None
    start_s: Seconds | None = None
    end_s: Seconds | None = None
    on_s: IntervalSeconds | None = None
    off_s: IntervalSeconds | None = None
    ramp_s: Seconds | None = None
    targets: NodeIds | None = None
    chance: UnitInterval | None = None
    position_m: Point | None = None
    reach_m: Length | None = None
    latency_ns: LatencyNanoseconds | None = None
    frames: FrameNames | None = None
    direction: Direction | None = None

    def replace_value(self, name: str, value: float) -> Self:
        """Return a copy in which `name`, a key or an option, has `value`."""
        if name in UserAttack.model_fields and name not in self.options:
            return self.model_validate(self.model_dump() | {name: value})
        options = self.options | {name.removeprefix("options."): value}
        return self.model_validate(self.model_dump() | {"options": options})


def _get_attack_tag(attack: Any) -> str | None:
    if isinstance(attack, SchemaModel):
        attack = vars(attack)
    if not isinstance(attack, dict):
        return USER_PLUGIN_TAG  # any member reports that a table is required
    if "kind" not in attack:
        return None
    kind = str(attack["kind"])
    return USER_PLUGIN_TAG if re.match(USER_PLUGIN_PATTERN, kind) else kind


_MODELS = {kind: pkgutil.resolve_name(path) for kind, path in ATTACKS.items()}
_MEMBERS: Any = [
    Annotated[model, Tag(tag)] for tag, model in (_MODELS | {USER_PLUGIN_TAG: UserAttack}).items()
]
Attack: Any = Annotated[Union[*_MEMBERS], Discriminator(_get_attack_tag)]


class Threat(SchemaModel):
    """One row of `nodesim assess`. Other commands ignore it."""

    name: Annotated[str, Field(min_length=1, max_length=80)]
    attacks: Annotated[list[Attack], Field(min_length=1, max_length=100)]
    vary: str | None = None
    """The key of the first attack that sets its magnitude, such as `delay_ns`, or a plugin's
    option.
    """
    values: Annotated[list[float], Field(max_length=100)] = []
    """The values of that key to evaluate."""
