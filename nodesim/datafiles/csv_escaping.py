"""Escaping that prevents a spreadsheet from evaluating CSV text as a formula."""

import re

FORMULA_PREFIX_REGEX = r"^([=+\-@\t\r])"


def escape_formula(cell: str) -> str:
    return re.sub(FORMULA_PREFIX_REGEX, r"'\1", cell)
