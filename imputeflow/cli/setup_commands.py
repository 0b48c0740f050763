"""Commands that set up a project or an installation: `init`, `compile` and `json-schema`."""

from typing import Annotated

from typer import Argument, Option

from imputeflow.cli.options import (
    InputOptions,
    JsonFlag,
    KindOption,
    QuietFlag,
    RepeatedOption,
    drop_none_values,
    group_values_by_column,
    parse_kinds,
)


def init_config(
    input_path: Annotated[str, Argument(help="A file, directory or glob pattern.", metavar="DATA")],
    *,
    output_path: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            help="The config to write; - for standard output. Default: x.yaml for x.csv.",
            metavar="FILE",
        ),
    ] = None,
    force: Annotated[bool, Option("--force", help="Overwrite an existing config.")] = False,
    missing: Annotated[
        RepeatedOption,
        Option(help="Treat a value as missing. Repeatable.", metavar="[COLUMN=]VALUE"),
    ] = None,
    kind: KindOption = None,
    as_json: JsonFlag = False,
    quiet: QuietFlag = False,
    input_options: InputOptions,
) -> None:
    """Profile a table and generate a runnable config."""
    from imputeflow.cli.console import open_console
    from imputeflow.storage.diagnostics import WarningTopic

    with open_console(as_json=as_json) as console:
        # The generated config handles likely sentinels, so the reader's warning is redundant.
        console.addFilter(
            lambda record: getattr(record, "topic", None) != WarningTopic.LIKELY_SENTINEL
        )
        with console.show_progress():
            from imputeflow.cli.job_builder import derive_job_name
            from imputeflow.cli.renderers.generated_config import render_inference_summary
            from imputeflow.jobs.config_inference.generate_config import generate_config

            input_settings = drop_none_values(
                path=input_path,
                missing=group_values_by_column(missing) or None,
                **input_options.build_input_settings(),
            )
            config_path = None
            if output_path != "-":
                config_path = output_path or f"{derive_job_name(input_path)}.yaml"
            job_name = derive_job_name(config_path or input_path)
            generated = generate_config(
                input_settings, job_name, config_path, kinds=parse_kinds(kind), overwrite=force
            )
        if as_json:
            console.print_json(generated)
        elif config_path is None:
            console.print_verbatim(generated.text)
        elif not quiet:
            console.print_renderables(*render_inference_summary(generated))


def precompile_kernels(as_json: JsonFlag = False) -> None:
    """Compile and cache the numba kernels ahead of their first use."""
    from imputeflow.cli.console import open_console

    with open_console(as_json=as_json) as console:
        with console.show_progress():
            from imputeflow.kernels import compile_kernels

            compile_kernels()
        if as_json:
            console.print_json({})
        else:
            console.print_message("The kernels are compiled and cached.")


def print_json_schema() -> None:
    """Print the JSON Schema of configs, for validation in editors."""
    import json

    from imputeflow.config.json_schema import build_config_json_schema

    print(json.dumps(build_config_json_schema(), indent=2))
