import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import imputeflow as imf
from imputeflow.config.job import JobConfig
from imputeflow.config.run_context import RunContext
from imputeflow.config.templates import find_template_variables, render_job_config
from imputeflow.config.yaml_io import dump_yaml

DATABASE = {"url": "sqlite:///shop.db"}
DEFAULT_CONFIG = {"input": "in.csv", "output": "out.csv", "params": {"shop": "north", "days": 7}}


def render_config(date="2026-03-01", run_params=None, **overrides):
    job = JobConfig(**DEFAULT_CONFIG | overrides)
    return render_job_config(job, RunContext.from_arguments(date, run_params), Path("/configs"))


@pytest.mark.parametrize(
    ("template", "expected_path"),
    [
        ("in/{{ ds }}.csv", "in/2026-03-01.csv"),
        ("in/{{ds_nodash}}_{{ params.shop }}.csv", "in/20260301_north.csv"),
        ("in/{{ ts_nodash }}.csv", "in/20260301T000000.csv"),
        ("in/{{ logical_date.strftime('%Y/%m') }}/*.csv", "in/2026/03/*.csv"),
        ("in/{{ macros.ds_add(ds, -params.days) }}.csv", "in/2026-02-22.csv"),
        ("../{{ data_interval_end | ds }}.csv", "../2026-03-02.csv"),
        ("{{ params.shop }}/in.csv", "/configs/north/in.csv"),
        ("s3://bucket/day={{ ds }}/", "s3://bucket/day=2026-03-01/"),
    ],
)
def test_render_job_config_substitutes_date_and_params_in_path(template, expected_path):
    assert render_config(input=template).input.path == expected_path


@pytest.mark.slow
@given(st.text(st.sampled_from("./\\*a~ :{$-\n"), max_size=6), st.sampled_from(["", ".", "x"]))
@settings(max_examples=300, derandomize=True, deadline=None)
def test_render_job_config_prevents_path_traversal_by_param(value, prefix):
    template = f"/out/{prefix}{{{{ params.shop }}}}/x.csv"
    try:
        path = render_config(run_params={"shop": value}, output=template).output.path
    except imf.ConfigError as error:
        assert "is unsafe in a path" in str(error)  # noqa: PT017  (both outcomes are valid)
    else:
        assert Path("/out") in Path(path).resolve().parent.parents
        assert "*" not in path


def test_render_job_config_converts_sql_expressions_to_bind_parameters():
    query = """select '--', x::date from t -- {{ nothing }}
    where day = '{{ ds }}' and shop = {{ params.shop }} and at < {{ data_interval_end }}::date"""
    job = render_config(run_params={"shop": "o'brien"}, input=DATABASE | {"query": query})
    assert job.input.query.endswith(
        "day = :template_0 and shop = :template_1 and at < (:template_2)::date"
    )
    assert job.input.params == {
        "template_0": "2026-03-01",
        "template_1": "o'brien",
        "template_2": datetime(2026, 3, 2, tzinfo=UTC),
    }


def test_render_job_config_parses_param_as_type_of_default():
    job = render_config(
        run_params={"days": "30", "since": "2026-02-01"},
        params={"days": 7, "since": date(2026, 1, 1)},
        input=DATABASE | {"query": "select :n, :day", "params": {"n": "{{ params.days }}"}},
    )
    assert job.input.params == {"n": 30}
    assert job.params["since"] == date(2026, 2, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"date": None, "input": "{{ ds }}.csv"}, "requires a logical date .* --date"),
        ({"date": "1/3/26"}, "Write it as 2026-01-31"),
        ({"run_params": {"shpo": "x"}}, "Did you mean 'shop'"),
        ({"run_params": {"days": "many"}}, "must have type int like its default, 7"),
        ({"input": "{{ params.city }}.csv"}, "Available variables: .*params.shop"),
        ({"input": "{{ params }}.csv"}, "must evaluate to a string, a number or a date, got dict"),
        ({"input": "{{ ds .csv"}, "unclosed expression"),
        ({"input": "{% if ds %}a{% endif %}.csv"}, "contains a Jinja statement"),
        ({"input": "{{ ds.__class__ }}.csv"}, "cannot be rendered"),
        ({"input": "{{ 9 ** 9 ** 9 }}.csv"}, "not supported"),
        ({"input": "{{ ds * 9 }}.csv"}, "not supported"),
        ({"input": DATABASE | {"query": "select '{{ ds }} 06:00'"}}, "inside a quoted string"),
    ],
)
def test_render_job_config_rejects_invalid_template_or_argument(arguments, message):
    with pytest.raises(imf.ConfigError, match=message):
        render_config(**arguments)


def test_find_template_variables_searches_job_or_single_location():
    job = JobConfig(input="{{ params.x }}.csv", output="out.csv", model={"save": "{{ ds }}.imf"})
    assert find_template_variables(job) == {"params", "ds"}
    assert find_template_variables(job.input) == {"params"}
    assert find_template_variables(job.output) == set()
    assert find_template_variables(None) == set()


def test_run_job_binds_date_and_params_in_query(tmp_path):
    rows = [("2026-03-01", "a", 1.0), ("2026-03-01", "a", None), ("2026-03-02", "a", 9.0)]
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection, connection:
        connection.execute("create table sales (day text, shop text, amount real)")
        connection.executemany("insert into sales values (?, ?, ?)", rows)
    query = "select amount from sales where day = '{{ ds }}' and shop = {{ params.shop }}"
    config = {
        "input": DATABASE | {"query": query},
        "output": "out/{{ ds }}.parquet",
        "report": "report",
        "params": {"shop": "a"},
        "strategy": "mean",
    }
    config_path = tmp_path / "job.yaml"
    config_path.write_text(dump_yaml(config))

    imf.run_job(config_path, date=date(2026, 3, 1))
    assert pl.read_parquet(tmp_path / "out/2026-03-01.parquet")["amount"].to_list() == [1.0, 1.0]
    # SQL syntax in a param is compared as a string, so it matches no row.
    with pytest.raises(imf.DataError, match="no rows"):
        imf.run_job(config_path, date="2026-03-01", params={"shop": "x' or '1'='1"})
