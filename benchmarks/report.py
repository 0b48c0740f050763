"""Measure the size of a 60-column report and the time to render it in a new process.

Exit with code 1 unless the HTML is under 2 MB and rendering takes under 2 s at every row count.
"""

import argparse
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

import imputeflow as imf
from benchmarks.tables import add_missing_values, make_low_rank
from benchmarks.timing import print_header, print_row
from imputeflow.config.gates import GatesConfig
from imputeflow.report import gates, history, run_details
from imputeflow.report.records import RunInfo

_COLUMN_COUNT = 60
_CATEGORICAL_COLUMN_COUNT = 10
_TRAINING_ROW_COUNT = 2500
_HISTORY_LENGTH = 40
_MAX_HTML_BYTES = 2_000_000
_MAX_RENDER_SECONDS = 2.0
_RENDER_SCRIPT = """
import pathlib, sys, time
from imputeflow import Report
report = Report.from_json(pathlib.Path(sys.argv[1]).read_bytes())
start = time.perf_counter()
html = report.to_html()
report.to_markdown()
report.to_json()
print(time.perf_counter() - start, len(html.encode()))
"""


def make_frame(row_count: int) -> pl.DataFrame:
    """Return categorical and numeric columns, all with missing values."""
    matrix = add_missing_values(make_low_rank(row_count, _COLUMN_COUNT))
    frame = pl.DataFrame(matrix, nan_to_null=True)
    codes = pl.col(frame.columns[:_CATEGORICAL_COLUMN_COUNT]).round().clip(-2, 2).cast(pl.Int8)
    return frame.with_columns(codes.replace_strict(dict(enumerate("abcde", start=-2))))


def build_worst_case_report(imputer: imf.Imputer, frame: pl.DataFrame) -> imf.Report:
    """Return the report of `imputer` on `frame`, with gates, a config and a run history added."""
    thresholds = GatesConfig(
        max_missing=0.5, min_skill={"warn": 0.2}, max_fallback=0.1, max_drift=0.5
    )
    report = gates.evaluate_gates(imputer.run(frame).report, thresholds)
    config = {"columns": {name: imf.Column().model_dump() for name in frame.columns}}
    now = datetime.now(UTC)
    package_versions = run_details.get_library_versions()
    run_history = None
    for day_offset in range(-_HISTORY_LENGTH, 0):
        date = now + timedelta(days=day_offset)
        run_info = RunInfo(started=now, date=date, config=config, versions=package_versions)
        report = report.model_copy(update={"run": run_info})
        run_history = history.append_history_entry(run_history, report)
    return history.attach_history(report, run_history)


def measure_rendering(report_path: Path) -> tuple[float, int]:
    """Return the seconds to render all formats, lazy imports included, and the HTML byte count."""
    command = [sys.executable, "-c", _RENDER_SCRIPT, str(report_path)]
    seconds, html_bytes = subprocess.run(command, check=True, capture_output=True).stdout.split()
    return float(seconds), int(html_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    row_counts = parser.parse_args().rows
    frame = make_frame(_TRAINING_ROW_COUNT + max(row_counts))
    # A tuned tree adds every chart, and its decision rules, to each column of the report.
    imputer = imf.Imputer("tree", effort="low").fit(frame.head(_TRAINING_ROW_COUNT))

    print_header("rows", "report.html, MB", "report.json, MB", "seconds to render")
    limit_exceeded = False
    for row_count in row_counts:
        report = build_worst_case_report(imputer, frame.tail(row_count))
        with tempfile.TemporaryDirectory() as directory:
            report_path = Path(directory, "report.json")
            report_path.write_text(report.to_json(), encoding="utf-8")
            seconds, html_bytes = min(measure_rendering(report_path) for _ in range(3))
            print_row(f"{row_count:,}", html_bytes / 1e6, report_path.stat().st_size / 1e6, seconds)
        limit_exceeded |= html_bytes >= _MAX_HTML_BYTES or seconds >= _MAX_RENDER_SECONDS
    sys.exit(1 if limit_exceeded else 0)


if __name__ == "__main__":
    main()
