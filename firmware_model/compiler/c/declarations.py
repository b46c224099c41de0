"""The C declarations other than translated functions: types, constants and helpers."""

import math
from enum import IntEnum

import numpy as np

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler.c.comments import extract_class_comments
from firmware_model.compiler.c.names import KEYWORDS, Namespace

INDENT = "    "
_C_SCALAR_TYPES = {
    "bool": "bool",
    "byte": "uint8_t",
    "int": "int32_t",
    "Long": "int64_t",
    "f32": "float",
    "f64": "double",
}
_MIN_HEX_MASK = 0xFF


def format_literal(value: int | float, number_type: dt.Type) -> str:
    """Format `value` as a C literal. An integer gets the narrowest type that can represent it."""
    if number_type == dt.BOOL:
        return "true" if value else "false"
    if number_type in (dt.F32, dt.F64):
        if not math.isfinite(value):
            return "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"
        return f"{np.float32(value)!s}f" if number_type == dt.F32 else repr(float(value))
    integer = int(value)
    if integer in (dt.INT.min_value, dt.LONG.min_value):
        return "INT32_MIN" if integer == dt.INT.min_value else "INT64_MIN"
    is_mask = integer >= _MIN_HEX_MASK and integer & (integer + 1) == 0
    digits = f"0x{integer:X}" if is_mask else str(integer)
    return digits if dt.INT.is_in_range(integer) else f"INT64_C({digits})"


class Declarations:
    """Emits each declaration on first use, after its dependencies."""

    def __init__(self) -> None:
        self.names = Namespace()
        self.public: list[str] = []  # for the header
        self.private: list[str] = []
        self.public_macros: list[str] = []
        self.private_macros: list[str] = []
        self._declared_names: dict[object, str] = {}
        self._fields: dict[dt.Struct, dict[str, str]] = {}

    def declare_constant(self, label: str, text: str, *, public: bool = False) -> str:
        if (label, text) not in self._declared_names:
            name = self._declared_names[label, text] = self.names.allocate_name(label.upper())
            value = f"({text})" if text.startswith("-") else text
            (self.public_macros if public else self.private_macros).append(
                f"#define {name} {value}"
            )
        return self._declared_names[label, text]

    def declare_enum_member(self, member: IntEnum) -> str:
        label = f"{type(member).__name__}.{member.name}"
        return self.declare_constant(label, format_literal(member.value, dt.INT), public=True)

    def get_field_name(self, struct: dt.Struct, name: str) -> str:
        self.get_type_name(struct)
        return self._fields[struct][name]

    def get_type_name(self, storage_type: dt.Type) -> str:
        """Return the C type name for `storage_type`, defining the type if necessary."""
        if isinstance(storage_type, dt.Integer | dt.Real) and storage_type.name in _C_SCALAR_TYPES:
            return _C_SCALAR_TYPES[storage_type.name]
        if isinstance(storage_type, dt.Array) and storage_type.length is None:
            return "Array"
        if storage_type not in self._declared_names:
            self._declared_names[storage_type] = self._define_type(storage_type)
        return self._declared_names[storage_type]

    def format_member(self, storage_type: dt.Type, name: str) -> str:
        if isinstance(storage_type, dt.Array) and storage_type.length is not None:
            return self.format_member(storage_type.item, f"{name}[{storage_type.length}]")
        return f"{self.get_type_name(storage_type)} {name}"

    def format_variable(self, value: dt.Type, name: str) -> str:
        """Format the declaration of `name`. A struct is held by pointer, and an array as a span."""
        if isinstance(value, dt.Struct):
            return f"{self.get_type_name(value)} *{name}"
        if isinstance(value, dt.Array):
            return f"{self.declare_span_type(value)} {name}"
        return f"{'void' if value == dt.VOID else self.get_type_name(value)} {name}"

    def declare_span_type(self, array: dt.Array) -> str:
        item = _erase_number_formats(array.item)
        if ("span", item) not in self._declared_names:
            item_name = self.get_type_name(item)
            name = self._declared_names["span", item] = self.names.allocate_name(
                f"{_to_title_case(item_name)}Span"
            )
            self.private.append(f"typedef struct {{ {item_name} *at; int32_t length; }} {name};")
        return self._declared_names["span", item]

    def declare_full_span_helper(self, array: dt.Array) -> str:
        """Return the name of the C function that converts an `Array` to its span."""
        return self._declare_span_helper(
            array, "of", "Array *array", "items_of(array), array->length"
        )

    def declare_subspan_helper(self, array: dt.Array) -> str:
        parameters = f"{self.declare_span_type(array)} all, int32_t start, int32_t count"
        return self._declare_span_helper(
            array, "part", parameters, "all.at + start, max_i32(count, 0)"
        )

    def _declare_span_helper(
        self, array: dt.Array, suffix: str, parameters: str, fields: str
    ) -> str:
        span = self.declare_span_type(array)
        if (span, suffix) not in self._declared_names:
            name = self._declared_names[span, suffix] = self.names.allocate_name(f"{span}_{suffix}")
            self.private += [
                f"INLINE {span} {name}({parameters}) {{",
                f"{INDENT}return ({span}){{{fields}}};",
                "}",
            ]
        return self._declared_names[span, suffix]

    def _define_type(self, storage_type: dt.Type) -> str:
        if isinstance(storage_type, dt.Struct):
            return self._define_struct(storage_type)
        if isinstance(storage_type, dt.Real):
            type_comment = f"/* a real number times 2^{storage_type.fraction_bits} */"
            self.public_macros.insert(0, f"typedef int32_t {storage_type.name}; {type_comment}")
            return storage_type.name
        if isinstance(storage_type, dt.Array):
            name = self.names.allocate_name(
                f"{_to_title_case(self.get_type_name(storage_type.item))}x{storage_type.length}"
            )
            self.private.append(f"typedef {self.format_member(storage_type, name)};")
            return name
        assert isinstance(storage_type, dt.ResultTuple)
        items = [
            self.format_variable(item, f"item{index};")
            for index, item in enumerate(storage_type.items)
        ]
        name = self.names.allocate_name(
            "Results" + "".join(_to_title_case(item.split()[0]) for item in items)
        )
        self.private.append(f"typedef struct {{ {' '.join(items)} }} {name};")
        return name

    def _define_struct(self, struct: dt.Struct) -> str:
        comments, field_namespace = extract_class_comments(struct.cls), Namespace(KEYWORDS)
        fields = self._fields[struct] = {}
        lines = []
        for name, member in struct.fields.items():
            fields[name] = field_namespace.allocate_variable(name)
            lines += comments.get(name, [])
            lines.append(
                f"{self.format_member(member.type, fields[name])};"
                f"{self._format_type_comment(member.type)}"
            )
        module = struct.cls.__module__.rpartition(".")[2]
        is_taken = struct.name in self.names.used_names
        name = self.names.allocate_name(
            f"{module.title()}{struct.name}" if is_taken else struct.name
        )
        body = [INDENT + line for line in lines or ["char unused; /* C has no empty structs */"]]
        self.public += [
            "",
            *comments.get("", []),
            f"typedef struct {name} {{",
            *body,
            f"}} {name};",
        ]
        return name

    def _format_type_comment(self, storage_type: dt.Type) -> str:
        """Return a C comment with the enum or item type that the field's C type omits."""
        if isinstance(storage_type, dt.Integer) and storage_type.enum is not None:
            members = [self.declare_enum_member(member) for member in storage_type.enum]
            return f" /* {members[0]}, ... */" if members else ""
        words = []
        while isinstance(storage_type, dt.Array):
            words += ["of"] if storage_type.length is None else []
            storage_type = storage_type.item
        name = self.get_type_name(storage_type)
        return f" /* {' arrays '.join(words)} {name} */" if words else ""


def _erase_number_formats(storage_type: dt.Type) -> dt.Type:
    """Return the simplest type with the same C representation as `storage_type`."""
    if isinstance(storage_type, dt.Array):
        return dt.Array(
            _erase_number_formats(storage_type.item) if storage_type.length else dt.BYTE,
            storage_type.length,
        )
    is_fixed = isinstance(storage_type, dt.Real) and storage_type.fraction_bits is not None
    return (
        dt.INT
        if is_fixed or (isinstance(storage_type, dt.Integer) and storage_type.enum)
        else storage_type
    )


def _to_title_case(type_name: str) -> str:
    return type_name[0].upper() + type_name[1:].removesuffix("_t")
