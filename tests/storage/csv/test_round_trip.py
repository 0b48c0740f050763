"""Jobs that read and write CSV and Excel files end to end."""

from functools import partial

import pandas as pd
import pytest

import imputeflow as imf


def run_csv_job(directory, content, settings):
    (directory / "in.csv").write_text(content, encoding="cp1252")
    config_path = directory / "job.yaml"
    config_path.write_text(
        f"input: in.csv\noutput: out.csv\nscoring: {{enabled: false}}\n{settings}"
    )
    imf.run_job(config_path)
    return (directory / "out.csv").read_text(encoding="cp1252")


def test_run_job_orders_by_date_and_time_and_rewrites_only_sentinel(tmp_path):
    template = (
        "DATE;TIME;°C\n01/04/2004;2.00.00;6,0\n31/03/2004;22.00.00;2,0\n31/03/2004;23.00.00;{}\n"
    )
    settings = "missing: [-200]\norder_by: [Date, Time]\nstrategy: interpolate"
    assert run_csv_job(tmp_path, template.format("-200,0"), settings) == template.format("3,0")


def test_run_job_preserves_flags_and_mixed_columns(tmp_path):
    template = "u,geo\t2020\tcrp\nY,A\t80.5 p\t<0.5\nY,B\t{}\t\nY,C\t82.5 \t1.5\nY,D\t81.5\t2.5\n"
    assert run_csv_job(tmp_path, template.format(": "), "strategy: mean") == template.format("81.5")


def test_run_job_writes_aligned_input_with_commas(tmp_path):
    content = '  x   y  name\n1.0  10  "a  b"\n  ?   2  "c"\n3.0   5  "c"\n'
    expected = 'x,y,name\n1.0,10,"a  b"\n2.0,2,"c"\n3.0,5,"c"\n'
    assert run_csv_job(tmp_path, content, "strategy: mean") == expected


def test_run_job_preserves_text_of_dropped_rows(tmp_path):
    content = "Price;Kind\n1,50 €;a\n?;b\n 2,5 €;N/A\n9,00 €;a\n"
    filled = run_csv_job(
        tmp_path, content, "strategy: mean\ndrop: {if_missing: [kind]}\ndropped: gone.csv"
    )
    assert filled == "Price;Kind\n1,50 €;a\n5,25 €;b\n9,00 €;a\n"
    assert (tmp_path / "gone.csv").read_text(encoding="cp1252") == "Price;Kind\n 2,5 €;N/A\n"


@pytest.mark.parametrize("input_format", ["csv", "xlsx"])
@pytest.mark.parametrize("output_format", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("merge_labels", [False, True])
def test_run_job_merges_categories_only_with_merge_labels(
    tmp_path, input_format, output_format, merge_labels
):
    cities = ["York", "YORK", "York", "Bath"]
    frame = pd.DataFrame({"city": cities, "x": [1, 2, None, 4]})
    write_input = frame.to_csv if input_format == "csv" else frame.to_excel
    write_input(tmp_path / f"in.{input_format}", index=False)
    config_path = tmp_path / "job.yaml"
    config_path.write_text(
        f"input: {{path: in.{input_format}, merge_labels: {str(merge_labels).lower()}}}\n"
        f"output: out.{output_format}\nstrategy: mean\n"
    )
    imf.run_job(config_path)
    readers = {"csv": pd.read_csv, "xlsx": partial(pd.read_excel, engine="calamine")}
    output_frame = readers.get(output_format, pd.read_parquet)(tmp_path / f"out.{output_format}")
    assert output_frame["city"].to_list() == (["York"] * 3 + ["Bath"] if merge_labels else cities)
