"""User-facing errors. Each message gives the location, the cause and a hint."""


class InputError(Exception):
    """A scenario, data file, firmware or option is invalid. Exit status 2."""


class GateError(Exception):
    """A user-specified requirement was not met. Exit status 1."""


class SettingError(InputError):
    """The value of a scenario key is invalid. `locate_setting_errors` adds the file and line."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(key, reason)
        self.key = key
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.key}: {self.reason}"
