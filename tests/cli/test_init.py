import re
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import imputeflow as imf
from imputeflow.config.job import load_job_config
from imputeflow.config.yaml_io import read_yaml
from tests.constraints.tables import make_orders, mask_at_random


def enable_suggestions(path):
    """Enable every commented-out setting, and switch to a fast method."""
    text = re.sub(r"(?m)^# (?=  |\w+:)", "", Path(path).read_text())
    Path(path).write_text(text.replace("strategy: auto", "strategy: mean"))


@pytest.mark.slow
def test_init_infers_order_groups_and_key_of_panel_data(run_cli, sensors):
    stdout = run_cli("init sensors.csv").stdout
    job = load_job_config("sensors.yaml")
    assert (job.order_by, job.group_by, job.key) == (("time",), ("sensor",), ("reading_id",))
    assert job.ignore == ("reading_id",)
    assert "imputeflow run sensors.yaml" in stdout
    assert len(Path("sensors.yaml").read_text().splitlines()) <= 20
    run_cli("run sensors.yaml")
    assert pl.read_csv("out/sensors-filled.csv")["heat"].null_count() == 0


def test_init_does_not_mistake_group_differences_for_autocorrelation(run_cli, sensors):
    noise = pl.Series(np.random.default_rng(0).normal(size=sensors.height))
    level = pl.when(pl.col("sensor") == "roof").then(0).otherwise(50) + noise
    sensors.with_columns(heat=level, power=level).write_csv("sensors.csv")
    assert run_cli("init sensors.csv -o - --json").data["proposal"]["series"] is None


@pytest.mark.parametrize(
    ("formats", "expected"),
    [
        ({"Day": "%d/%m/%Y", "Clock": "%H.%M.%S"}, ("Day", "Clock")),
        ({"date": "%F", "hour": "%-H"}, ("date", "hour")),
        (
            {"Year": "%Y", "Month": "%-m", "Day": "%-d", "Hour": "%-H"},
            ("Year", "Month", "Day", "Hour"),
        ),
    ],
)
@pytest.mark.slow
def test_init_combines_date_parts_in_order_by(run_cli, sensors, formats, expected):
    time = pl.col("time") + timedelta(days=11)
    columns = {name: time.dt.strftime(pattern) for name, pattern in formats.items()}
    sensors.filter(sensor="roof").select("heat", "power", **columns).write_csv("in.csv")
    run_cli("init in.csv")
    assert load_job_config("in.yaml").order_by == expected
    run_cli("check --data in.yaml")


@pytest.mark.slow
def test_init_applies_sentinel_only_to_columns_where_it_is_invalid(run_cli):
    heat = np.random.default_rng(0).normal(20, 3, 100).round(1)
    balance = np.random.default_rng(1).normal(0, 2000, 100).round()
    table = {"heat": [*heat, -999, -999], "balance": [*balance, -999, -999]}
    pl.DataFrame(table).write_csv("in.csv")
    assert "Warning" not in run_cli("init in.csv").stderr
    enable_suggestions("in.yaml")
    run_cli("run in.yaml")
    filled = pl.read_csv("out/in-filled.csv")
    assert filled.row(-1) == (pytest.approx(heat.mean(), abs=0.1), -999)


@pytest.mark.slow
def test_init_comments_out_uncertain_settings(run_cli):
    rng = np.random.default_rng(0)
    age = rng.integers(5, 70, 300)
    pl.DataFrame(
        {
            "age": pl.Series(age).scatter(np.flatnonzero(age > 60)[:3], None),
            "glucose": np.where(np.arange(300) < 9, 0, rng.normal(120, 25, 300).round()),
            "wage": np.where((age < 18) | (np.arange(300) % 50 == 0), np.nan, age * 3.5),
        }
    ).fill_nan(None).write_csv("in.csv")
    run_cli("init in.csv")
    assert load_job_config("in.yaml").columns == {"wage": imf.Column(where="age >= 18")}
    enable_suggestions("in.yaml")
    run_cli("run in.yaml")
    filled = pl.read_csv("out/in-filled.csv")
    assert filled["glucose"].min() > 0
    assert filled["age"].dtype == pl.Int64
    assert filled["wage"].is_null().to_list() == (age < 18).tolist()


@pytest.mark.slow
def test_init_schema_accepts_later_batch_and_rejects_negative_amount(run_cli):
    rng = np.random.default_rng(0)
    days = [f"{date(2026, 6, 1) + timedelta(days=row // 4):%d/%m/%Y}" for row in range(200)]
    pl.DataFrame(
        {
            "day": days,
            "heat": rng.integers(15, 30, 200),
            "sales": rng.exponential(50, 200).round(),
            "shop": rng.choice(["north", "south"], 200),
            "rare": pl.Series(rng.random(200)).scatter(np.arange(150), None),
        }
    ).write_csv("in.csv")
    run_cli("init in.csv")
    enable_suggestions("in.yaml")
    batch = "day,heat,sales,shop,rare\n01/12/2026,-4,9000.5,east,\n01/12/2026,,{},west,\n"
    Path("in.csv").write_text(batch.format(3))
    run_cli("run in.yaml")
    Path("in.csv").write_text(batch.format(-3))
    assert "'sales'" in run_cli("run in.yaml", 1).stderr


def test_init_records_absent_header(run_cli):
    Path("in.csv").write_text("1,2.5\n2,\n3,4.5\n")
    run_cli("init in.csv")
    assert load_job_config("in.yaml").input.header is False
    Path("named.csv").write_text("column_1,column_2\n1,2.5\n2,\n3,4.5\n")
    run_cli("init named.csv")
    assert load_job_config("named.yaml").input.header is None


@pytest.mark.slow
def test_init_writes_relative_paths_and_overwrites_only_with_force(run_cli, sensors):
    run_cli("init sensors.csv -o jobs/daily.yaml --separator ,")
    assert read_yaml("jobs/daily.yaml").data["input"] == {
        "path": "../sensors.csv",
        "separator": ",",
    }
    run_cli("check --data jobs")
    Path("jobs/daily.yaml").write_text("existing")
    assert "--force" in run_cli("init sensors.csv -o jobs/daily.yaml", 2).stderr
    assert ".yaml" in run_cli("init sensors.csv -o sensors.csv --force", 2).stderr
    assert Path("jobs/daily.yaml").read_text() == "existing"
    run_cli("init sensors.csv -o jobs/daily.yaml --force")
    assert load_job_config("jobs/daily.yaml").order_by == ("time",)


@pytest.mark.slow
def test_init_escapes_special_characters_in_names_and_categories(run_cli):
    names = ["a: b", "x\nseed: 7", "#c", "*", "null", "\x1b[2J", "[d]", 'it\'s "e"', "- f"]
    kind = np.repeat(["it's\nseed: 8", "{{ b }}"], 60)
    values = np.where(np.arange(120) < 60, np.arange(120.0) ** 2 % 97, np.nan)
    table = {'k"ind': kind, **dict.fromkeys(names, values)}
    pl.DataFrame(table, nan_to_null=True).write_parquet("in.parquet")
    assert "\x1b" not in run_cli("init in.parquet").output
    assert "\x1b" not in Path("in.yaml").read_text()
    enable_suggestions("in.yaml")
    job = load_job_config("in.yaml")
    assert (job.seed, list(job.columns), list(job.schema_.columns)) == (0, names, list(table))
    assert run_cli("run in.yaml --json").data["filled"] == 0


def test_init_orders_rating_scale_without_non_responses(run_cli):
    scale = ["Strongly disagree", "Disagree", "Neither agree nor disagree", "Agree"]
    responses = np.random.default_rng(0).choice([*scale, "Don't know"], 60)
    towns = np.random.default_rng(0).choice(["Agree", "Leeds", "York"], 60)
    pl.DataFrame({"liked": responses, "town": towns}).write_csv("in.csv")
    assert "Possible ordinal categories in liked." in run_cli("init in.csv").stdout
    enable_suggestions("in.yaml")
    columns = load_job_config("in.yaml").columns
    assert list(columns) == ["liked"]
    assert list(columns["liked"].order) == scale
    run_cli("run in.yaml")
    assert set(pl.read_csv("out/in-filled.csv")["liked"]) == set(scale)


def test_init_writes_declared_kind(run_cli):
    sizes = [f"{row % 7}.0" if row % 5 else "" for row in range(40)]
    Path("shoes.csv").write_text("size,tag\n" + "".join(f"{size},a\n" for size in sizes))
    run_cli("init shoes.csv --kind size=number --kind tag=text")
    job = load_job_config("shoes.yaml")
    assert (job.columns["size"].kind, job.ignore) == ("number", ("tag",))
    assert "read as integers" not in run_cli("run shoes.yaml").stdout
    assert "Did you mean 'size'" in run_cli("init shoes.csv -o - --kind sise=text", 2).stderr


@pytest.mark.slow
def test_init_writes_inferred_constraints_as_settings_that_run(run_cli):
    orders = make_orders(400)
    mask_at_random(orders, 0.05).write_csv("in.csv")
    run_cli("init in.csv")
    config = load_job_config("in.yaml")
    assert config.columns["city"].determined_by == ("district",)
    assert {"net = quantity * unit_price", "gross = net + tax"} <= set(config.schema_.checks)
    run_cli("run in.yaml")
    assert pl.read_csv("out/in-filled.csv")["gross"].null_count() == 0
