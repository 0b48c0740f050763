import pandera.pandas as pandera_pandas

from imputeflow.validation import SchemaValidator


def test_regex_column_name_matches_as_in_pandera_backend(pandera):
    validator = SchemaValidator.from_schema(
        pandera.DataFrameSchema({r"x\d": pandera.Column(float, regex=True)})
    )
    expected = ["x1", "x12"] if pandera is pandera_pandas else ["x1"]
    assert list(validator.get_constraints(["x1", "x12", "ax1"])) == expected
