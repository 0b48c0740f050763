"""The plugin API: a `Task` is the training data of a method, and a `Model` is its fitted state."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.config.methods import Method
from imputeflow.frames.codec import ColumnCodec
from imputeflow.methods.explanations import CellExplanation, ModelDiagnostics


@dataclass(frozen=True)
class Task:
    """The encoded training table that `Model.fit` receives.

    Columns are identified by their index in `values`. The attributes below, `observed` and `rng`
    are stable. All other members are internal, and may change in any release.

    Attributes
    ----------
    values : ndarray of shape (row_count, column_count)
        Read-only float64 data: numbers, category codes from 0, and NaN for missing values.
    columns : tuple of ColumnCodec
        One entry per column of `values`. Its `name` is the column's name, and `is_label` is True
        for a categorical or boolean column.
    targets : tuple of int
        The columns to fit. The fit of one target must not depend on which others are listed.
    predictors : tuple of int
        The columns that the model may use as inputs. They may include targets.
    seed : int
        The user's random seed. See `rng`.
    effort : {"low", "normal", "high"}
        The user's trade-off between run time and accuracy.
    threads : int or None
        The maximum number of threads; None means all available CPUs.
    group : int or None
        The column of `group_by` codes. It is set only for a model whose `takes_groups` is True.

    See Also
    --------
    Model : Has an example of a complete plugin.
    """

    values: Floats
    columns: tuple[ColumnCodec, ...]
    targets: tuple[int, ...]
    predictors: tuple[int, ...]
    seed: int = 0
    effort: Literal["low", "normal", "high"] = "normal"
    threads: int | None = None
    transductive: bool = False
    """Internal. Only this table will be imputed, so the model need not support unseen rows."""
    group: int | None = None
    entity_column: int | None = None
    """Internal. The column of `group_by` codes, whichever model is fitted."""
    base_estimate_column: int | None = None
    """Internal. The derived column that is a preliminary estimate of the single target."""
    derived_columns: tuple[int, ...] = ()
    """Internal. Group and time features, which only a model that weights predictors should use."""
    rows: Ints | None = None
    """Internal. If this is a subset, each row's index in the table the imputer is fitted on."""
    time_windows: Ints | None = None
    """Internal. Each row's rank in time order, and the first and last rank of its mask window.

    The shape is (row_count, 3). The mask window is the synthetic gap that contains the row. Tuning
    must not predict a row from the rows in its mask window.
    """
    weights: Floats | None = None
    """Internal. If the table is a weighted sample, the number of rows that each row represents."""

    def observed(self, column: int) -> Floats:
        """Return the observed values of a column.

        Parameters
        ----------
        column : int
            The index of the column in `values`.

        Returns
        -------
        ndarray of shape (observed_count,)
            A copy of the column without its missing values, in row order.
        """
        values = self.values[:, column]
        return values[values == values]  # type: ignore[no-any-return]

    def rng(self, *stream: int) -> np.random.Generator:
        """Return a new random generator that is determined by `seed` and `stream`.

        Parameters
        ----------
        *stream : int
            Non-negative identifiers of the random stream. Include the target's index, so that its
            fit depends neither on the other targets nor on the order in which threads run.

        Returns
        -------
        numpy.random.Generator
        """
        return np.random.default_rng([self.seed, *stream])

    def take_rows(self, row_indices: Ints) -> Self:
        """Return a task with only the rows at `row_indices`. Internal."""
        return replace(
            self,
            values=np.asfortranarray(self.values[row_indices]),
            rows=row_indices if self.rows is None else self.rows[row_indices],
            time_windows=None if self.time_windows is None else self.time_windows[row_indices],
            weights=None if self.weights is None else self.weights[row_indices],
        )

    def append_features(
        self, features: Floats, codecs: Sequence[ColumnCodec], base_estimate_index: int | None
    ) -> Self:
        """Return a task with the columns of `features` as derived predictors. Internal.

        `base_estimate_index` is the column of `features` that becomes `base_estimate_column`.
        """
        new_columns = tuple(range(len(self.columns), len(self.columns) + len(codecs)))
        base_estimate = None if base_estimate_index is None else new_columns[base_estimate_index]
        return replace(
            self,
            values=np.asfortranarray(np.hstack([self.values, features])),
            columns=(*self.columns, *codecs),
            predictors=(*self.predictors, *new_columns),
            derived_columns=(*self.derived_columns, *new_columns),
            base_estimate_column=base_estimate,
        )

    def drop_predictors(self, columns: Sequence[int]) -> Self:
        """Return a task in which `columns` are not predictors. Internal."""
        predictors = tuple(column for column in self.predictors if column not in columns)
        return replace(self, predictors=predictors)


class SerializableState(BaseModel):
    """Immutable fitted state. Its fields are plain data and arrays, which a model file stores."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")

    def replace_fields(self, **changes: Any) -> Self:
        """Return a copy with `changes`. Unlike `model_copy`, it drops the cached properties."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return self.model_construct(**fields | changes)

    def __getstate__(self) -> dict[Any, Any]:
        """Exclude cached properties, such as a search index, from pickles."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return super().__getstate__() | {"__dict__": fields}

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle an instance of a parameterized generic class as one of the generic class.

        Loading a model file creates instances of classes such as `FittedColumn[StackedEnsemble]`,
        which pickle cannot import by name.
        """
        importable_class = self.__pydantic_generic_metadata__["origin"] or type(self)
        return object.__new__, (importable_class,), self.__getstate__()


class Model(SerializableState):
    """Base class of a fitted imputation method.

    A subclass declares its fitted state as pydantic fields, and implements `fit` and `predict`.
    The fields are saved in model files, so they must be plain data or arrays annotated with
    `imputeflow.arrays.Array`. A `Method` subclass holds the settings, and names the model in its
    `model` attribute.

    Overriding `smallest_group`, `describe`, `evidence`, `confidence` and `findings` is optional.

    Attributes
    ----------
    learns : bool, default True
        Class attribute: whether the model uses predictors. If True, `group_by` and `order_by` fit
        it on subsets of the table and with derived predictors.
    takes_groups : bool, default False
        Class attribute: whether the model itself restricts each prediction to the row's group, by
        reading the column `Task.group`.
    uses_all_rows : bool, default True
        Class attribute. If False, a large table may be subsampled before predictors are derived.

    See Also
    --------
    Task : The training data.
    register : Makes a method available by name, which loading a saved model also requires.

    Examples
    --------
    A hot-deck method that copies the value of the donor that is nearest in one other column:

    >>> from typing import Literal
    >>> import numpy as np
    >>> import polars as pl
    >>> import imputeflow as imf
    >>> from imputeflow.arrays import Array
    >>> from imputeflow.methods.explanations import CellExplanation, ModelDiagnostics
    >>> class HotDeckModel(imf.Model):
    ...     key: int
    ...     donors: dict[int, Array]
    ...
    ...     @classmethod
    ...     def fit(cls, settings, task):
    ...         key = [codec.name for codec in task.columns].index(settings.key)
    ...         donors = {}
    ...         for target in task.targets:
    ...             pairs = task.values[:, [key, target]]
    ...             donors[target] = pairs[~np.isnan(pairs).any(axis=1)]
    ...         return cls(key=key, donors=donors)
    ...
    ...     def predict(self, values, impute_mask, threads):
    ...         fills = np.full(values.shape, np.nan)
    ...         for target, donors in self.donors.items():
    ...             rows = impute_mask[:, target] & ~np.isnan(values[:, self.key])
    ...             distances = np.abs(values[rows, self.key, None] - donors[:, 0])
    ...             fills[rows, target] = donors[distances.argmin(axis=1), 1]
    ...         return fills
    ...
    ...     # The remaining methods are optional.
    ...     @classmethod
    ...     def smallest_group(cls, settings):
    ...         return 1
    ...
    ...     def describe(self, column):
    ...         return f"{len(self.donors[column])} donors"
    ...
    ...     def evidence(self, values, column, columns):
    ...         rules = [f"nearest to {value:g}" for value in values[:, self.key]]
    ...         return CellExplanation(rules=np.array(rules, object))
    ...
    ...     def confidence(self, values, column):
    ...         has_exact_match = np.isin(values[:, self.key], self.donors[column][:, 0])
    ...         return np.where(has_exact_match, 1.0, 0.5)
    ...
    ...     def findings(self, column, columns):
    ...         return ModelDiagnostics(feature_importances={columns[self.key].name: 1.0})
    >>> class HotDeck(imf.Method):
    ...     method: Literal["hot_deck"] = "hot_deck"
    ...     model = HotDeckModel
    ...     key: str
    >>> frame = pl.DataFrame({"age": [20, 22, 60, 61], "income": [30.0, None, 80.0, None]})
    >>> result = imf.Imputer(HotDeck(key="age")).run(frame, explain=True)
    >>> result.frame["income"].to_list()
    [30.0, 30.0, 80.0, 80.0]
    >>> result.report.column("income").detail
    '2 donors'
    >>> result.cells["why"].to_list()
    ['nearest to 22', 'nearest to 61']
    """

    learns: ClassVar[bool] = True
    takes_groups: ClassVar[bool] = False
    uses_all_rows: ClassVar[bool] = True

    @classmethod
    @abstractmethod
    def fit(cls, settings: Any, task: Task) -> Self:
        """Fit the model for every column in `task.targets`.

        One imputer may call this several times, for example to score held-out rows.

        Parameters
        ----------
        settings : Method
            An instance of the `Method` subclass that names this model.
        task : Task
            The training data.

        Returns
        -------
        Model
        """

    @abstractmethod
    def predict(self, values: Floats, impute_mask: Mask, threads: int | None) -> Floats:
        """Predict the cells in `impute_mask`.

        A row's predictions must depend on that row alone, so that they are equal in any batch.

        Parameters
        ----------
        values : ndarray of shape (row_count, column_count)
            Rows with the columns and the encoding of `Task.values`.
        impute_mask : ndarray of bool, shape (row_count, column_count)
            The missing cells to predict.
        threads : int or None
            The maximum number of threads; None means all available CPUs.

        Returns
        -------
        ndarray of shape (row_count, column_count)
            In each cell of `impute_mask`, a number or category code, or NaN to use the fallback.
            The other cells are ignored.
        """

    @classmethod
    def smallest_group(cls, settings: Any) -> int:
        """Return the minimum number of observed values of a target in a `group_by` group.

        Parameters
        ----------
        settings : Method

        Returns
        -------
        int
            Smaller groups use the model of the whole table. Default: 3 if `learns`, otherwise 1.
        """
        return 3 if cls.learns else 1

    def describe(self, column: int) -> str | None:
        """Summarize the fit of one target, for example its selected hyperparameters.

        Parameters
        ----------
        column : int
            The index of the target.

        Returns
        -------
        str or None
            The column's `detail` in the report. By default None.
        """
        return None

    def evidence(
        self, values: Floats, column: int, columns: Sequence[ColumnCodec]
    ) -> CellExplanation:
        """Explain the predictions of one target, for the cell log under `explain=True`.

        Parameters
        ----------
        values : ndarray of shape (row_count, column_count)
            The rows for which `predict` returned a value in `column`.
        column : int
            The index of the target.
        columns : sequence of ColumnCodec
            As in `Task`.

        Returns
        -------
        CellExplanation
            A rule or donors for each row. Rows without a rule get the text of `describe`.
        """
        return CellExplanation()

    def confidence(self, values: Floats, column: int) -> Floats:
        """Return the model's probability of the category that it predicts for each row.

        Parameters
        ----------
        values : ndarray of shape (row_count, column_count)
            The rows for which `predict` returned a value in `column`.
        column : int
            The index of a categorical target.

        Returns
        -------
        ndarray of shape (row_count,)
            Probabilities from 0 to 1, or NaN, the default, if the model has none.
        """
        return np.full(len(values), np.nan)

    def findings(self, column: int, columns: Sequence[ColumnCodec]) -> ModelDiagnostics:
        """Return the diagnostics of one target's fit, for the report.

        Parameters
        ----------
        column : int
            The index of the target.
        columns : sequence of ColumnCodec
            As in `Task`.

        Returns
        -------
        ModelDiagnostics
            Feature importances, a validation curve and leaf rules. By default all are empty.
        """
        return ModelDiagnostics()


def resolve_model_class(settings: Method) -> type[Model]:
    """Return the model class of a method, importing it if `Method.model` is an import path."""
    model = type(settings).model
    return resolve_name(model) if isinstance(model, str) else model  # type: ignore[no-any-return]
