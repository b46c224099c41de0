"""Installation commands for the optional dependencies. nodesim itself is not on PyPI."""


def format_install_hint(extra: str) -> str:
    """`extra` is a key of `project.optional-dependencies` in pyproject.toml."""
    return (
        f"Install the {extra} extra:\n"
        f"  in a checkout:   pip install '.[{extra}]'\n"
        f"  from a git URL:  pip install 'nodesim[{extra}] @ git+URL'\n"
        f"With uv, use `uv pip install` in place of `pip install`."
    )
