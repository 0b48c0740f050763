"""The protocol that number, date and boolean formats implement, and the boolean format."""

from dataclasses import dataclass
from typing import Protocol

import polars as pl

_BOOLEAN_TOKENS = [("true", "false")]
_DECLARED_BOOLEAN_TOKENS = [*_BOOLEAN_TOKENS, ("yes", "no"), ("1", "0"), ("t", "f"), ("y", "n")]


class ValueFormat(Protocol):
    """The text representation of one column's values."""

    def parse_text(self, text: pl.Series) -> pl.Series:
        """Parse strings into typed values. A string that does not match becomes null."""

    def format_values(self, values: pl.Series) -> pl.Series:
        """Format typed values as strings."""

    def get_wider_format(self) -> "ValueFormat | None":
        """Return a format that parses a superset of this one's input, such as float for integer."""


@dataclass(frozen=True)
class BooleanFormat:
    """A pair of tokens that are parsed case-insensitively and written verbatim."""

    true_text: str = "true"
    false_text: str = "false"

    def parse_text(self, text: pl.Series) -> pl.Series:
        value_by_token = {self.true_text.lower(): True, self.false_text.lower(): False}
        tokens = text.str.strip_chars().str.to_lowercase()
        return tokens.replace_strict(value_by_token, default=None, return_dtype=pl.Boolean)

    def format_values(self, values: pl.Series) -> pl.Series:
        return values.replace_strict(
            {True: self.true_text, False: self.false_text}, return_dtype=pl.String
        )

    def get_wider_format(self) -> None:
        return None


def detect_boolean_formats(sample: list[str], *, is_declared_boolean: bool) -> list[BooleanFormat]:
    """Return the formats that match the first value of `sample`, in its letter case.

    The pairs yes/no, 1/0, t/f and y/n are considered only if `is_declared_boolean`.
    """
    token_pairs = _DECLARED_BOOLEAN_TOKENS if is_declared_boolean else _BOOLEAN_TOKENS
    example = sample[0]
    apply_case = str.upper if example.isupper() else str.title if example.istitle() else str.lower
    return [
        BooleanFormat(*map(apply_case, pair)) for pair in token_pairs if example.lower() in pair
    ]


def find_unparsed_indices(text: pl.Series, values: pl.Series) -> pl.Series:
    """Return the indices at which `text` is not null but its parsed `values` are."""
    if values.null_count() == text.null_count():
        return pl.Series(dtype=pl.get_index_type())
    return (values.is_null() & text.is_not_null()).arg_true()
