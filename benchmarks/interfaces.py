"""Time each method through pandas, polars, the CLI and Airflow, and time each CLI command.

Every measurement is the wall time in seconds of a new process, with the kernels already compiled.
A job reads Parquet, validates a schema, imputes, scores, and writes Parquet and a report. Start-up
is the total minus all other stages. A lazy import counts toward the stage that triggers it.

The defaults are a fast subset. Every list accepts `all`: `--methods all --rows all --widths all`.
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from subprocess import CalledProcessError, TimeoutExpired
from time import perf_counter

from benchmarks.processes import run_python, set_up_airflow
from benchmarks.timing import print_header, print_row, time_call
from benchmarks.workload import COLUMN_COUNTS, build_settings, make_readings
from imputeflow.config.methods import get_registered_methods
from imputeflow.jobs.job_run import TIMED_STAGES

_INTERFACES = {
    "pandas": ("-m", "benchmarks.in_python", "pandas"),
    "polars": ("-m", "benchmarks.in_python", "polars"),
    "cli": ("-m", "imputeflow", "run", "job.yaml"),
    "airflow": ("-m", "airflow", "dags", "test", "job"),
}
_COMMANDS = {
    "fill": "fill in.csv -o out.csv",
    "init": "init in.csv -o -",
    "check": "check job.yaml",
    "check-data": "check --data job.yaml",
    "explain": "explain in.csv",
    "compare": "compare in.csv",
}
_STARTUP_CASES = {
    "python": ("-c", "pass"),
    "import imputeflow": ("-c", "import imputeflow"),
    "imputeflow --help": ("-m", "imputeflow", "--help"),
    "imputeflow fill --help": ("-m", "imputeflow", "fill", "--help"),
    "imputeflow json-schema": ("-m", "imputeflow", "json-schema"),
    "imputeflow fill, 300 x 8": ("-m", "imputeflow", *_COMMANDS["fill"].split()),
    "imputeflow fill -s knn": ("-m", "imputeflow", *_COMMANDS["fill"].split(), "-s", "knn"),
}
_ROW_COUNTS = ["200", "20000", "1000000"]


def parse_arguments() -> argparse.Namespace:
    """Parse the command line, expanding `all` in every list option."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    list_options = {
        "methods": (list(get_registered_methods()), ["knn", "auto"]),
        "interfaces": (list(_INTERFACES), list(_INTERFACES)),
        "commands": (list(_COMMANDS), ["fill", "init", "check", "check-data"]),
        "rows": (_ROW_COUNTS, _ROW_COUNTS[:2]),
        "widths": (list(COLUMN_COUNTS), ["narrow"]),
    }
    for name, (all_values, default) in list_options.items():
        choices = None if name == "rows" else [*all_values, "all"]
        parser.add_argument(f"--{name}", nargs="*", default=default, choices=choices)
    parser.add_argument("--timeout", type=float, default=600, help="seconds per process")
    arguments = parser.parse_args()
    for name, (all_values, _) in list_options.items():
        if "all" in getattr(arguments, name):
            setattr(arguments, name, all_values)
    return arguments


def write_job_config(directory: Path, method: str, column_names: list[str]) -> None:
    paths = {"input": "in.parquet", "output": "out.parquet", "report": "report"}
    (directory / "job.yaml").write_text(json.dumps(paths | build_settings(method, column_names)))


def generate_inputs(
    directory: Path, arguments: argparse.Namespace
) -> Iterator[tuple[str, list[str]]]:
    """Overwrite the input files with each dataset, and yield its shape as text and its columns."""
    for row_count, width in product(map(int, arguments.rows), arguments.widths):
        frame = make_readings(row_count, COLUMN_COUNTS[width])
        frame.write_parquet(directory / "in.parquet")
        frame.write_csv(directory / "in.csv")
        yield f"{row_count:,} x {frame.width}", frame.columns


def time_job(directory: Path, interface: str, timeout: float) -> list[float]:
    """Run `job.yaml`, and return the total seconds followed by the seconds of each stage."""
    start = perf_counter()
    stdout = run_python(directory, *_INTERFACES[interface], timeout=timeout)
    total_seconds = perf_counter() - start
    if interface in ("pandas", "polars"):
        measurement = json.loads(stdout)
        timings = measurement["timings"]
        # The script repeats validation only to time it.
        total_seconds -= measurement["repeated"]
    else:
        timings = json.loads((directory / "report/report.json").read_text())["run"]["timings"]
    stage_seconds = [
        max(0.0, timings.get(stage, 0.0)) for stage in TIMED_STAGES if stage != "start-up"
    ]
    startup_seconds = total_seconds - sum(stage_seconds)
    return [total_seconds, startup_seconds, *stage_seconds]


def time_command(directory: Path, command: str, timeout: float) -> list[float]:
    """Run a CLI command, and return its total seconds as a one-element list."""
    start = perf_counter()
    run_python(directory, "-m", "imputeflow", *_COMMANDS[command].split(), timeout=timeout)
    return [perf_counter() - start]


def format_measurement(measure: Callable[[], list[float]]) -> list[str]:
    """Call `measure`, and return its durations as table cells, or one cell with the failure."""
    try:
        return [f"{seconds:.2f}" for seconds in measure()]
    except TimeoutExpired as error:
        return [f"timeout after {error.timeout:.0f} s"]
    except CalledProcessError as error:
        return [f"failed: {(error.stderr or error.stdout).strip().splitlines()[-1]}"]


def benchmark_startup(directory: Path) -> None:
    make_readings(300, COLUMN_COUNTS["narrow"]).write_csv(directory / "in.csv")
    print_header("command", "min seconds")
    for name, python_arguments in _STARTUP_CASES.items():
        run_case = partial(run_python, directory, *python_arguments)
        run_case()  # Populate the bytecode and file system caches.
        seconds, _ = time_call(run_case, budget_seconds=3)
        print_row(name, f"{seconds:.2f}")


def benchmark_jobs(directory: Path, arguments: argparse.Namespace) -> None:
    if "airflow" in arguments.interfaces:
        set_up_airflow(directory)
    print_header("table", "method", "interface", "total", *TIMED_STAGES)
    for shape, column_names in generate_inputs(directory, arguments):
        for method, interface in product(arguments.methods, arguments.interfaces):
            write_job_config(directory, method, column_names)
            cells = format_measurement(partial(time_job, directory, interface, arguments.timeout))
            print_row(shape, method, interface, *cells)


def benchmark_commands(directory: Path, arguments: argparse.Namespace) -> None:
    print_header("table", *arguments.commands)
    for shape, column_names in generate_inputs(directory, arguments):
        write_job_config(directory, "auto", column_names)
        cells = []
        for command in arguments.commands:
            measure = partial(time_command, directory, command, arguments.timeout)
            cells += format_measurement(measure)
        print_row(shape, *cells)


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        run_python(directory, "-m", "imputeflow", "compile")
        benchmark_startup(directory)
        if arguments.methods and arguments.interfaces:
            benchmark_jobs(directory, arguments)
        if arguments.commands:
            benchmark_commands(directory, arguments)


if __name__ == "__main__":
    main()
