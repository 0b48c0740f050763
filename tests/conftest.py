from importlib import import_module

import pandas as pd
import polars as pl
import pytest

from imputeflow.errors import SchemaError
from tests.services.servers import (  # noqa: F401
    azure_bucket,
    azure_server,
    gcs_bucket,
    gcs_server,
    mariadb_server,
    mariadb_url,
    postgres_server,
    postgres_url,
    s3_bucket,
    s3_server,
)

_FRAME_BUILDERS = {
    "numpy": pd.DataFrame,
    "nullable": lambda data: pd.DataFrame({name: pd.array(cells) for name, cells in data.items()}),
    "arrow": lambda data: pl.DataFrame(data).to_pandas(use_pyarrow_extension_array=True),
    "polars": pl.DataFrame,
}


@pytest.fixture(params=_FRAME_BUILDERS)
def make_frame(request):
    """A function that builds a frame from lists, once for each storage backend."""
    return lambda **columns: _FRAME_BUILDERS[request.param](columns)


@pytest.fixture(params=["pandas", "polars"], ids=["pandas-schema", "polars-schema"])
def pandera(request):
    """The pandera module of each frame library."""
    return import_module(f"pandera.{request.param}")


@pytest.fixture
def collect_failures():
    """A function that calls a validator, and returns the failing rows by column and check."""

    def run_validation(validate, frame, **options):
        try:
            validate(frame, **options)
        except SchemaError as error:
            return {(failure.column, failure.check): failure.rows for failure in error.failures}
        return {}

    return run_validation
