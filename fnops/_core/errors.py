"""Errors that name the op in which they arose."""

import contextlib
from collections.abc import Iterator

from fnops._core.report import own_traces


class ArgumentError(ValueError):
    """A wrong shape or option. The message says what came and what to pass."""


class ArgumentTypeError(TypeError):
    """A wrong type or dtype. The message says what came and what to pass."""


@contextlib.contextmanager
def blame(name: str) -> Iterator[None]:
    """Re-raises argument errors as plain ones that start with the op's name.

    Helpers therefore need not know which op called them. Every op runs inside this, so it is also
    where `checkify` gets traces of its own.
    """
    try:
        with own_traces():
            yield
    except (ArgumentError, ArgumentTypeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{name}: {error}").with_traceback(error.__traceback__) from None
