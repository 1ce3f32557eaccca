"""Name options and commands in a message as its reader types them: in Python, or on the command line."""

from collections.abc import Iterator
from contextlib import contextmanager

from reshape_store.display import shell_word

# The options whose names do not follow from their keywords.
_OPTIONS = {"format": "--from", "client": "--scheduler"}

# It holds for the whole process, because messages are also made on the threads of pools.
_is_command_line = False


@contextmanager
def spelled_for(*, command_line: bool) -> Iterator[None]:
    """Within the block, messages name options if `command_line` is true, and otherwise keywords."""
    global _is_command_line
    before, _is_command_line = _is_command_line, command_line
    try:
        yield
    finally:
        _is_command_line = before


def is_command_line() -> bool:
    return _is_command_line


def flag(keyword: str) -> str:
    """The command line's option for a keyword argument."""
    return _OPTIONS.get(keyword, f"--{keyword.replace('_', '-')}")


def option(keyword: str, value: object = None) -> str:
    """An option's name, with its value if one is given: `--from raw`, or `format='raw'`."""
    if not _is_command_line:
        return f"{keyword}=" if value is None else f"{keyword}={value!r}"
    name = flag(keyword)
    return name if value is None or value is True else f"{name} {shell_word(str(value))}"


def option_name(keyword: str) -> str:
    """An option's name as the subject of a sentence: `--from`, or `format`."""
    return option(keyword).rstrip("=")


def command(name: str) -> str:
    """The name of a command that is also a function: `reshape-store convert`, or `rs.convert`."""
    return f"reshape-store {name}" if _is_command_line else f"rs.{name}"
