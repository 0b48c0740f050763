"""Extends typer with option groups that commands share, and with sections in plain-text help."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING

from typer import Option
from typer.core import TyperCommand

if TYPE_CHECKING:
    from typer._click import Context, HelpFormatter


@dataclass(frozen=True)
class HelpSection:
    """Creates the typer options that `--help` lists under `title`."""

    title: str

    def make_option(
        self,
        metavar: str | None,
        help_text: str,
        *flags: str,
        autocompletion: Callable[[], list[str]] | None = None,
    ) -> object:
        """Return an option for `Annotated`. Without `flags`, the parameter name is the flag."""
        return Option(
            *flags,
            help=help_text,
            metavar=metavar,
            rich_help_panel=self.title,
            show_default=False,
            autocompletion=autocompletion,
        )

    def make_flag(self, flag: str, help_text: str) -> object:
        """Return an option that takes no value."""
        return self.make_option(None, help_text, flag)


class SectionedHelpCommand(TyperCommand):
    """A command with plain-text help in sections.

    typer's built-in sections require rich, whose import doubles the time of `--help`.
    """

    def format_options(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        rows_by_title = defaultdict(list)
        for parameter in self.get_params(ctx):
            if help_record := parameter.get_help_record(ctx):
                usage, help_text = help_record
                default_title = f"{parameter.param_type_name.title()}s"
                title = getattr(parameter, "rich_help_panel", None) or default_title
                rows_by_title[title].append((strip_type_suffix(usage), help_text))
        for title, rows in rows_by_title.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that typer parses each field of a dataclass parameter as an option.

    The wrapper collects the parsed values into the dataclasses again before it calls `command`.
    """
    group_classes: dict[str, Callable[..., object]] = {}
    flat_parameters: list[Parameter] = []
    for name, parameter in signature(command).parameters.items():
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
            group_classes[name] = parameter.annotation
            flat_parameters.extend(signature(parameter.annotation).parameters.values())
        else:
            flat_parameters.append(parameter)

    @wraps(command)
    def call_with_groups(**arguments: object) -> None:
        groups = {}
        for name, group_class in group_classes.items():
            field_names = signature(group_class).parameters
            groups[name] = group_class(**{field: arguments.pop(field) for field in field_names})
        command(**arguments, **groups)

    # Keyword-only parameters may be required even after ones that have a default.
    call_with_groups.__signature__ = Signature(  # type: ignore[attr-defined]
        [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in flat_parameters]
    )
    call_with_groups.__annotations__ = {
        parameter.name: parameter.annotation for parameter in flat_parameters
    }
    return call_with_groups


def strip_type_suffix(usage: str) -> str:
    """Remove the Python type that typer appends to an argument, as in `CONFIG <list[Path]>`."""
    return usage.partition(" <")[0]
