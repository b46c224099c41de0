"""Exceptions raised when firmware is translated, packed or run."""


class CompileError(Exception):
    """The source is outside the firmware subset. The message suggests an alternative."""

    def __init__(self, reason: str, file: str | None = None, line: int | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.file = file
        self.line = line

    def set_location(self, file: str, line: int) -> None:
        """Set `file` and `line`, unless an inner handler has already set them."""
        if self.file is None:
            self.file, self.line = file, line

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.reason}" if self.file else self.reason


class PackError(ValueError):
    """A value cannot be stored in a field of a block."""

    def __init__(self, reason: str, path: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.path = path

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}" if self.path else self.reason


class FirmwareFault(Exception):  # noqa: N818
    """A run-time check in the firmware failed."""

    def __init__(self, reason: str, file: str, line: int) -> None:
        super().__init__(reason, file, line)
        self.reason = reason
        self.file = file
        self.line = line

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.reason}"
