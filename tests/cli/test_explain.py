from pathlib import Path

import numpy as np
import polars as pl
import pytest

BASE_CONFIG = "input: sensors.csv\noutput: out.csv\ncells: cells.parquet\nkey: reading_id\n"


@pytest.mark.parametrize(
    "settings",
    [
        "strategy: knn\ndrop: {if_missing: power}\nsample: 80",
        "strategy: interpolate\norder_by: time\ngroup_by: sensor",
        "strategy: linear\norder_by: time\nengine: {name: local, batch_rows: 25}",
        "strategy: forward\norder_by: time\npast_only: true\nmodel: {save: m.imf}",
    ],
)
@pytest.mark.slow
def test_explain_returns_same_value_as_run(run_cli, sensors, settings):
    sensors[0, "power"] = None
    sensors.write_csv("sensors.csv")
    Path("job.yaml").write_text(BASE_CONFIG + settings)
    run_cli("run job.yaml")
    cells = pl.read_parquet("cells.parquet").filter(column="heat")
    for cell in cells.gather_every(5).iter_rows(named=True):
        command = f"explain job.yaml --at {cell['reading_id']} -c heat --interval 0 --json"
        (row,) = run_cli(command).data["rows"]
        assert (row["row"], row["gaps"][0]["value"]) == (cell["row"], cell["value"])


@pytest.mark.parametrize("extra_settings", ["", "drop: {if_missing: power}\nsample: 80"])
def test_explain_lists_knn_donors_whose_mean_is_the_fill(run_cli, sensors, extra_settings):
    sensors[[0, 1, 2], "power"] = None
    sensors.write_csv("sensors.csv")
    Path("job.yaml").write_text(BASE_CONFIG + "strategy: {method: knn, k: 3}\n" + extra_settings)
    (cell,) = run_cli("explain job.yaml -c heat --json").data["rows"][0]["gaps"]
    donors = sensors[[donor["row"] for donor in cell["donors"]]]
    assert [donor["key"]["reading_id"] for donor in cell["donors"]] == donors[
        "reading_id"
    ].to_list()
    assert [donor["value"] for donor in cell["donors"]] == donors["heat"].to_list()
    assert float(cell["value"]) == pytest.approx(np.mean(donors["heat"].to_list()))
    assert cell["lower"] < float(cell["value"]) < cell["upper"]


@pytest.mark.slow
def test_explain_uses_saved_model(run_cli, sensors):
    run_cli("fill sensors.csv -o out.csv --k 2 --save-model m.imf")
    sensors.filter(pl.col("heat").is_null()).write_csv("today.csv")
    stdout = run_cli("explain today.csv --model m.imf").stdout
    assert stdout.count("of the training data of m.imf") == 2


def test_explain_prints_rules_clipping_and_unfilled_cells(run_cli):
    rows = [f"{size},{size // 20 * 10 if size % 39 else ''},,\x1b[2J[b]" for size in range(40)]
    Path("in.csv").write_text("\n".join(["size,price,void,tag", *rows]))
    Path("job.yaml").write_text(
        "input: in.csv\noutput: out.csv\nstrategy: tree\n"
        "columns: {price: {max: 8}, size: {kind: number}}\n"
    )
    stdout = run_cli("explain job.yaml --at size=39").stdout
    for expected in ("Row 39", "price = 8", "size > ", "Clipped", "void remains missing: no obs"):
        assert expected in stdout
    assert r"tag = \x1b[2J[b]" in stdout
    assert "Observed values: price = 0" in run_cli("explain job.yaml -r 1 -c price").stdout


@pytest.mark.slow
def test_explain_selects_rows_by_timestamp_and_group(run_cli, sensors):
    command = "explain sensors.csv -s mean --json --at time=2026-03-01T05:00:00"
    assert len(run_cli(command).data["rows"]) == 2
    (row,) = run_cli(f"{command} --at sensor=roof").data["rows"]
    assert row["observed"]["reading_id"] == "R0005"
    midnight = run_cli("explain sensors.csv -s mean --json --at time=2026-03-02").data["rows"]
    assert {row["observed"]["reading_id"] for row in midnight} == {"R0024", "R0084"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--row 120", "--row must be between 0 and 119, got 120"),
        ("--at R0001", "Use COLUMN=VALUE, or set `key`"),
        ("--at sensr=roof", "Did you mean 'sensor'?"),
        ("--at sensor=attic", "No row has sensor = attic"),
        ("--at heat=warm", "No row has heat = warm"),
        ("--at sensor=roof", "More than 20 rows match"),
        ("-c haet", "Did you mean 'heat'?"),
    ],
)
def test_explain_rejects_invalid_selection(run_cli, sensors, options, message):
    assert message in run_cli(f"explain sensors.csv -s mean {options}", 2).stderr
