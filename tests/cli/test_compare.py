from pathlib import Path

import polars as pl
import pytest


def get_scores(column):
    return {entry["method"]: entry["score"] for entry in column["ranking"]}


@pytest.mark.slow
def test_compare_ranks_methods_and_baselines_with_same_scores_as_fill(run_cli, sensors):
    comparison = run_cli("compare sensors.csv -s linear -s median --json").data
    (heat,) = comparison["columns"]
    assert (heat["column"], heat["metric"]) == ("heat", "rmse")
    assert list(get_scores(heat).values()) == sorted(get_scores(heat).values())
    assert [method["method"] for method in comparison["methods"]] == list(get_scores(heat))
    assert (heat["ranking"][0]["method"], heat["ranking"][-1]["method"]) == ("linear", "random")
    assert [entry["near_best"] for entry in heat["ranking"]] == [True, False, False, False]
    assert comparison["rows_with_gaps"] == heat["gaps"] == sensors["heat"].null_count()
    assert {path.name for path in Path().iterdir()} == {"sensors.csv"}
    for method in ("linear", "median"):
        report = run_cli(f"fill sensors.csv -o out.csv -s {method} --json").data
        heat_report = next(column for column in report["columns"] if column["gaps"])
        rmse = heat_report["scores"]["metrics"]["rmse"]
        # An equal baseline score shows that the same cells were held out.
        expected = pytest.approx((get_scores(heat)[method], get_scores(heat)["mean"]))
        assert (rmse["value"], rmse["baseline"]) == expected


@pytest.mark.slow
def test_compare_includes_every_applicable_method_by_default(run_cli, sensors):
    comparison = run_cli(
        "compare sensors.csv --order-by time --group-by sensor --effort low --json"
    ).data
    assert {method["method"] for method in comparison["methods"]} >= {
        *("mean", "random", "knn", "adaptive_knn", "tree", "forest", "boosting", "linear", "auto"),
        *("interpolate", "forward"),
    }
    assert comparison["failed"] == {}
    assert (
        get_scores(comparison["columns"][0])["interpolate"]
        < get_scores(comparison["columns"][0])["mean"]
    )


@pytest.mark.slow
def test_compare_includes_configured_strategy_and_applies_its_sentinels(run_cli, sensors):
    sensors.with_columns(pl.col("heat").fill_null(-1)).write_csv("sensors.csv")
    Path("job.yaml").write_text(
        "input: sensors.csv\noutput: out.csv\nstrategy: mean\n"
        "columns: {heat: {strategy: linear, missing: [-1]}}\n"
    )
    (heat,) = run_cli("compare job.yaml -s linear --json").data["columns"]
    assert get_scores(heat)["configured"] == get_scores(heat)["linear"] < get_scores(heat)["mean"]
    assert "--missing cannot be combined" in run_cli("compare job.yaml --missing 0", 2).stderr


def test_compare_ranks_all_or_selected_columns_of_complete_table(run_cli, sensors):
    sensors.drop_nulls().rename({"power": "[red]\x1b[2J"}).write_csv("in.csv")
    stdout = run_cli("compare in.csv -s linear --rows 50").stdout
    assert "sensor: 0 missing values; accuracy on 50 held-out cells" in stdout
    assert r"[red]\x1b[2J: 0 missing values; RMSE" in stdout
    assert "would remove 0 of" in stdout
    comparison = run_cli("compare in.csv -s linear -c heat --json").data
    assert [column["column"] for column in comparison["columns"]] == ["heat"]
    assert "Did you mean 'heat'?" in run_cli("compare in.csv -c haet", 2).stderr
