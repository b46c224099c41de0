"""The `process` attack."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from nodesim.attacks.context import AttackContext, ProcessGenerator
from nodesim.attacks.plugin import AttackPlugin, Labelling


class ProcessAttack(AttackPlugin):
    """A custom attacker: one SimPy process for each of `nodes`."""

    kind: Literal["process"]
    script: Annotated[str, Field(pattern=r"^.+\.py:\w+$")]
    """`file.py:function`, called with the simulation, the node and `options`.

    The file is executed as Python.
    """
    options: dict[str, bool | int | float | str] = {}

    labelling: ClassVar[Labelling] = Labelling.OPAQUE

    def create_processes(self, context: AttackContext) -> Iterator[ProcessGenerator]:
        script = context.load_script(self.script, "script")
        for address in context.nodes:
            yield script(context.simulation, context.get_node(address), **self.options)
