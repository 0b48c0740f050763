from pathlib import Path

import pytest

BASE_CONFIG = "input: sensors.csv\noutput: out.csv\n"


def test_check_reports_errors_of_every_file(run_cli):
    Path("good.yaml").write_text(BASE_CONFIG)
    Path("ignored.schema.yaml").write_text("columns: {}")
    Path("defaults.yaml").write_text("airflow: {retires: 1}")
    Path("typos.yaml").write_text(
        BASE_CONFIG + "sede: 1\nschema:\n  columns:\n    size: {mni: 0}\n"
    )
    Path("in_place.yaml").write_text("input: in.csv\noutput: in.csv\n")
    Path("word.yaml").write_text("input: in.csv\noutput: out.docx\n")
    result = run_cli("check .", 2)
    assert result.stdout == "good.yaml: ok\n"
    for location in (
        *("typos.yaml:3: sede", "typos.yaml:6: schema.columns.size.mni", "word.yaml: "),
        *("in_place.yaml: The output", "defaults.yaml:1: airflow.retires"),
    ):
        assert location in result.stderr
    assert "ignored" not in result.stderr
    output = run_cli("check good.yaml typos.yaml --json", 2).data
    assert output["status"] == "failed"
    assert [config["exit_code"] for config in output["configs"]] == [0, 2]


def test_check_requires_neither_run_date_nor_database(run_cli):
    Path("job.yaml").write_text(
        "input: in/{{ ds }}.csv\noutput: {url: '${ABSENT_DATABASE}', table: filled}\n"
    )
    run_cli("check job.yaml")
    assert "--date" in run_cli("check --data job.yaml", 2).stderr


@pytest.mark.parametrize(
    ("setting", "exit_code", "message"),
    [
        ("ignore: [haet]", 2, "job.yaml:3: ignore: sensors.csv has no column 'haet'"),
        ("order_by: sensor", 2, "order_by"),
        ("columns: {heat: {where: powr > 0}}", 2, "powr"),
        ("columns: {heat: {strategy: {method: constant, value: warm}}}", 2, "warm"),
        ("schema: {columns: {heat: {max: 5}}}", 1, "'heat'"),
    ],
)
def test_check_with_data_validates_input(run_cli, sensors, setting, exit_code, message):
    Path("job.yaml").write_text(BASE_CONFIG + setting)
    run_cli("check job.yaml")
    assert message in run_cli("check --data job.yaml", exit_code).stderr
    assert {path.name for path in Path().iterdir()} == {"sensors.csv", "job.yaml"}


def test_check_with_data_counts_rows_and_missing_values(run_cli, sensors):
    Path("job.yaml").write_text(BASE_CONFIG)
    missing_count = sensors["heat"].null_count()
    expected = f"job.yaml: ok; 120 rows, {missing_count} gaps to fill\n"
    assert run_cli("check --data job.yaml").stdout == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("input: a.csv\noutput: b.csv\nairflow: {schedule: 0 25 * * *}", "3: airflow.schedule"),
        ("input: a.csv\noutput: b.csv\nairflow: {schedule: '@dayly'}", "not a valid schedule"),
        ("input: {path: a.parquet, decimal: ','}\noutput: b.csv", "no effect on parquet files"),
        ("input: {path: a.csv, sheet: 2}\noutput: b.csv", "`sheet` would have no effect"),
        ("input: a.csv\noutput: {path: b.xlsx, separator: ;}", "no effect on excel files"),
    ],
)
def test_check_rejects_invalid_schedule_and_inapplicable_format_settings(
    run_cli, settings, message
):
    Path("job.yaml").write_text(settings)
    assert message in run_cli("check job.yaml", 2).stderr


@pytest.mark.parametrize("schedule", ["*/5 6-18 * * mon-fri", "@daily", "@quarterly", "@once"])
def test_check_accepts_valid_schedule(run_cli, schedule):
    Path("job.yaml").write_text(f"input: a.csv\noutput: b.csv\nairflow: {{schedule: '{schedule}'}}")
    assert run_cli("check job.yaml").stdout == "job.yaml: ok\n"
