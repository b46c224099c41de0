"""Three-element vectors, stored inline."""

from typing import Annotated

from firmware_model.lang import Size, Vec

type Vector = Annotated[Vec, Size(3)]


def create_zero_vector() -> Vec:
    return [0.0] * 3
