"""Errors that name the op in which they arose."""

import contextlib
from collections.abc import Iterator


class ArgumentError(ValueError):
    """A wrong shape or option. The message says what came and what to pass."""


class ArgumentTypeError(TypeError):
    """A wrong type or dtype. The message says what came and what to pass."""


@contextlib.contextmanager
def error_context(name: str) -> Iterator[None]:
    """Re-raises argument errors as plain ones that start with the op's name.

    Helpers therefore need not know which op called them.
    """
    try:
        yield
    except (ArgumentError, ArgumentTypeError) as error:
        builtin = ValueError if isinstance(error, ValueError) else TypeError
        raise builtin(f"{name}: {error}").with_traceback(error.__traceback__) from None
