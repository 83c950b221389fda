"""Text for users to print."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[str]]) -> str:
    """Formats the cells in aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
