"""Reports, gates and the history as jobs write them."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import imputeflow as imf


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_table(path="in.parquet", *, missing_fraction=0.1, shift=0.0, seed=0):
    rng = np.random.default_rng(seed)
    size = rng.normal(50, 10, 400) + shift
    price = np.where(rng.random(400) < missing_fraction, np.nan, 3 * size + rng.normal(size=400))
    table = pl.DataFrame({"size": size, "price": price}, nan_to_null=True)
    table.write_parquet(path)
    return table


def write_config(name="job", **settings):
    config = {"input": "in.parquet", "output": "out.parquet", "report": "report"}
    if "load" not in settings.get("model", {}):
        config["strategy"] = "linear"
    Path(f"{name}.yaml").write_text(json.dumps(config | settings))
    return f"{name}.yaml"


def read_report():
    return imf.Report.from_json(Path("report/report.json").read_bytes())


def test_run_job_keeps_previous_output_and_reports_failed_gate():
    write_table()
    config = write_config(gates={"max_missing": {"warn": 0.05, "fail": 0.4}})
    imf.run_job(config)
    assert "Gate warning for price" in Path("report/report.md").read_text()
    previous_output = Path("out.parquet").read_bytes()
    write_table(missing_fraction=0.6)
    with pytest.raises(imf.GateError, match="column 'price'"):
        imf.run_job(config)
    assert Path("out.parquet").read_bytes() == previous_output
    assert [run.status for run in read_report().history.runs] == ["ok", "failed"]
    assert "Failed 1 gate: no data was published" in Path("report/report.html").read_text()


@pytest.mark.parametrize("engine", [{}, {"batch_rows": 70}])
def test_max_missing_gate_counts_dropped_rows(engine):
    table = write_table(missing_fraction=0.7).with_columns(
        pl.when(pl.col("size") > 45).then("price")
    )
    table.write_parquet("in.parquet")
    applicable_prices = table.filter(pl.col("size") > 45)["price"]
    settings = {"drop": {"max_missing": 0}, "columns": {"price": {"where": "size > 45"}}}
    with pytest.raises(imf.GateError, match="column 'price'") as exc_info:
        imf.run_job(write_config(gates={"max_missing": 0.4}, engine=engine, **settings))
    gate_values = {result.column: result.value for result in exc_info.value.report.gates}
    assert gate_values == {
        "size": 0,
        "price": applicable_prices.null_count() / len(applicable_prices),
    }


@pytest.mark.parametrize("missing_fraction", [0.3, 0.7, 1])
def test_headline_warns_if_majority_of_rows_is_dropped(missing_fraction):
    imputer = imf.Imputer("mean", drop={"if_missing": "price"}).fit(write_table())
    text = imputer.run(write_table(missing_fraction=missing_fraction)).report.to_markdown()
    assert ("Check price before" in text) == ("`drop` removed" in text) == (missing_fraction > 0.5)


@pytest.mark.slow
def test_max_drift_gate_detects_shift_with_loaded_model():
    write_table()
    imf.run_job(write_config("fit", model={"save": "model.imf"}, gates={"max_drift": 0.2}))
    assert {result.outcome for result in read_report().gates} == {"skip"}
    config = write_config(model={"load": "model.imf"}, gates={"max_drift": 0.2})
    write_table(seed=1)
    assert {result.outcome for result in imf.run_job(config).report.gates} == {"pass"}
    write_table(seed=1, shift=10)
    with pytest.raises(imf.GateError, match="column 'size': the drift is above"):
        imf.run_job(config)


@pytest.mark.parametrize("settings", [{"order_by": "step"}, {"key": ["step", "part"]}])
@pytest.mark.slow
def test_max_drift_gate_checks_order_and_key_columns_only_with_override(settings):
    def write_steps(first_step):
        steps = first_step + 1.5 * np.arange(400)
        write_table(seed=first_step).with_columns(step=steps, part=steps % 3).write_parquet(
            "in.parquet"
        )

    write_steps(0)
    imf.run_job(write_config("fit", model={"save": "model.imf"}, **settings))
    write_steps(1200)
    assert "Drift" not in str(imf.run_job(write_config(model={"load": "model.imf"})).report)
    report = imf.run_job(write_config(model={"load": "model.imf"}, gates={"max_drift": 0.2})).report
    assert {"size", "step"} & {result.column for result in report.gates} == {"size"}
    with pytest.raises(imf.GateError, match="column 'step'"):
        imf.run_job(
            write_config(model={"load": "model.imf"}, gates={"columns": {"step": {"max_drift": 0}}})
        )


def test_report_omits_rule_of_single_row_leaf(make_frame):
    frame = make_frame(area=[1, 2, 3, 4, 50, 3], price=[10.0, 11, 12, 13, 987654, None])
    report = imf.Imputer(imf.Tree(max_depth=1, min_samples_leaf=1)).run(frame).report
    assert [rule.rows for rule in report.column("price").insight.rules] == [4]
    assert "987654" not in report.to_json() + report.to_html()


def test_report_files_contain_cell_values_only_if_rows_is_set():
    table = write_table()
    cells = [str(size)[:9] for size in table["size"]]

    def find_disclosed_rows():
        content = "".join(file.read_text() for file in Path("report").iterdir() if file.is_file())
        return [row for row, cell in enumerate(cells) if cell in content]

    imf.run_job(write_config())
    assert find_disclosed_rows() == []
    imf.run_job(write_config(report={"path": "report", "rows": 3}))
    assert find_disclosed_rows() == table["price"].is_null().arg_true().head(3).to_list()


@pytest.mark.slow
def test_run_job_writes_one_history_line_per_date_under_concurrency():
    write_table()
    config = write_config(strategy="mean", output="{{ ds }}.parquet", report="reports/{{ ds }}")
    days = [date(2026, 3, day) for day in (3, 1, 2, 4, 1, 3, 5, 2)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda day: imf.run_job(config, date=day), days))
    lines = Path("reports/history.jsonl").read_text().splitlines()
    assert [json.loads(line)["date"][:10] for line in lines] == sorted({str(day) for day in days})
    write_table(missing_fraction=0.5)
    imf.run_job(config, date=date(2026, 3, 6))
    assert "Sudden change in price" in Path("reports/2026-03-06/report.md").read_text()


def test_result_repr_html_shows_report():
    result = imf.Imputer("linear").run(write_table())
    assert "The scored fills beat the simple methods" in result._repr_html_()
    distribution = result.report.column("price").distribution
    assert sum(distribution.observed) == 400 - result.report.gaps
    assert sum(distribution.filled) == result.report.filled
