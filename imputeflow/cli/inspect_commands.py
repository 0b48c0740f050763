"""Commands that inspect a config or a table and write no files: `check`, `compare`, `explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from imputeflow.cli.options import (
    DataOrConfigArgument,
    InputOptions,
    JsonFlag,
    MethodOptions,
    QuietFlag,
    RepeatedOption,
    RunContextOptions,
    TableOptions,
    list_method_names,
)


def check_config_files(
    config_paths: Annotated[
        list[Path], Argument(help="YAML configs, or directories of them.", metavar="CONFIG...")
    ],
    *,
    with_data: Annotated[
        bool, Option("--data", help="Also read each input and validate it against the config.")
    ] = False,
    as_json: JsonFlag = False,
    quiet: QuietFlag = False,
    context_options: RunContextOptions,
) -> None:
    """Validate configs, and optionally their input data."""
    from imputeflow.cli.console import open_console

    with open_console(as_json=as_json) as console:
        from imputeflow.cli.job_builder import build_run_context
        from imputeflow.jobs.commands.check_config import check_configs

        context = build_run_context(context_options)
        results = []
        for result in check_configs(config_paths, context, with_data=with_data):
            results.append(result)
            if result.error:
                prefix = "" if result.config in result.error else f"{result.config}: "
                console.print_error(f"{prefix}{result.error}")
            elif not (quiet or as_json):
                console.print_message(f"{result.config}: {result.summary}")
        exit_code = max(result.exit_code for result in results)
        if as_json:
            console.print_json({"status": "failed" if exit_code else "ok", "configs": results})
    raise Exit(exit_code)


def print_method_comparison(
    data_or_config_path: DataOrConfigArgument,
    *,
    methods: Annotated[
        RepeatedOption,
        Option(
            "--strategy",
            "-s",
            help="Compare only this method with the mean and random baselines. Repeatable.",
            metavar="NAME",
            autocompletion=list_method_names,
        ),
    ] = None,
    columns: Annotated[
        RepeatedOption,
        Option("--column", "-c", help="Score only this column. Repeatable.", metavar="NAME"),
    ] = None,
    max_rows: Annotated[
        int, Option("--rows", help="Maximum number of rows to compare on.", metavar="N", min=50)
    ] = 10_000,
    as_json: JsonFlag = False,
    table_options: TableOptions,
    input_options: InputOptions,
    context_options: RunContextOptions,
) -> None:
    """Rank the methods for each column on the same held-out cells."""
    from imputeflow.cli.console import open_console

    with open_console(as_json=as_json) as console:
        # Start the progress bar first, because the imports are slow.
        with console.show_progress():
            from imputeflow.cli.job_builder import build_inspection_run
            from imputeflow.cli.renderers.comparison import render_comparison
            from imputeflow.jobs.commands.compare_methods import compare_methods

            run = build_inspection_run(
                data_or_config_path, MethodOptions(), table_options, input_options, context_options
            )
            comparison = compare_methods(
                run, methods=methods or (), columns=columns or (), max_rows=max_rows
            )
        if as_json:
            console.print_json(comparison)
        else:
            console.print_renderables(*render_comparison(comparison))


def print_row_explanation(
    data_or_config_path: DataOrConfigArgument,
    *,
    row_number: Annotated[
        int | None,
        Option(
            "--row", "-r", help="Zero-based row number, as in the cell log.", metavar="N", min=0
        ),
    ] = None,
    filters: Annotated[
        RepeatedOption,
        Option(
            "--at", help="Select rows by key, or by a column's value.", metavar="[COLUMN=]VALUE"
        ),
    ] = None,
    columns: Annotated[
        RepeatedOption, Option("--column", "-c", help="Explain only this column.", metavar="NAME")
    ] = None,
    interval: Annotated[
        float, Option(help="Coverage of the prediction intervals; 0 for none.", metavar="COVERAGE")
    ] = 0.9,
    as_json: JsonFlag = False,
    method_options: MethodOptions,
    table_options: TableOptions,
    input_options: InputOptions,
    context_options: RunContextOptions,
) -> None:
    """Explain the imputed values of a row (default: the first incomplete row)."""
    from imputeflow.cli.console import open_console

    with open_console(as_json=as_json) as console:
        with console.show_progress():
            from imputeflow.cli.job_builder import build_inspection_run
            from imputeflow.cli.renderers.explanation import render_explanation
            from imputeflow.jobs.commands.explain_cells import explain_rows
            from imputeflow.jobs.commands.row_selection import RowSelector

            run = build_inspection_run(
                data_or_config_path, method_options, table_options, input_options, context_options
            )
            selector = RowSelector(row_number, filters or (), columns or ())
            explanation = explain_rows(run, selector, interval or None)
        if as_json:
            console.print_json(explanation)
        else:
            console.print_renderables(*render_explanation(explanation))
