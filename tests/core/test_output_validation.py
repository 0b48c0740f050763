"""A cross-column check that fails names the fills that violate it."""

import pandera.pandas as pa
import pytest

import imputeflow as imf


@pytest.mark.parametrize(
    "schema",
    [
        {"checks": ["start + 1 <= finish"]},
        pa.DataFrameSchema(checks=pa.Check(lambda frame: frame["start"] <= frame["finish"])),
    ],
)
def test_output_validation_names_violating_fills(make_frame, schema):
    frame = make_frame(start=[1.0, 2.0, 50.0, 1.0], finish=[3.0, 5.0, None, None])
    with pytest.raises(imf.SchemaError, match=r"fills violate .*: row 2, finish = 4.0\."):
        imf.impute(frame, "mean", schema=schema)


def test_input_validation_fails_before_imputation(make_frame):
    frame = make_frame(start=[9.0, 1.0], finish=[3.0, None])
    with pytest.raises(imf.SchemaError, match=r"The input(?s:.*)start <= finish fails in row 0"):
        imf.impute(frame, "mean", schema={"checks": ["start <= finish"]})
