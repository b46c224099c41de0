"""Maps Python annotations and sample values to compiler types."""

import dataclasses
import inspect
import typing
from dataclasses import replace
from enum import IntEnum
from functools import cache
from typing import Annotated, Any

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler.errors import CompileError
from firmware_model.lang.host import External
from firmware_model.lang.types import Frac, Int64Marker, Size

_SUPPORTED_TYPES = "int, Long, float, bool, an IntEnum, a dataclass, bytearray, or a list of these"


def split_annotation(annotation: Any) -> tuple[Any, tuple[object, ...]]:
    """Return the base type of `annotation` and its `Annotated` markers."""
    if isinstance(annotation, typing.TypeAliasType):
        return split_annotation(annotation.__value__)
    if typing.get_origin(annotation) is Annotated:
        base_type, inner_markers = split_annotation(annotation.__origin__)
        return base_type, inner_markers + annotation.__metadata__
    return annotation, ()


def is_protocol(annotation: object) -> bool:
    return bool(getattr(annotation, "_is_protocol", False))


def resolve_type_hints(owner: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner, include_extras=True)
    except Exception as error:  # evaluating a user's annotation may raise any exception
        raise CompileError(
            f"cannot resolve an annotation of {owner.__qualname__} ({error}); define or import "
            "its types at the top of the module"
        ) from None


@cache
def get_field_annotations(cls: type) -> dict[str, Any]:
    hints = resolve_type_hints(cls)
    return {member.name: hints[member.name] for member in dataclasses.fields(cls)}


def resolve_storage_type(
    annotation: Any,
    real: dt.Real,
    sample: object = None,
    inherited_markers: tuple[object, ...] = (),
) -> dt.Type:
    """Return the storage type of `annotation`. The value `sample` determines concrete classes."""
    base_type, markers = split_annotation(annotation)
    markers += inherited_markers
    if base_type is bool:
        return dt.BOOL
    if base_type is int:
        return dt.LONG if Int64Marker() in markers else dt.INT
    if base_type is float:
        return _resolve_real_type(real, markers)
    if base_type is bytearray or typing.get_origin(base_type) is list:
        return _resolve_array_type(base_type, markers, real, sample)
    if isinstance(base_type, type) and issubclass(base_type, IntEnum):
        return replace(dt.INT, enum=base_type)
    if External() in markers and isinstance(base_type, type):
        return dt.Reference(resolve_struct_type(base_type, real))
    if isinstance(base_type, type) and (
        dataclasses.is_dataclass(base_type) or is_protocol(base_type)
    ):
        if dataclasses.is_dataclass(sample):
            return resolve_struct_type(type(sample), real, sample)
        if is_protocol(base_type):
            raise CompileError(
                f"a field of type {base_type.__name__} requires a dataclass instance as its "
                "initial value"
            )
        return resolve_struct_type(base_type, real)
    raise CompileError(
        f"unsupported firmware type {inspect.formatannotation(base_type)}; use {_SUPPORTED_TYPES}"
    )


def _resolve_real_type(real: dt.Real, markers: tuple[object, ...]) -> dt.Real:
    bits = next((marker.bits for marker in markers if isinstance(marker, Frac)), None)
    return real if bits is None or real.fraction_bits is None else dt.make_fixed_point(bits)


def _resolve_array_type(
    base_type: Any, markers: tuple[object, ...], real: dt.Real, sample: object
) -> dt.Array:
    sizes = [marker for marker in markers if isinstance(marker, Size)]
    item_type: dt.Type = dt.BYTE
    if base_type is not bytearray:
        item_markers = (*sizes[1:], *(marker for marker in markers if isinstance(marker, Frac)))
        first_item = sample[0] if isinstance(sample, list) and sample else None
        item_type = resolve_storage_type(
            typing.get_args(base_type)[0], real, first_item, item_markers
        )
    return dt.Array(item_type, sizes[0].length if sizes else None, External() in markers)


def resolve_struct_type(cls: type, real: dt.Real, sample: object = None) -> dt.Struct:
    if not dataclasses.is_dataclass(cls):
        raise CompileError(f"{cls.__name__} is not a dataclass; decorate it with @dataclass")
    classes = _collect_concrete_classes(sample) if sample is not None else ()
    key = (cls, real, classes)
    if key not in _struct_cache:
        _struct_cache[key] = _intern_struct(
            cls, tuple(_resolve_member_types(cls, real, sample).items())
        )
    return _struct_cache[key]


_struct_cache: dict[object, dt.Struct] = {}
_classes_in_progress: list[type] = []


@cache
def _intern_struct(cls: type, members: tuple[tuple[str, dt.Type], ...]) -> dt.Struct:
    return dt.compute_struct_layout(cls, dict(members))


def _collect_concrete_classes(sample: object) -> tuple[object, ...]:
    """Return the concrete classes in `sample`, which its class alone does not determine."""
    while isinstance(sample, list) and sample:
        sample = sample[0]
    names = getattr(type(sample), "__dataclass_fields__", None)
    if names is None:
        return ()
    return (
        type(sample),
        *(_collect_concrete_classes(getattr(sample, name, None)) for name in names),
    )


def _resolve_member_types(cls: type, real: dt.Real, sample: object) -> dict[str, dt.Type]:
    if sample is None and cls in _classes_in_progress:
        raise CompileError(f"{cls.__name__} contains itself; store an index into a list instead")
    members = {}
    name = ""
    _classes_in_progress.append(cls)
    try:
        for name, annotation in get_field_annotations(cls).items():
            members[name] = resolve_storage_type(annotation, real, getattr(sample, name, None))
    except CompileError as error:
        if error.file is None:
            error.reason = f"{cls.__name__}.{name}: {error.reason}"
            _locate_field(error, cls, name)
        raise
    finally:
        _classes_in_progress.pop()
    return members


def _locate_field(error: CompileError, cls: type, name: str) -> None:
    try:
        lines, first_line = inspect.getsourcelines(cls)
    except OSError, TypeError:
        return
    declaration_offsets = (
        line_offset for line_offset, text in enumerate(lines) if text.strip().startswith(f"{name}:")
    )
    error.set_location(inspect.getfile(cls), first_line + next(declaration_offsets, 0))
