"""Generates collision-free C identifiers that resemble the source names."""

import re
from itertools import count

# Names reserved even for fields: keywords and macros.
KEYWORDS = r"""
    auto|break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if
    |inline|int|long|register|restrict|return|short|signed|sizeof|static|struct|switch|typedef
    |union|unsigned|void|volatile|while|asm|typeof|linux|unix|bool|true|false|errno|math_errhandling
"""
# Also reserve the names declared by the C standard headers, arithmetic.h and firmware.h.
RESERVED_NAMES = rf"""
    {KEYWORDS}|main|abort|memmove|offsetof|(fabs|exp|log|floor|sqrt)f?|\w+_t|q\d+
    |NULL|NAN|EOF|INFINITY|HUGE(_VAL[FL]?)?|(U?INT\w*|SIZE|RAND|PTRDIFF|WCHAR|WINT)_(MIN|MAX|C)
    |(M|FP|MATH|EXIT|FIRMWARE)_[A-Z0-9_]*[A-Z0-9]|[a-z_]+_[if](32|64)|items_of
    |Array|ARRAY|ITEMS|INLINE|COLD|SPEND(_EACH)?|Firmware|firmware(_step|_flops|_saturations|_spend)?
"""


def to_identifier(name: str) -> str:
    ascii_name = re.sub(r"[^\x00-\x7f]", lambda match: f"u{ord(match[0]):04x}", name)
    sanitized = re.sub(r"\W+", "_", ascii_name).strip("_")
    return sanitized if sanitized[:1].isalpha() else f"n{sanitized}"


class Namespace:
    def __init__(self, reserved: str = RESERVED_NAMES) -> None:
        self.used_names: set[str] = set()
        self._reserved = re.compile(reserved, re.VERBOSE)

    def allocate_name(self, preferred_name: str) -> str:
        stem = to_identifier(preferred_name)
        candidates = (f"{stem}_{suffix}" if suffix > 1 else stem for suffix in count(1))
        names = (name + "_" * bool(self._reserved.fullmatch(name)) for name in candidates)
        name = next(name for name in names if name not in self.used_names)
        self.used_names.add(name)
        return name

    def allocate_variable(self, preferred_name: str) -> str:
        """Allocate a variable name from `preferred_name`.

        Upper-case names are reserved for macros.
        """
        name = to_identifier(preferred_name)
        return self.allocate_name(name.lower() if name.isupper() else name)
