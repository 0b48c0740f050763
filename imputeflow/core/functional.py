"""`impute`, the functional API. Unlike `Imputer`, it does not import scikit-learn."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from imputeflow.argument_checks import validate_arguments
from imputeflow.config.imputer_config import FillSettings
from imputeflow.config.methods import Method
from imputeflow.core.fitted_imputer import fit_imputer
from imputeflow.core.fork_safety import find_helper_process, requires_polars
from imputeflow.frames.adapter import FrameT
from imputeflow.preprocessing.absent_rows import insert_absent_rows

if TYPE_CHECKING:
    from imputeflow.validation import SchemaValidator

StrategyLike = str | Method | Mapping[str, Any]
"""A method's name, its settings object, or a mapping with `method` and its settings."""


@validate_arguments()
def impute(
    frame: FrameT, strategy: StrategyLike = "auto", *, schema: object = None, **settings: Any
) -> FrameT:
    """Fit on a table, and return a copy of it with its missing values imputed.

    No scores are computed and no model is retained. Use `Imputer` for a report, or to impute
    later batches.

    Parameters
    ----------
    frame : pandas.DataFrame, polars.DataFrame, polars.LazyFrame or ndarray
        The table, of shape (n_rows, n_columns). It is not modified. A LazyFrame is collected.
    strategy : str, Method or mapping, default="auto"
        The imputation method: its name, its settings object such as `KNN(k=3)`, or a mapping
        such as `{"method": "knn", "k": 3}`.
    schema : pandera schema or model, path or mapping, optional
        Constrains the fills, and validates the input and the output.
    **settings
        Any other keyword of `Imputer`, such as `columns`, `group_by` or `order_by`.

    Returns
    -------
    frame of the input's type
        Observed values, row order and dtypes are unchanged.

    Raises
    ------
    ConfigError
        If a setting is unknown or invalid.
    DataError
        If the table cannot be imputed with these settings.
    SchemaError
        If the input or the output violates `schema`.

    Warns
    -----
    UserWarning
        If `auto` leaves cells missing, because they do not apply or cannot be predicted.

    Examples
    --------
    >>> import polars as pl
    >>> frame = pl.DataFrame({"x": [1, 2, 9], "y": [10, None, 90]})
    >>> impute(frame, {"method": "knn", "k": 1})["y"].to_list()
    [10, 10, 90]
    >>> impute(frame, "interpolate", order_by="x")["y"].to_list()
    [10, 20, 90]
    """
    fill_settings = build_settings({"strategy": strategy, **settings})
    if helper := find_helper_process(lambda: requires_polars(frame, fill_settings, schema)):
        return helper.call(lambda: impute(frame, strategy, schema=schema, **settings))
    expanded = insert_absent_rows(frame, fill_settings)
    fit = fit_imputer(expanded.frame, fill_settings, build_validator(schema), transductive=True)
    result = fit.imputer.transform_batch(fit.batch).warn_about_unfilled()
    return expanded.restore_dtypes(result.frame)


def build_settings(keywords: Mapping[str, Any]) -> FillSettings:
    """Validate the keywords of `impute` or `Imputer`. None selects a keyword's default."""
    if isinstance(scoring := keywords.get("scoring"), bool):
        keywords = {**keywords, "scoring": {"enabled": scoring}}
    return FillSettings(**{name: value for name, value in keywords.items() if value is not None})


def build_validator(schema: object) -> "SchemaValidator | None":
    """Return a validator for `schema`, or None. The validation package is imported lazily."""
    if schema is None:
        return None
    from imputeflow.validation import SchemaValidator

    return SchemaValidator.from_schema(schema)
