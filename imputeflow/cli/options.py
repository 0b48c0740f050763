"""Options shared by several commands, and their conversion to job config settings.

Each dataclass is an option group (see `expand_option_groups`). A field is None if its option
was not passed.
"""

import math
from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Annotated

from typer import Argument, Option

from imputeflow.cli.option_groups import HelpSection
from imputeflow.errors import ConfigError

RepeatedOption = list[str] | None
DataOrConfigArgument = Annotated[
    str, Argument(help="A data file or a YAML config.", metavar="DATA|CONFIG")
]
JsonFlag = Annotated[bool, Option("--json", help="Print the result as JSON.")]
QuietFlag = Annotated[bool, Option("--quiet", "-q", help="Print only warnings and errors.")]

_ALL_COLUMNS_KEY = "*"
_METHOD_SECTION = HelpSection("Method")
_TABLE_SECTION = HelpSection("Table")
_INPUT_SECTION = HelpSection("Input")
_TEMPLATE_SECTION = HelpSection("Template variables")

KindOption = Annotated[
    RepeatedOption,
    _TABLE_SECTION.make_option("COLUMN=KIND", "number, integer, label, date, identifier or text."),
]


def list_method_names() -> list[str]:
    """Return the registered method names, for shell completion."""
    from imputeflow.config.methods import get_registered_methods

    return list(get_registered_methods())


@dataclass(frozen=True)
class MethodOptions:
    """Options that select the imputation method or a saved model."""

    strategy: Annotated[
        str | None,
        _METHOD_SECTION.make_option(
            "NAME",
            "auto (the default), knn, tree, mean, interpolate, ...",
            "--strategy",
            "-s",
            autocompletion=list_method_names,
        ),
    ] = None
    k: Annotated[
        str | None,
        _METHOD_SECTION.make_option("N|auto", "Number of neighbors. Implies knn.", "--k", "-k"),
    ] = None
    value: Annotated[
        str | None, _METHOD_SECTION.make_option("VALUE", "The fill value. Implies constant.")
    ] = None
    model: Annotated[
        str | None, _METHOD_SECTION.make_option("FILE", "Impute with a saved model.")
    ] = None

    def build_strategy_settings(self) -> dict[str, object] | None:
        """Return the config's `strategy` mapping, or None if no option selects a method."""
        parameters = {
            name: _parse_scalar(text)
            for name, text in (("k", self.k), ("value", self.value))
            if text is not None
        }
        if not (self.strategy or parameters):
            return None
        implied_method = "knn" if "k" in parameters else "constant"
        return {"method": self.strategy or implied_method, **parameters}


@dataclass(frozen=True)
class TableOptions:
    """Options that describe the table, and the fit settings that apply to every method."""

    missing: Annotated[
        RepeatedOption,
        _TABLE_SECTION.make_option(
            "[COLUMN=]VALUE", "Treat a value, such as -999, as missing. Repeatable."
        ),
    ] = None
    ignore: Annotated[
        RepeatedOption,
        _TABLE_SECTION.make_option("COLUMN", "Pass a column through unchanged. Repeatable."),
    ] = None
    kind: KindOption = None
    group_by: Annotated[
        RepeatedOption,
        _TABLE_SECTION.make_option("COLUMN", "Fit within this column's groups. Repeatable."),
    ] = None
    order_by: Annotated[
        RepeatedOption, _TABLE_SECTION.make_option("COLUMN", "The time column. Repeatable.")
    ] = None
    frequency: Annotated[
        str | None,
        _TABLE_SECTION.make_option("STEP", "Insert absent rows at this step, such as 1h or 1mo."),
    ] = None
    past_only: Annotated[
        bool | None,
        _TABLE_SECTION.make_flag("--past-only", "Impute without look-ahead in --order-by."),
    ] = None
    key: Annotated[
        RepeatedOption, _TABLE_SECTION.make_option("COLUMN", "Identifies a row in the cell log.")
    ] = None
    round: Annotated[
        str | None,
        _TABLE_SECTION.make_option(
            "N|true|false", "Decimal places of imputed values; true infers them, false keeps all."
        ),
    ] = None
    infer_constraints: Annotated[
        bool | None,
        _TABLE_SECTION.make_flag(
            "--infer-constraints/--no-infer-constraints",
            "Whether auto infers the table's constraints and keeps to them.",
        ),
    ] = None
    schema: Annotated[
        str | None,
        _TABLE_SECTION.make_option("FILE", "A pandera YAML schema for the imputed table."),
    ] = None
    # Listed under "Method" in the help, but kept here because `compare` has no `MethodOptions`.
    effort: Annotated[
        str | None,
        _METHOD_SECTION.make_option(
            "LEVEL",
            "Compute budget: low, normal (the default) or high.",
            autocompletion=lambda: ["low", "normal", "high"],
        ),
    ] = None
    seed: Annotated[int | None, _METHOD_SECTION.make_option("N", "Random seed.")] = None
    threads: Annotated[
        int | None, _METHOD_SECTION.make_option("N", "Maximum number of threads.")
    ] = None

    def build_fill_settings(self) -> dict[str, object]:
        """Return the top-level config keys that these options set."""
        column_settings: dict[str, dict[str, object]] = defaultdict(dict)
        for name, kind in parse_kinds(self.kind).items():
            column_settings[name]["kind"] = kind

        sentinels = {
            name: [_parse_scalar(text) for text in texts]
            for name, texts in group_values_by_column(self.missing).items()
        }
        table_sentinels = sentinels.pop(_ALL_COLUMNS_KEY, [])
        for name, column_sentinels in sentinels.items():
            # A column's `missing` replaces the table-level one, but --missing is cumulative.
            column_settings[name]["missing"] = [*table_sentinels, *column_sentinels]

        settings = asdict(self)
        del settings["kind"]
        settings["columns"] = dict(column_settings) or None
        settings["missing"] = table_sentinels or None
        settings["frequency"] = self.frequency and _parse_scalar(self.frequency)
        settings["round"] = self.round and _parse_scalar(self.round)
        return drop_none_values(**settings)


@dataclass(frozen=True)
class InputOptions:
    """Options for parsing the input file. Most are detected from the file unless passed."""

    format: Annotated[
        str | None,
        _INPUT_SECTION.make_option("NAME", "csv, parquet, ... Default: from the extension."),
    ] = None
    not_missing: Annotated[
        RepeatedOption,
        _INPUT_SECTION.make_option(
            "[COLUMN=]VALUE", "Do not treat a value, such as NA, as missing."
        ),
    ] = None
    separator: Annotated[
        str | None,
        _INPUT_SECTION.make_option("CHAR", "Field separator: one character, tab or space."),
    ] = None
    decimal: Annotated[str | None, _INPUT_SECTION.make_option("CHAR", "Decimal separator.")] = None
    encoding: Annotated[
        str | None, _INPUT_SECTION.make_option("NAME", "Text encoding, such as cp1250.")
    ] = None
    date_format: Annotated[
        str | None, _INPUT_SECTION.make_option("FORMAT", "Date format, such as %d/%m/%Y.")
    ] = None
    header: Annotated[
        bool | None,
        _INPUT_SECTION.make_flag("--header/--no-header", "Whether the file has a header row."),
    ] = None
    names: Annotated[
        str | None, _INPUT_SECTION.make_option("A,B,C", "Column names, from left to right.")
    ] = None
    skip_lines: Annotated[
        int | None, _INPUT_SECTION.make_option("N", "Number of lines to skip before the table.")
    ] = None
    skip_footer: Annotated[
        int | None,
        _INPUT_SECTION.make_option("N", "Number of trailing rows to skip, such as totals."),
    ] = None
    pad_rows: Annotated[
        bool | None, _INPUT_SECTION.make_flag("--pad-rows", "Pad short rows with missing values.")
    ] = None
    merge_labels: Annotated[
        bool | None,
        _INPUT_SECTION.make_flag(
            "--merge-labels", "Merge categories that differ in case or spacing."
        ),
    ] = None
    sheet: Annotated[str | None, _INPUT_SECTION.make_option("NAME", "The worksheet to read.")] = (
        None
    )

    def build_input_settings(self) -> dict[str, object]:
        """Return the keys of the config's `input` mapping that these options set."""
        settings = asdict(self)
        settings["not_missing"] = group_values_by_column(self.not_missing) or None
        return drop_none_values(**settings)


@dataclass(frozen=True)
class RunContextOptions:
    """Options that supply the template variables of a config."""

    date: Annotated[
        str | None,
        _TEMPLATE_SECTION.make_option("DATE", "The value of {{ ds }}, such as 2026-01-31."),
    ] = None
    param: Annotated[
        RepeatedOption,
        _TEMPLATE_SECTION.make_option("NAME=VALUE", "Set {{ params.NAME }}. Repeatable."),
    ] = None

    def parse_params(self) -> dict[str, str]:
        """Return the `--param` values by name."""
        return _parse_key_value_pairs(
            self.param, "--param must be NAME=VALUE, such as region=north"
        )


def drop_none_values(**settings: object) -> dict[str, object]:
    """Return the keyword arguments that are not None."""
    return {key: value for key, value in settings.items() if value is not None}


def group_values_by_column(arguments: RepeatedOption) -> dict[str, list[str]]:
    """Group `[COLUMN=]VALUE` arguments by column. The key `*` stands for all columns.

    >>> group_values_by_column(["-999", "age=0", "age=-1"])
    {'*': ['-999'], 'age': ['0', '-1']}
    """
    values_by_column: dict[str, list[str]] = {}
    for argument in arguments or ():
        column_name, _, value = argument.rpartition("=")
        values_by_column.setdefault(column_name or _ALL_COLUMNS_KEY, []).append(value)
    return values_by_column


def parse_kinds(arguments: RepeatedOption) -> dict[str, str]:
    """Parse the values of `--kind` into the kind of each column name."""
    return _parse_key_value_pairs(arguments, "--kind must be COLUMN=KIND, such as zip=label")


def _parse_key_value_pairs(arguments: RepeatedOption, error_prefix: str) -> dict[str, str]:
    """Parse `KEY=VALUE` arguments. `error_prefix` starts the error message for a malformed one."""
    pairs = {}
    for argument in arguments or ():
        key, separator, value = argument.partition("=")
        if not (key and separator):
            raise ConfigError(f"{error_prefix}, got {argument!r}.")
        pairs[key] = value
    return pairs


def _parse_scalar(text: str) -> object:
    """Parse `text` as an unquoted YAML scalar, except that null and NaN remain strings."""
    from imputeflow.config.yaml_parser import parse_plain_scalar

    value = parse_plain_scalar(text)
    is_null = value is None or (isinstance(value, float) and math.isnan(value))
    return text if is_null else value
