"""The base model of all scenario tables, and shared value types and limits."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

MAX_NODES = 50_000
MAX_DURATION_S = 100 * 86_400  # int64 picoseconds overflow after 106 days
MAX_COORDINATE_M = 1e8  # large enough for any map projection
MAX_EXTENT_M = 1e5


class SchemaModel(BaseModel):
    model_config = ConfigDict(
        defer_build=True,  # only the root model needs a validator
        extra="forbid",
        allow_inf_nan=False,
        frozen=True,
        use_attribute_docstrings=True,
    )


UnitInterval = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(ge=0, le=MAX_DURATION_S)]
Length = Annotated[float, Field(gt=0, le=MAX_EXTENT_M)]
Coordinate = Annotated[float, Field(ge=-MAX_COORDINATE_M, le=MAX_COORDINATE_M)]
Point = Annotated[list[Coordinate], Field(min_length=2, max_length=3)]
# Needs no escaping in HTML, a terminal, a spreadsheet cell or a file name.
NodeId = Annotated[str, Field(pattern=r"^\w[\w.:-]*$", max_length=64, coerce_numbers_to_str=True)]
