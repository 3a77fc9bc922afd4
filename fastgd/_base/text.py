"""Tables as text."""

from collections.abc import Sequence


def format_table(table: Sequence[Sequence[str]]) -> str:
    """Text in columns: the first flush left, and the rest flush right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in table
    )
