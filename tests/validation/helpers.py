"""Helpers shared by the validation tests."""

from imputeflow.validation import SchemaValidator


def make_column_validator(pa, *args, **options):
    return SchemaValidator.from_schema(pa.DataFrameSchema({"x": pa.Column(*args, **options)}))
