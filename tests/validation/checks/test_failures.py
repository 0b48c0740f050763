import pandas as pd
import pytest

from imputeflow.errors import SchemaError
from imputeflow.validation import SchemaValidator
from tests.validation.helpers import make_column_validator


def test_schema_error_lists_all_failures_with_row_indices():
    validator = SchemaValidator.from_schema(
        {"columns": {"age": {"min": 0}, "sex": {"allowed": ["f", "m"]}, "height": {}}}
    )
    frame = pd.DataFrame({"age": [1, *range(-7, 0)], "sex": [*"fffffffx"], "hieght": 1})
    with pytest.raises(SchemaError) as error_info:
        validator.validate_input(frame.set_axis([9] * 8))
    assert str(error_info.value).splitlines() == [
        "The input fails 3 schema checks (rows count from 0):",
        "  column 'height': required fails. The column is missing. Did you mean 'hieght'?",
        "  column 'age': greater_than_or_equal_to(0) fails in 7 rows: "
        "1 (-7), 2 (-6), 3 (-5), 4 (-4), 5 (-3), ...",
        "  column 'sex': isin(['f', 'm']) fails in row 7 ('x')",
    ]
    age = error_info.value.failures[1]
    assert (age.count, age.rows, age.values[0]) == (7, (1, 2, 3, 4, 5), "-7")
    with pytest.raises(SchemaError, match=r"^The filled table fails"):
        validator.validate_output(frame)


def test_warning_check_warns_and_adds_no_constraint(pandera):
    validator = make_column_validator(
        pandera, float, pandera.Check.ge(0, raise_warning=True, error="negative")
    )
    with pytest.warns(UserWarning, match=r"row 0\. negative"):
        validator.validate_output(pd.DataFrame({"x": [-1.0]}))
    assert validator.get_constraints(["x"])["x"].min is None
