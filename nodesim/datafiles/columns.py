"""The recognized columns and their accepted headings."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from nodesim.errors import InputError

LENGTH_UNITS = {"m": 1, "cm": 100, "mm": 1000}
TIME_UNITS = {"s": 1, "ms": 1000, "us": 10**6, "ns": 10**9}
DATES_ONLY = 0  # sentinel divisor: the heading has no unit, so only dates are accepted


@dataclass(frozen=True)
class Column:
    name: str
    divisors: Mapping[str, int]  # by heading: the divisor from its unit to the standard unit


def _create_unit_column(prefix: str, units: Mapping[str, int]) -> Column:
    divisors = {f"{prefix}_{unit}": divisor for unit, divisor in units.items()}
    return Column(next(iter(divisors)), divisors)


TIME = Column(
    "time_s",
    {
        **_create_unit_column("time", TIME_UNITS).divisors,
        **dict.fromkeys(("time", "timestamp", "datetime"), DATES_ONLY),
    },
)
FROM = Column("from", {"from": 1})
TO = Column("to", {"to": 1})
ID = Column("id", {"id": 1})
RANGE = _create_unit_column("range", LENGTH_UNITS)
DOPPLER = _create_unit_column("doppler", {"hz": 1})
POSITION = tuple(_create_unit_column(axis, LENGTH_UNITS) for axis in "xyz")
VELOCITY = tuple(_create_unit_column(f"v{axis}", {"mps": 1}) for axis in "xyz")

KNOWN_HEADINGS = {
    heading
    for column in (TIME, FROM, TO, ID, RANGE, DOPPLER, *POSITION, *VELOCITY)
    for heading in column.divisors
}


UNIT_SPELLINGS = {
    spelling: unit
    for unit, spellings in {
        "s": "s sec secs second seconds",
        "ms": "ms msec millis milliseconds",
        "us": "us \u03bcs usec micros microseconds",
        "ns": "ns nsec nanos nanoseconds",
        "m": "m meter meters metre metres",
        "cm": "cm centimeters centimetres",
        "mm": "mm millimeters millimetres",
        "min": "min minutes",
        "km": "km",
        "ft": "ft feet",
        "in": "in inch inches",
    }.items()
    for spelling in spellings.split()
}
# Patterns of unitless headings that resemble a column. Used only for hints, never for mapping.
SIMILAR_HEADINGS = {
    TIME.name: r"t|ts|(\w+_)?(time|timestamp|stamp|elapsed|uptime)(_\w+)?",
    FROM.name: r"(tag|initiator|source|src)(_id)?",
    TO.name: r"(anchor|responder|destination|dst)(_id)?",
    ID.name: r"name|label|(node|tag|anchor)(_id|_name)?",
    RANGE.name: r"d|r|(\w+_)?(range|dist|distance)",
    POSITION[0].name: r"((pos|position|coord|true|gt|anchor|tag)_?)?x(_pos|_coord)?|easting",
    POSITION[1].name: r"((pos|position|coord|true|gt|anchor|tag)_?)?y(_pos|_coord)?|northing",
    POSITION[2].name: r"((pos|position|coord|true|gt|anchor|tag)_?)?z(_pos|_coord)?"
    r"|h|(\w+_)?(height|altitude|alt|elevation)",
}


def normalize_heading(cell: str) -> str:
    """`Range (m)`, `RANGE_M` and `range [metres]` are all `range_m`."""
    prefix, separator, suffix = re.sub(r"[\W_]+", "_", cell.casefold()).strip("_").rpartition("_")
    return prefix + separator + UNIT_SPELLINGS.get(suffix, suffix)


def split_unit(cell: str) -> tuple[str, str | None]:
    """Return the stem and the unit of a heading such as `timestamp_ms` or `rangeMm`."""
    heading = normalize_heading(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cell))
    prefix, _, suffix = heading.rpartition("_")
    return (prefix, suffix) if suffix in UNIT_SPELLINGS else (heading, None)


def suggest_heading(column: Column, cell: str) -> str | None:
    """Return the heading of `column` in the unit of `cell`, if `cell` resembles the column."""
    prefix, unit = split_unit(cell)
    if not prefix:  # a bare unit, such as `millis`
        return f"time_{unit}" if column is TIME and unit in TIME_UNITS else None
    if not re.fullmatch(SIMILAR_HEADINGS.get(column.name, ""), prefix):
        return None
    heading = f"{column.name.partition('_')[0]}_{unit}"
    return heading if heading in column.divisors else column.name


def build_heading_map(columns: Mapping[str, str]) -> dict[str, str]:
    """Map each user heading in `columns` to its standard heading. Pairs may be in either order."""
    heading_map = {}
    for left, right in columns.items():
        standard_heading, user_heading, cell = (
            normalize_heading(left),
            normalize_heading(right),
            right,
        )
        if standard_heading not in KNOWN_HEADINGS or (
            standard_heading in TIME.divisors and not TIME.divisors[standard_heading]
        ):
            standard_heading, user_heading, cell = user_heading, standard_heading, left
        if standard_heading not in KNOWN_HEADINGS:
            raise InputError(
                f"--columns: neither {left!r} nor {right!r} is a standard column name. Write "
                "pairs such as range_mm=distance,from=tag,time_ms=timestamp."
            )
        (prefix, unit), (_, file_unit) = split_unit(standard_heading), split_unit(cell)
        # Mapping one built-in heading to another is a deliberate change of unit.
        is_same_quantity = (unit in TIME_UNITS) == (file_unit in (*TIME_UNITS, "min"))
        if (
            unit
            and file_unit not in (None, unit)
            and is_same_quantity
            and user_heading not in KNOWN_HEADINGS
        ):
            matching_heading = f"{prefix}_{file_unit}"
            hint = (
                f"Write {matching_heading}={cell}"
                if matching_heading in KNOWN_HEADINGS
                else "Convert the column"
            )
            raise InputError(
                f"--columns: {left}={right} would read values in {file_unit} as {unit}. {hint}."
            )
        heading_map[user_heading] = standard_heading
    return heading_map


def parse_columns(options: Iterable[str]) -> dict[str, str]:
    """Parse `options` such as `range_mm=distance,from=tag` into a dict."""
    pairs = [pair.partition("=") for option in options for pair in option.split(",")]
    for left, equals, _ in pairs:
        if not equals:
            raise InputError(f"--columns: {left!r} is not a pair such as range_mm=distance.")
    return {left: right for left, _, right in pairs}
