"""`Imputer`, the scikit-learn transformer."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from imputeflow.argument_checks import PATH_ARGUMENT, ArgumentType, validate_arguments
from imputeflow.arrays import Array
from imputeflow.config.imputer_config import Drop, FillSettings, Scoring
from imputeflow.core.fitted_imputer import FitOutput, fit_imputer
from imputeflow.core.fork_safety import call_fork_safely, requires_polars
from imputeflow.core.functional import StrategyLike, build_settings, build_validator
from imputeflow.core.model_bundle import ModelBundle, Result
from imputeflow.core.model_format import load_model, save_model
from imputeflow.errors import ConfigError, DataError, NotFittedError, format_suggestion
from imputeflow.frames.adapter import Frame, FrameT, adapt_frame
from imputeflow.preprocessing.absent_rows import ExpandedFrame, insert_absent_rows
from imputeflow.preprocessing.plan import get_indicator_name

if TYPE_CHECKING:
    import pyarrow as pa

_ColumnNames = Hashable | Sequence[Hashable]
_Result = TypeVar("_Result")


@validate_arguments(
    path=PATH_ARGUMENT,
    explain=ArgumentType((bool, np.bool_), "true or false"),
    batches=ArgumentType(Iterable, "an iterable of Arrow record batches"),
    input_features=ArgumentType(Iterable, "a list of names"),
)
class Imputer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fit on one table, and impute the missing values of that table or of later ones.

    A table is a pandas DataFrame, a polars DataFrame or LazyFrame, or a 2-D NumPy array. As
    scikit-learn requires, the parameters are validated by `fit`, not by the constructor.

    Parameters
    ----------
    strategy : str, Method or mapping, default="auto"
        The imputation method: its name, its settings object such as `KNN(k=3)`, or a mapping
        such as `{"method": "knn", "k": 3}`.
    columns : mapping of column name to Column or mapping, optional
        Per-column settings, such as a strategy, bounds or a `where` condition.
    ignore : sequence of column names, optional
        Columns that are neither imputed nor used as predictors.
    schema : pandera schema or model, path or mapping, optional
        Constrains the fills, and validates the input and the output.
    group_by : column name or sequence of them, optional
        Apply the method within each group, with the whole table as a fallback.
    order_by : column name or sequence of them, optional
        The time order. Methods then use the observations before and after a missing cell.
    frequency : str, timedelta or number, optional
        With `order_by`, insert and impute the absent rows of each series, at a step such as "1h".
    past_only : bool, default=False
        With `order_by`, use no later row to impute a cell.
    key : column name or sequence of them, optional
        Columns that identify a row in the cell log.
    missing : scalar or sequence of scalars, optional
        Sentinels, such as -999, to treat as missing.
    infer_constraints : bool, default=True
        Whether `auto` infers the table's constraints, such as equations and inapplicable
        questions, and keeps to them.
    round : bool or int, optional
        Round fills to the precision of the observed values (True), to this many decimals, or not
        at all (False). By default, only `auto` rounds, to each column's value grid.
    drop : Drop or mapping, optional
        Rules for rows to remove instead of imputing them.
    indicators : bool or sequence of column names, default=False
        Add a boolean `<column>_imputed` column for all columns, or for those listed.
    effort : {"low", "normal", "high"}, default="normal"
        The compute budget for training, tuning and scoring.
    scoring : bool, Scoring or mapping, optional
        How `run` and `save` measure holdout scores; False turns them off.
    seed : int, default=0
        The seed of all random number generators.
    threads : int, optional
        The maximum number of threads; by default all CPUs. It does not affect the results.

    Attributes
    ----------
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names seen during `fit`.
    n_features_in_ : int
        The number of columns seen during `fit`.

    Examples
    --------
    >>> import pandas as pd
    >>> history = pd.DataFrame({"shop": ["a", "a", "b", "b"], "sales": [1.0, 3.0, 10.0, 30.0]})
    >>> imputer = Imputer("mean", group_by="shop").fit(history)
    >>> imputer.transform(pd.DataFrame({"shop": ["b", "a"], "sales": [None, 5.0]}))
      shop  sales
    0    b   20.0
    1    a    5.0
    """

    def __init__(
        self,
        strategy: StrategyLike = "auto",
        *,
        columns: Mapping[Any, object] | None = None,
        ignore: Sequence[Hashable] | None = None,
        schema: object = None,
        group_by: _ColumnNames | None = None,
        order_by: _ColumnNames | None = None,
        frequency: str | timedelta | float | None = None,
        past_only: bool = False,
        key: _ColumnNames | None = None,
        missing: object = None,
        infer_constraints: bool = True,
        round: bool | int | None = None,
        drop: Drop | Mapping[str, object] | None = None,
        indicators: bool | Sequence[Hashable] = False,
        effort: str = "normal",
        scoring: bool | Scoring | Mapping[str, object] | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.strategy = strategy
        self.columns = columns
        self.ignore = ignore
        self.schema = schema
        self.group_by = group_by
        self.order_by = order_by
        self.frequency = frequency
        self.past_only = past_only
        self.key = key
        self.missing = missing
        self.infer_constraints = infer_constraints
        self.round = round
        self.drop = drop
        self.indicators = indicators
        self.effort = effort
        self.scoring = scoring
        self.seed = seed
        self.threads = threads

    def fit(self, X: Frame, y: object = None) -> Self:
        """Fit a model for every imputable column, including columns with no missing values.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            Training data. A LazyFrame is collected.
        y : array-like, optional
            Its values are not used. Passing it marks a supervised pipeline, which needs complete
            columns, so `auto` then also fills the cells that it would leave as not applicable.

        Returns
        -------
        self : Imputer

        Raises
        ------
        ConfigError
            If a parameter is invalid, or names a column that `X` lacks.
        SchemaError
            If an observed value violates `schema`.
        """
        self.fitted_ = self._call_fork_safely(
            lambda: ModelBundle.from_fit(self._fit_imputer(X, y, transductive=False)[1]), X
        )
        return self

    def transform(self, X: FrameT) -> FrameT:
        """Return a copy of `X` with its missing values imputed.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            It must have the columns that the fit used. Other columns pass through.

        Returns
        -------
        table of the input's type
            A LazyFrame is imputed when it is collected.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        SchemaError
            If the input or the output violates `schema`.
        """
        imputer = self._get_model().imputer
        filled = self._call_fork_safely(lambda: imputer.transform(X), X)
        output = getattr(self, "_sklearn_output_config", {}).get("transform")
        if (output or get_config()["transform_output"]) != "default":
            self._validate_column_order(adapt_frame(X).column_names)
        return filled

    def fit_transform(self, X: FrameT, y: object = None) -> FrameT:
        """Fit on `X` and impute it, encoding it only once.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
        y : array-like, optional
            Its values are not used. Passing it marks a supervised pipeline, which needs complete
            columns, so `auto` then also fills the cells that it would leave as not applicable.

        Returns
        -------
        table of the input's type
        """
        if y is not None and self.frequency is not None:
            raise ConfigError(
                "frequency inserts rows, so the output would not align with `y`. Impute the "
                "table, with its target as a column, before the pipeline."
            )

        def fit_and_fill() -> tuple[ModelBundle, FrameT]:
            expanded, fit = self._fit_imputer(X, y, transductive=False)
            filled = fit.imputer.transform_batch(fit.batch).warn_about_unfilled().frame
            return ModelBundle.from_fit(fit), expanded.restore_dtypes(filled)

        self.fitted_, filled = self._call_fork_safely(fit_and_fill, X)
        return filled

    def transform_batches(self, batches: Iterable["pa.RecordBatch"]) -> Iterator["pa.RecordBatch"]:
        """Impute Arrow record batches one at a time, as Spark's `mapInArrow` passes them.

        Parameters
        ----------
        batches : iterable of pyarrow.RecordBatch
            With `order_by`, or a schema whose checks span rows, they are concatenated first.

        Returns
        -------
        iterator of pyarrow.RecordBatch
        """
        return self._get_model().imputer.transform_record_batches(batches)

    def run(
        self, frame: FrameT, *, interval: float | None = None, explain: bool = False
    ) -> Result[FrameT]:
        """Impute a table, and return it with its cell log and a report of holdout scores.

        An unfitted imputer fits on `frame` for this call, and stays unfitted.

        Parameters
        ----------
        frame : table of shape (n_rows, n_columns)
        interval : float in (0, 1), optional
            Add prediction intervals with this coverage, and category probabilities, to the log.
        explain : bool, default=False
            Add each fill's donors or rule to the log.

        Returns
        -------
        Result

        Examples
        --------
        >>> import polars as pl
        >>> result = Imputer("median").run(pl.DataFrame({"age": [30, None, 40, 80]}))
        >>> result.frame["age"].to_list(), result.report.filled
        ([30, 40, 40, 80], 1)
        """

        def run_batch() -> Result[FrameT]:
            if hasattr(self, "fitted_"):
                model = self._get_model()
                expanded = insert_absent_rows(frame, model.imputer.settings)
                batch = model.imputer.encode_frame(expanded.frame)
            else:
                expanded, fit = self._fit_imputer(frame, transductive=True)
                model, batch = ModelBundle.from_fit(fit), fit.batch
            result = model.run_batch(
                batch, interval=interval, explain=explain, is_later_batch=hasattr(self, "fitted_")
            )
            report = result.report.model_copy(update={"inserted": len(expanded.inserted_indices)})
            return replace(result, frame=expanded.restore_dtypes(result.frame), report=report)

        return call_fork_safely(run_batch)  # polars builds the cell log of any frame.

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model and its scores to one file, which contains no code.

        The files of `knn`, `adaptive_knn` and `auto` contain training rows, as donors.

        Parameters
        ----------
        path : str or path-like
            By convention, with the extension `.imf`. An existing file is replaced atomically.

        Raises
        ------
        ModelFileError
            If the file cannot be written.
        """
        save_model(self._get_model(), path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], schema: object = None) -> Self:
        """Read a fitted imputer that `save` or a job wrote, with this release or an earlier one.

        Parameters
        ----------
        path : str or path-like
        schema : pandera schema or model, path or mapping, optional
            Replaces the saved schema in validation. Required if the fit used custom checks.

        Returns
        -------
        Imputer

        Raises
        ------
        ModelFileError
            If the file is missing, corrupt or of a newer format.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> import polars as pl
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "model.imf")
        ...     Imputer("mean").fit(pl.DataFrame({"x": [1.0, 3.0]})).save(path)
        ...     imputer = Imputer.load(path)
        >>> imputer.transform(pl.DataFrame({"x": [None, 5.0]}))["x"].to_list()
        [2.0, 5.0]
        """
        model = load_model(path, build_validator(schema))
        schema = model.imputer.validator if schema is None else schema
        settings = {
            name: getattr(model.imputer.settings, name) for name in FillSettings.model_fields
        }
        imputer = cls(**settings, schema=schema)
        imputer.fitted_ = model
        return imputer

    @property
    def feature_names_in_(self) -> Array:
        return np.array([column.name for column in self._get_model().imputer.plan.columns], object)

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_names_in_)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> Array:
        """Return the output column names: those of the input, then any indicators.

        Parameters
        ----------
        input_features : sequence of str, optional
            One name per column seen during `fit`; by default `feature_names_in_`.

        Returns
        -------
        ndarray of str objects
        """
        names = self.feature_names_in_ if input_features is None else list(input_features)
        if len(names) != self.n_features_in_:
            raise DataError(
                f"input_features has {len(names)} names for {self.n_features_in_} columns. "
                "Pass one name per column."
            )
        # Map by position, because an array passed to `fit` has no column names.
        new_names = dict(zip(self.feature_names_in_, names, strict=True))
        flagged_columns = self.fitted_.imputer.indicator_names
        indicators = [get_indicator_name(new_names[name]) for name in flagged_columns]
        return np.array([*names, *indicators], object)

    def set_params(self, **params: Any) -> Self:
        """Set parameters, including the method's settings, for hyperparameter search.

        Parameters
        ----------
        **params
            Constructor parameters, or `strategy__<setting>` such as `strategy__k`.

        Returns
        -------
        self : Imputer

        Examples
        --------
        >>> Imputer("knn").set_params(strategy__k=3).strategy.k
        3
        """
        prefix = "strategy__"
        method_params = {
            key.removeprefix(prefix): params.pop(key)
            for key in list(params)
            if key.startswith(prefix)
        }
        valid_names = self.get_params(deep=False)
        if unknown := [key for key in params if key not in valid_names]:
            raise ConfigError(
                f"Imputer has no setting {unknown[0]!r}. "
                f"{format_suggestion(unknown[0], valid_names)}"
            )
        super().set_params(**params)
        if method_params:
            strategy = build_settings({"strategy": self.strategy}).strategy
            self.strategy = type(strategy)(**dict(strategy) | method_params)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _call_fork_safely(self, task: Callable[[], _Result], frame: Frame) -> _Result:
        def needs_polars() -> bool:
            return requires_polars(frame, build_settings({"columns": self.columns}), self.schema)

        return call_fork_safely(task, needs_polars)

    def _fit_imputer(
        self, frame: FrameT, y: object = None, *, transductive: bool
    ) -> tuple[ExpandedFrame[FrameT], FitOutput[FrameT]]:
        keywords = self.get_params(deep=False)
        validator = build_validator(keywords.pop("schema"))
        settings = build_settings(keywords)
        expanded = insert_absent_rows(frame, settings)
        return expanded, fit_imputer(
            expanded.frame,
            settings,
            validator,
            transductive=transductive,
            requires_complete=y is not None,
        )

    def _validate_column_order(self, names: list[str]) -> None:
        """Raise DataError unless `names` match the fit: `set_output` names columns by position."""
        expected = self.feature_names_in_.tolist()
        if names != expected:
            raise DataError(
                f"With `set_output`, X must have the columns seen during fit in their order, "
                f"{expected}, got {names}. Select them in that order."
            )

    def _get_model(self) -> ModelBundle:
        if not hasattr(self, "fitted_"):
            raise NotFittedError("This Imputer has not been fitted. Call `fit` first.")
        if self.threads != self.fitted_.imputer.settings.threads:
            # `threads` cannot change a fill, so it may be set after `fit`.
            threads = build_settings({"threads": self.threads}).threads
            imputer = self.fitted_.imputer.with_settings(threads=threads)
            self.fitted_ = replace(self.fitted_, imputer=imputer)
        return self.fitted_
