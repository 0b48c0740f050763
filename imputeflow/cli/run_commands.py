"""Commands that run an imputation job: `fill` (from options) and `run` (from a config)."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from imputeflow.cli.option_groups import HelpSection
from imputeflow.cli.options import (
    InputOptions,
    JsonFlag,
    MethodOptions,
    QuietFlag,
    RunContextOptions,
    TableOptions,
    drop_none_values,
)
from imputeflow.errors import ConfigError

_OUTPUT_SECTION = HelpSection("Output")


def fill_table(
    input_path: Annotated[
        str,
        Argument(help="A file, directory or glob pattern; - for standard input.", metavar="INPUT"),
    ],
    *,
    as_json: JsonFlag = False,
    quiet: QuietFlag = False,
    output_path: Annotated[
        str,
        _OUTPUT_SECTION.make_option(
            "FILE", "The imputed table; - for standard output.", "--output", "-o"
        ),
    ],
    output_format: Annotated[
        str | None,
        _OUTPUT_SECTION.make_option("NAME", "csv, parquet, ... Default: from the extension."),
    ] = None,
    report_directory: Annotated[
        str | None,
        _OUTPUT_SECTION.make_option(
            "DIRECTORY", "Directory for report.html, .json and .md.", "--report"
        ),
    ] = None,
    cell_log_path: Annotated[
        str | None,
        _OUTPUT_SECTION.make_option(
            "FILE", "Write the cell log: one row per missing value.", "--cells"
        ),
    ] = None,
    interval: Annotated[
        float | None,
        _OUTPUT_SECTION.make_option(
            "COVERAGE", "Add prediction intervals, such as 0.9, to the cell log."
        ),
    ] = None,
    explain: Annotated[
        bool | None,
        _OUTPUT_SECTION.make_flag("--explain", "Add donor rows or tree rules to the cell log."),
    ] = None,
    indicators: Annotated[
        bool | None,
        _OUTPUT_SECTION.make_flag("--indicators", "Add boolean <column>_imputed columns."),
    ] = None,
    save_model: Annotated[
        str | None, _OUTPUT_SECTION.make_option("FILE", "Save the fitted model.")
    ] = None,
    no_score: Annotated[
        bool, _OUTPUT_SECTION.make_flag("--no-score", "Skip holdout scoring and its refits.")
    ] = False,
    overwrite_input: Annotated[
        bool,
        _OUTPUT_SECTION.make_flag("--overwrite-input", "Allow the output to overwrite the input."),
    ] = False,
    method_options: MethodOptions,
    table_options: TableOptions,
    input_options: InputOptions,
) -> None:
    """Impute the missing values in one table."""
    from imputeflow.cli.console import open_console
    from imputeflow.cli.job_builder import build_job_from_options
    from imputeflow.cli.job_execution import run_job_and_print
    from imputeflow.config.run_context import RunContext

    with open_console(as_json=as_json) as console:
        cell_log_settings = drop_none_values(interval=interval, explain=explain)
        if cell_log_settings and not cell_log_path:
            raise ConfigError(
                f"--{min(cell_log_settings)} extends the cell log, so it requires --cells FILE."
            )
        job = build_job_from_options(
            input_path,
            method_options,
            table_options,
            input_options,
            output=drop_none_values(
                path=output_path, format=output_format, overwrite_input=overwrite_input
            ),
            report=report_directory,
            cells=cell_log_path and {"path": cell_log_path, **cell_log_settings},
            model=save_model and {"save": save_model},
            indicators=indicators,
            scoring={"enabled": False} if no_score else None,
        )
        run_job_and_print(console, job, None, RunContext(), as_json=as_json, quiet=quiet)


def run_config(
    config_path: Annotated[Path, Argument(help="A YAML config.", metavar="CONFIG")],
    *,
    input_path: Annotated[
        str | None, Option("--input", "-i", help="Override the input path.", metavar="FILE")
    ] = None,
    output_path: Annotated[
        str | None, Option("--output", "-o", help="Override the output path.", metavar="FILE")
    ] = None,
    report_directory: Annotated[
        str | None, Option("--report", help="Override the report path.", metavar="DIRECTORY")
    ] = None,
    as_json: JsonFlag = False,
    quiet: QuietFlag = False,
    context_options: RunContextOptions,
) -> None:
    """Run the job defined in a YAML config."""
    from imputeflow.cli.console import open_console
    from imputeflow.cli.job_builder import build_run_context, load_job_from_argument
    from imputeflow.cli.job_execution import run_job_and_print

    with open_console(as_json=as_json) as console:
        job = load_job_from_argument(config_path)
        job = job.with_paths(input=input_path, output=output_path, report=report_directory)
        context = build_run_context(context_options)
        run_job_and_print(console, job, config_path, context, as_json=as_json, quiet=quiet)
