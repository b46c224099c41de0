"""Value types of the keys that select and configure a plugin."""

from typing import Annotated, Literal

from pydantic import Field, GetPydanticSchema, JsonValue

USER_PLUGIN_PATTERN = r"^.+\.py:\w+$"
USER_PLUGIN_TAG = "file.py:NAME"  # its member in a union of tables that is tagged by `kind`

UserPlugin = Annotated[str, Field(pattern=USER_PLUGIN_PATTERN)]
PluginOptions = dict[str, JsonValue]


def accept_plugin_names(*names: str) -> GetPydanticSchema:
    """Return the `Annotated` metadata that restricts a string to `names` or `file.py:NAME`."""
    annotation = Literal[*names] | UserPlugin  # type: ignore[valid-type]
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(annotation))
