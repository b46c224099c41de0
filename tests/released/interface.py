"""Lists a name's public parameters or members."""

import dataclasses
import enum
import inspect


def list_members(value):
    """Return a function's parameters, an enum's members or a class's public attributes."""
    if inspect.isfunction(value):
        return list(inspect.signature(value).parameters)
    if isinstance(value, enum.EnumType):
        return [f"{member.name}={member.value}" for member in value]
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return []
