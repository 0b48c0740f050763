"""The command-line interface.

Commands import the data libraries only when they run, which keeps `--help` fast.
"""

import atexit
import gc
import sys
from collections.abc import Callable
from typing import Annotated, cast

import typer
from typer.core import TyperGroup
from typer.main import get_command

import imputeflow
from imputeflow.cli import inspect_commands, run_commands, setup_commands
from imputeflow.cli.option_groups import SectionedHelpCommand, expand_option_groups
from imputeflow.methods.supervised.lightgbm_import import enable_dependency_masking
from imputeflow.storage.termination import unwind_on_termination

# Python exits with 1 on an uncaught exception, but 1 means that the data failed a check.
_INTERNAL_ERROR_EXIT_CODE = 3
_CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
# In the order of `--help`. Each function's docstring is its command's help text.
_COMMANDS: dict[str, Callable[..., None]] = {
    "fill": run_commands.fill_table,
    "init": setup_commands.init_config,
    "run": run_commands.run_config,
    "check": inspect_commands.check_config_files,
    "compare": inspect_commands.print_method_comparison,
    "explain": inspect_commands.print_row_explanation,
    "json-schema": setup_commands.print_json_schema,
    "compile": setup_commands.precompile_kernels,
}

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings=_CONTEXT_SETTINGS,
    epilog="Exit codes: 0 success; 1 the data failed a schema or a gate; 2 invalid arguments, "
    "config or file.",
)
for _name, _function in _COMMANDS.items():
    _register = app.command(_name, cls=SectionedHelpCommand, context_settings=_CONTEXT_SETTINGS)
    _register(expand_option_groups(_function))


@unwind_on_termination()
def main() -> None:
    """Run the command in `sys.argv` and exit the process with its exit code."""
    _optimize_startup()
    command_group = cast(TyperGroup, get_command(app))
    command_name = sys.argv[1] if len(sys.argv) > 1 else ""
    try:
        if command_name in command_group.commands:
            # Parsing the global options would import pydantic, which `COMMAND --help` avoids.
            command_group.commands[command_name].main(sys.argv[2:], f"imputeflow {command_name}")
        else:
            command_group.main(prog_name="imputeflow")
    except Exception as error:
        from traceback import format_exc

        from imputeflow.report.formatting import escape_control_characters

        typer.echo(escape_control_characters(format_exc()), err=True, nl=False)
        raise SystemExit(_INTERNAL_ERROR_EXIT_CODE) from error


def _optimize_startup() -> None:
    """Reduce startup and exit time with process-wide settings, which only the CLI may change."""
    # Imports create many long-lived objects, which the garbage collector would scan repeatedly
    # and once more at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    enable_dependency_masking()


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"imputeflow {imputeflow.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Impute missing values in tables, with validation and scoring.

    Try `imputeflow fill data.csv -o filled.csv`, or `imputeflow init data.csv` for a config.
    """
