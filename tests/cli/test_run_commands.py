import json
import re
import shutil
from pathlib import Path

import polars as pl
import pytest

import imputeflow as imf

CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs"
INPUT_CSV = "zip,size,rooms,heating\n007,1.50,2,gas\n008,NA,4,oil\n009,2.50,,gas\n010,5.00,7,\n"
FILLED_CSV = (
    "zip,size,rooms,heating\n007,1.50,2,gas\n008,3.0,4,oil\n009,2.50,4,gas\n010,5.00,7,gas\n"
)
BASE_CONFIG = "input: in.csv\noutput: out.csv\nreport: report\nstrategy: mean\n"


@pytest.fixture(autouse=True)
def input_file(working_directory):
    Path("in.csv").write_text(INPUT_CSV)


def read_report():
    return json.loads(Path("report/report.json").read_text())


def test_fill_changes_only_missing_values_and_reports_them(run_cli):
    printed = run_cli("fill in.csv -o out.csv --strategy mean --report report").stdout
    assert Path("out.csv").read_text() == FILLED_CSV
    assert "Filled 3 of 3 gaps in 4 rows." in printed
    assert "No score for" in printed
    assert (read_report()["status"], read_report()["filled"]) == ("ok", 3)
    assert "'NA' (1 in 'size')" in read_report()["notes"][-1]


def test_fill_applies_method_and_table_options(run_cli):
    run_cli("fill in.csv -o out.parquet --k 1 --ignore heating --missing rooms=7 --indicators -q")
    filled = pl.read_parquet("out.parquet")
    assert filled["zip"].to_list() == ["007", "008", "009", "010"]
    assert filled["rooms_imputed"].to_list() == [False, False, True, True]
    assert set(filled["rooms"]) == {2, 4}
    assert filled["heating"].null_count() == 1


@pytest.mark.slow
def test_run_fills_example_config_and_prints_within_80_columns(run_cli):
    printed = run_cli(
        f"run {CONFIG_DIRECTORY / 'penguins.yaml'} -o out.parquet --report report"
    ).stdout
    assert pl.read_parquet("out.parquet").null_count().sum_horizontal().item() == 0
    assert (read_report()["name"], read_report()["filled"]) == ("penguins", 19)
    row = next(line.split() for line in printed.splitlines() if "body_mass_g" in line)
    assert row[:4] == ["body_mass_g", "2", "tree", "RMSE"]
    assert float(row[4]) < float(row[5])
    assert max(map(len, printed.splitlines())) <= 80


def test_run_job_resolves_paths_relative_to_config():
    Path("sub").mkdir()
    shutil.move("in.csv", "sub")
    Path("sub/flats.yaml").write_text(BASE_CONFIG)
    result = imf.run_job("sub/flats.yaml")
    assert (result.report.name, result.report.filled) == ("flats", 3)
    assert Path("sub/out.csv").read_text() == FILLED_CSV


@pytest.mark.slow
def test_fill_with_saved_model_parses_batch_with_fitted_types(run_cli):
    Path("in.csv").write_text("code,size,rooms\n" + "01,1.5,2\n01,2.5,4\n20,5.0,6\n" * 5)
    run_cli("fill in.csv -o out.csv --strategy mean --save-model flats.imf")
    Path("batch.csv").write_text("code,size,rooms\n20,7,\n,,\t\n,NA,NA\n")
    run_cli("fill batch.csv -o out.csv --model flats.imf")
    assert Path("out.csv").read_text() == "code,size,rooms\n20,7,4\n01,3,4\n"
    assert "Remove strategy" in run_cli("fill in.csv -o out.csv --model flats.imf -s knn", 2).stderr


def test_run_publishes_only_report_on_schema_failure(run_cli):
    Path("job.yaml").write_text(BASE_CONFIG)
    run_cli("run job.yaml")
    rules = "schema: {columns: {rooms: {max: 5}, heating: {allowed: [gas]}}}\n"
    Path("job.yaml").write_text(BASE_CONFIG + rules + "model: {save: flats.imf}")
    run_cli("run job.yaml", 1)
    assert Path("out.csv").read_text() == FILLED_CSV
    assert not Path("flats.imf").exists()
    assert read_report()["status"] == "failed"
    failure_counts = {failure["column"]: failure["count"] for failure in read_report()["failures"]}
    assert failure_counts == {"rooms": 1, "heating": 1}


def test_fill_parses_columns_as_pandera_schema_declares(run_cli):
    Path("flats.schema.yaml").write_text(
        "columns:\n  zip: {dtype: int64}\n  rooms: {dtype: float64, le: 7}\n"
    )
    run_cli("fill in.csv -o out.parquet -s mean --schema flats.schema.yaml")
    filled = pl.read_parquet("out.parquet")
    assert filled.select("zip", "rooms").row(2) == (9, pytest.approx(13 / 3))
    Path("in.csv").write_text(INPUT_CSV.replace(",4,", ",four,"))
    assert "'four'" in run_cli("fill in.csv -o out.csv --schema flats.schema.yaml", 1).stderr


def test_fill_publishes_no_data_if_one_write_fails(run_cli):
    Path("blocked").touch()
    result = run_cli("fill in.csv -o out.csv -s mean --save-model blocked/m.imf --report report", 2)
    assert "Cannot write" in result.stderr
    assert {path.name for path in Path().iterdir()} == {"in.csv", "blocked", "report"}
    assert read_report()["status"] == "failed"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o in.csv", "would overwrite the input"),
        ("-o soft.csv", "would overwrite the input"),
        ("-o hard.csv", "would overwrite the input"),
        ("-o out.csv --save-model in.csv --overwrite-input", "would overwrite the input"),
        ("-o out.csv --save-model out.csv", "would overwrite the output"),
        ("-o out.csv --report out.csv", "is inside the output"),
        ("-o out.docx", "out.docx"),
        ("-o out.csv -s kmn", "Did you mean 'knn'?"),
        ("-o out.csv --ignore room", "Did you mean 'rooms'?"),
        ("-o out.csv --k 0", "a positive integer"),
        ("-o out.csv --kind zip", "COLUMN=KIND"),
        ("-o out.csv --model a.imf --save-model b.imf", "mutually exclusive"),
        ("-o out.csv --encoding klingon", "unknown encoding"),
        ("-o {{ds}}.csv", "requires a logical date"),
    ],
)
def test_fill_exits_with_2_and_writes_nothing_for_invalid_options(run_cli, options, message):
    Path("soft.csv").symlink_to("in.csv")
    Path("hard.csv").hardlink_to("in.csv")
    assert message in run_cli(f"fill in.csv {options}", 2).stderr
    assert Path("in.csv").read_text() == INPUT_CSV
    assert len(list(Path().iterdir())) == 3


def test_fill_overwrites_input_with_overwrite_input(run_cli):
    run_cli("fill in.csv -o in.csv -s mean --overwrite-input")
    assert Path("in.csv").read_text() == FILLED_CSV


def test_fill_escapes_markup_and_control_characters_in_column_names(run_cli):
    Path("in.csv").write_text("[/bold],\x1b[2Jb\n1,\n,2\n3,4\n")
    printed = run_cli("fill in.csv -o out.csv -s mean").output
    assert "[/bold]" in printed
    assert r"\x1b[2Jb" in printed
    assert "\x1b" not in printed


@pytest.mark.slow
def test_fill_summary_lists_columns_no_better_than_baseline(run_cli):
    rows = [f"{row % 2},{row % 2 * 10 if row else ''},{5 if row else ''}" for row in range(40)]
    Path("in.csv").write_text("\n".join(["side,follows,flat", *rows]))
    assert "No gain in flat: " in run_cli("fill in.csv -o out.csv --k 3").stdout
    assert "No gain" not in run_cli("fill in.csv -o out.csv --strategy mean").stdout


@pytest.mark.slow
def test_fill_summary_lists_columns_inferred_as_identifiers(run_cli):
    Path("in.csv").write_text("store_id,sales\n1,10\n2,20\n1,\n2,20\n")
    command = "fill in.csv -o out.csv --k 1"
    assert "Taken for identifiers or text: store_id." in run_cli(command).stdout
    assert "Taken for" not in run_cli(f"{command} --kind store_id=label").stdout


@pytest.mark.parametrize(
    ("amounts", "expected"),
    [
        (["$1.25", "$2.00", "$4.00"], "$2.42"),
        (["$1.25", "$1.75"], "$1.50"),
        (["-$9.25", "$2.25"], "-$3.50"),
        (["1,25 €", "1,75 €"], "1,50 €"),
    ],
)
@pytest.mark.slow
def test_fill_preserves_currency_format(run_cli, amounts, expected):
    rows = [f"x;{amount}" for amount in ["price", *amounts, ""]]
    Path("in.csv").write_text("\n".join(rows), encoding="utf-8")
    run_cli("fill in.csv -o out.csv --strategy mean")
    assert Path("out.csv").read_text(encoding="utf-8").splitlines()[-1] == f"x;{expected}"


@pytest.mark.parametrize(
    ("later_date", "expected_sales"), [("20/02/2024", "2"), ("02/20/2024", "1")]
)
@pytest.mark.slow
def test_fill_with_saved_model_reuses_fitted_date_format(run_cli, later_date, expected_sales):
    Path("in.csv").write_text(f"day,sales\n01/01/2024,1\n{later_date},2\n")
    run_cli("fill in.csv -o out.csv --k 1 --save-model model.imf")
    Path("today.csv").write_text("day,sales\n01/02/2024,\n")
    run_cli("fill today.csv -o out.csv --model model.imf")
    assert Path("out.csv").read_text() == f"day,sales\n01/02/2024,{expected_sales}\n"


def test_fill_applies_group_by_order_by_and_sentinels_and_logs_keys(run_cli):
    rows = ["a,1,10", "b,1,70", "a,2,-1", "b,2,-1", "a,5,50", "b,3,90"]
    Path("in.csv").write_text("\n".join(["shop,week,sales", *rows]))
    run_cli(
        "fill in.csv -o out.csv -s interpolate --group-by shop --order-by week --missing -1 "
        "--key shop --cells cells.csv"
    )
    cell_log = pl.read_csv("cells.csv").select("row", "shop", "value")
    assert cell_log.rows() == [(2, "a", 20), (3, "b", 80)]
    assert "--cells" in run_cli("fill in.csv -o out.csv --interval 0.9", 2).stderr


@pytest.mark.slow
def test_fill_with_saved_model_combines_saved_and_batch_sentinels(run_cli):
    Path("in.csv").write_text("a,b\n1,2\n2,4\n3,-999\n")
    run_cli("fill in.csv -o out.csv -s mean --missing -999 --save-model m.imf")
    Path("today.csv").write_text("a,b\n1,-999\n2,77\n")
    run_cli("fill today.csv -o out.csv --model m.imf --missing b=77")
    assert Path("out.csv").read_text() == "a,b\n1,3\n2,3\n"


def test_run_renders_templates_with_date_and_params(run_cli):
    Path("job.yaml").write_text(
        "params: {shop: north}\ninput: in.csv\noutput: '{{ params.shop }}/{{ ds }}.csv'\n"
        "strategy: mean\n"
    )
    run_cli("run job.yaml --date 2026-01-31 --param shop=south")
    assert Path("south/2026-01-31.csv").read_text() == FILLED_CSV
    assert "NAME=VALUE" in run_cli("run job.yaml --param south", 2).stderr


def test_run_json_prints_report_on_success_and_failure(run_cli):
    Path("job.yaml").write_text(BASE_CONFIG)
    assert run_cli("run job.yaml --json").data == read_report()
    Path("job.yaml").write_text(BASE_CONFIG + "gates: {max_missing: 0.1}")
    assert run_cli("run job.yaml --json", 1).data == read_report()
    assert "heating" in run_cli("run job.yaml", 1).stdout
    output = run_cli("run absent.yaml --json", 2).data
    assert output["status"] == "failed"
    assert "absent.yaml" in output["error"]
    assert run_cli("fill in.csv -o - --json", 2).stdout == ""


def test_fill_writes_directory_for_trailing_slash(run_cli):
    run_cli("fill in.csv -o out/ --output-format csv -s mean")
    assert [path.read_text() for path in Path("out").glob("*.csv")] == [FILLED_CSV]


def test_fill_rejects_config_and_run_rejects_data_file(run_cli):
    assert "imputeflow init" in run_cli("run in.csv", 2).stderr
    assert "imputeflow run job.yaml" in run_cli("fill job.yaml -o out.csv", 2).stderr


@pytest.mark.parametrize(
    ("option", "path", "message"),
    [
        ("--input", "", "input path. path: expected a path"),
        ("--input", "in.parquet", "separator.* on parquet files"),
        ("--input", "postgresql://db/shop?password=a hunter2", "a path may start with s3://"),
        ("--output", "-", "`partition_by` writes a directory"),
        ("--output", "a\0b", "output path. path: expected a path"),
        ("--report", " ", "report path. path: expected a path"),
    ],
)
def test_run_validates_path_override_like_config(run_cli, option, path, message):
    Path("job.yaml").write_text(
        "input: {path: in.csv, separator: ;}\noutput: {path: out/, partition_by: [y]}"
    )
    stderr = run_cli(["run", "job.yaml", option, path], exit_code=2).stderr
    assert re.search(message, stderr)
    assert "hunter2" not in stderr
