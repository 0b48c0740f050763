"""The settings class of each built-in imputation method, and the registry of methods by name."""

from collections.abc import Mapping
from datetime import timedelta
from functools import cache
from importlib.metadata import entry_points
from math import inf
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, Union

from pydantic import (
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    SerializeAsAny,
    StrictStr,
    TypeAdapter,
    field_validator,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue

from imputeflow.argument_checks import validate_arguments
from imputeflow.config.base import (
    ColumnName,
    FiniteNumber,
    PositiveInteger,
    ScalarValue,
    Settings,
    make_validation_error,
    wrap_union_error,
)
from imputeflow.config.durations import parse_duration_seconds
from imputeflow.errors import CallError, ConfigError, format_suggestion

_PLUGIN_ENTRY_POINT_GROUP = "imputeflow.methods"


class Method(Settings):
    """Base class of the settings of an imputation method.

    To add a method, subclass it, declare the hyperparameters as pydantic fields, and decorate the
    class with `register`, which has an example. Instances are immutable. The constructor takes
    keyword arguments only, and raises `ConfigError` for an unknown or invalid one.

    Attributes
    ----------
    method : str
        Name of the method. A subclass must give it a default.
    model : type or str
        Class attribute: the `Model` subclass that implements the method, or its `module:Class`
        path, which is imported on first use.
    """

    method: str
    model: ClassVar[Any]


_MethodClassT = TypeVar("_MethodClassT", bound=type[Method])
_REGISTRY: dict[str, type[Method]] = {}


@validate_arguments()
def register(settings: _MethodClassT) -> _MethodClassT:
    """Register a `Method` subclass under its name. Use as a class decorator.

    Parameters
    ----------
    settings : type
        A subclass of `Method` that defines `model` and a default for `method`.

    Returns
    -------
    type
        `settings`, unchanged.

    Raises
    ------
    ConfigError
        If `settings` is not such a class, or if another module has registered the same name.

    Examples
    --------
    >>> import imputeflow as imf
    >>> import numpy as np
    >>> import polars as pl
    >>> class ZeroModel(imf.Model):
    ...     @classmethod
    ...     def fit(cls, settings, task):
    ...         return cls()
    ...
    ...     def predict(self, values, impute_mask, threads):
    ...         return np.zeros(values.shape)
    >>> @imf.register
    ... class Zero(imf.Method):
    ...     method: str = "zero"
    ...     model = ZeroModel
    >>> imf.impute(pl.DataFrame({"x": [1.5, None, 2.5]}), "zero")["x"].to_list()
    [1.5, 0.0, 2.5]
    """
    if not (isinstance(settings, type) and issubclass(settings, Method)):
        raise CallError(f"register takes a subclass of Method, got {settings!r}.")
    name = settings.__pydantic_fields__["method"].default
    if not isinstance(name, str) or not hasattr(settings, "model"):
        raise ConfigError(
            f"{settings.__name__} must define a default for `method` and a `model` class."
        )
    # A module may register a name again, as happens on reload or in a notebook.
    if name in _REGISTRY and _REGISTRY[name].__module__ != settings.__module__:
        raise ConfigError(f"A method named {name!r} already exists. Choose another name.")
    _REGISTRY[name] = settings
    return settings


def get_registered_methods() -> Mapping[str, type[Method]]:
    """Load the installed plugins, and return all settings classes by method name."""
    _load_plugins()
    return dict(_REGISTRY)


@cache
def _load_plugins() -> None:
    for entry_point in entry_points(group=_PLUGIN_ENTRY_POINT_GROUP):
        entry_point.load()


def _resolve_strategy(value: object) -> Method:
    if isinstance(value, Method):
        return value
    settings = {"method": value} if isinstance(value, str) else value
    name = settings.get("method") if isinstance(settings, Mapping) else None
    if not isinstance(name, str):
        raise make_validation_error(
            "expected a method's name, a Method instance or a mapping with `method`, "
            f"got {value!r}."
        )
    if name not in _REGISTRY:
        _load_plugins()
    if name not in _REGISTRY:
        raise make_validation_error(
            f"unknown method {name!r}. {format_suggestion(name, _REGISTRY)}"
        )
    return _REGISTRY[name].model_validate(settings)


class _StrategyJsonSchema:
    """Describes `Strategy` in JSON Schema as the name or settings of any registered method."""

    def __get_pydantic_json_schema__(
        self, _core_schema: object, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        member_types: Any = (Literal[tuple(_REGISTRY)], *_REGISTRY.values())
        return handler(TypeAdapter(Union[member_types]).core_schema)  # noqa: UP007


Strategy = Annotated[
    SerializeAsAny[Method], BeforeValidator(_resolve_strategy), _StrategyJsonSchema()
]
"""A `Method` field that also accepts a method name, or a mapping with the key `method`."""


@register
class Mean(Method):
    """Impute the column mean, or the mode of a categorical column.

    Examples
    --------
    >>> import imputeflow as imf
    >>> import polars as pl
    >>> imf.impute(pl.DataFrame({"x": [1.0, 2.0, 9.0, None]}), imf.Mean())["x"].to_list()
    [1.0, 2.0, 9.0, 4.0]
    """

    method: Literal["mean"] = "mean"
    model = "imputeflow.methods.baselines:MeanModel"


@register
class Median(Method):
    """Impute the column median, or the mode of a categorical column.

    Examples
    --------
    >>> import imputeflow as imf
    >>> import polars as pl
    >>> imf.impute(pl.DataFrame({"x": [1.0, 2.0, 9.0, None]}), imf.Median())["x"].to_list()
    [1.0, 2.0, 9.0, 2.0]
    """

    method: Literal["median"] = "median"
    model = "imputeflow.methods.baselines:MedianModel"


@register
class Mode(Method):
    """Impute the most frequent value. Ties resolve to the smallest value.

    Examples
    --------
    >>> import imputeflow as imf
    >>> import polars as pl
    >>> imf.impute(pl.DataFrame({"size": ["S", "M", "M", None]}), imf.Mode())["size"].to_list()
    ['S', 'M', 'M', 'M']
    """

    method: Literal["mode"] = "mode"
    model = "imputeflow.methods.baselines:ModeModel"


@register
class Constant(Method):
    """Impute a fixed value.

    Parameters
    ----------
    value : bool, int, float, str, date or datetime
        The value to impute.

    Examples
    --------
    >>> import imputeflow as imf
    >>> import polars as pl
    >>> imf.impute(pl.DataFrame({"x": [1.5, None]}), imf.Constant(value=0))["x"].to_list()
    [1.5, 0.0]
    """

    method: Literal["constant"] = "constant"
    model = "imputeflow.methods.baselines:ConstantModel"
    value: ScalarValue
    """The value to impute."""


@register
class Random(Method):
    """Impute a random observed value, determined by the seed and the row's other values.

    Examples
    --------
    >>> import imputeflow as imf
    >>> import polars as pl
    >>> imf.impute(pl.DataFrame({"x": [1.5, 4.0, None]}), imf.Random())["x"][2] in (1.5, 4.0)
    True
    """

    method: Literal["random"] = "random"
    model = "imputeflow.methods.random_sampling:RandomModel"


@register
class KNN(Method):
    """Exact k-nearest-neighbors regression, or a vote of the neighbors for categorical columns.

    Parameters
    ----------
    k : int or "auto", default=5
        Number of neighbors. "auto" selects it per column by leave-one-out cross-validation.
    weights : {"uniform", "distance"}, default="uniform"
        Weight the neighbors equally or by inverse distance.
    metric : {"euclidean", "manhattan", "minkowski", "hamming", "gower"}, default="euclidean"
        Distance metric.
    p : float in [1, 16], default=2
        Exponent of the "minkowski" metric.
    scale : {"standard", "range", "robust", "none"}, optional
        Scaling of numeric columns. Defaults to "range" for "gower", otherwise to "standard".
    feature_weights : mapping of str to float, optional
        Weight of each column in the distance. Unlisted columns have weight 1.

    Raises
    ------
    ConfigError
        If `p` or `scale` has no effect on `metric`.

    Examples
    --------
    >>> import imputeflow as imf
    >>> import polars as pl
    >>> frame = pl.DataFrame({"x": [1.0, 2.0, 9.0, 1.5], "y": [10.0, 20.0, 90.0, None]})
    >>> imf.impute(frame, imf.KNN(k=2))["y"].to_list()
    [10.0, 20.0, 90.0, 15.0]
    """

    method: Literal["knn"] = "knn"
    model = "imputeflow.methods.knn:KNNModel"
    k: Annotated[
        PositiveInteger | Literal["auto"], wrap_union_error("a positive integer or 'auto'")
    ] = 5
    """Number of neighbors. `auto` selects it per column by leave-one-out cross-validation."""
    weights: Literal["uniform", "distance"] = "uniform"
    """Weight the neighbors equally or by inverse distance."""
    metric: Literal["euclidean", "manhattan", "minkowski", "hamming", "gower"] = "euclidean"
    """Distance metric."""
    p: Annotated[FiniteNumber, Field(ge=1, le=16)] = 2.0
    """Exponent of the `minkowski` metric."""
    scale: Literal["standard", "range", "robust", "none"] | None = None
    """Scale numeric columns by their standard deviation (the default), range or interquartile
    range, or not at all. `gower` always uses the range."""
    feature_weights: dict[ColumnName, Annotated[FiniteNumber, Field(ge=0)]] = Field(
        default_factory=dict
    )
    """Weight of each column in the distance. Unlisted columns have weight 1."""

    @property
    def effective_scale(self) -> str:
        """`scale`, with the metric's default applied."""
        return "range" if self.metric == "gower" else self.scale or "standard"

    @model_validator(mode="after")
    def _validate_metric_options(self) -> Self:
        if self.p != 2 and self.metric != "minkowski":
            raise make_validation_error(
                f"p={self.p} has no effect on {self.metric}. Set metric to minkowski."
            )
        if self.scale and (self.metric == "hamming" or self.scale != self.effective_scale):
            raise make_validation_error(
                f"scale={self.scale} has no effect on {self.metric}. Remove it, or set metric to "
                "manhattan."
            )
        return self


@register
class AdaptiveKNN(Method):
    """KNN with metric learning: the distance, k and neighbor weights are fitted per column.

    Examples
    --------
    >>> import imputeflow as imf
    >>> imputer = imf.Imputer(imf.AdaptiveKNN(), effort="high")
    """

    method: Literal["adaptive_knn"] = "adaptive_knn"
    model = "imputeflow.methods.adaptive_knn:AdaptiveKNNModel"


@register
class Tree(Method):
    """One regression or classification tree per column.

    Parameters
    ----------
    max_depth : int, optional
        Maximum depth of the tree.
    min_samples_leaf : int, optional
        Minimum number of rows in a leaf. By default, it is tuned on held-out rows.

    Examples
    --------
    >>> import imputeflow as imf
    >>> imputer = imf.Imputer(imf.Tree(max_depth=3))
    """

    method: Literal["tree"] = "tree"
    model = "imputeflow.methods.tree:TreeModel"
    max_depth: PositiveInteger | None = None
    """Maximum depth of the tree."""
    min_samples_leaf: PositiveInteger | None = None
    """Minimum number of rows in a leaf. By default, it is tuned on held-out rows."""


@register
class Forest(Method):
    """An ensemble of extremely randomized trees.

    Parameters
    ----------
    trees : int in [1, 2000], optional
        Number of trees. Defaults to 30, 80 or 200, depending on `effort`.
    max_depth : int, optional
        Maximum depth of each tree.
    min_samples_leaf : int, optional
        Minimum number of rows in a leaf. By default, the trees are pruned on out-of-bag rows.

    Examples
    --------
    >>> import imputeflow as imf
    >>> imputer = imf.Imputer(imf.Forest(trees=100, min_samples_leaf=5))
    """

    method: Literal["forest"] = "forest"
    model = "imputeflow.methods.forest:ForestModel"
    trees: Annotated[PositiveInteger, Field(le=2000)] | None = None
    """Number of trees. Defaults to 30, 80 or 200, depending on `effort`."""
    max_depth: PositiveInteger | None = None
    """Maximum depth of each tree."""
    min_samples_leaf: PositiveInteger | None = None
    """Minimum number of rows in a leaf. By default, the trees are pruned on out-of-bag rows."""


@register
class Boosting(Method):
    """Gradient-boosted trees with early stopping on held-out rows.

    Parameters
    ----------
    learning_rate : float in (0, 1], optional
        Shrinkage applied to each tree. The default depends on `effort`.
    max_depth : int, optional
        Maximum depth of each tree.
    min_samples_leaf : int, optional
        Minimum number of rows in a leaf.

    Examples
    --------
    >>> import imputeflow as imf
    >>> imputer = imf.Imputer(imf.Boosting(learning_rate=0.05, max_depth=6))
    """

    method: Literal["boosting"] = "boosting"
    model = "imputeflow.methods.boosting:BoostingModel"
    learning_rate: Annotated[FiniteNumber, Field(gt=0, le=1)] | None = None
    """Shrinkage applied to each tree. The default depends on `effort`."""
    max_depth: PositiveInteger | None = None
    """Maximum depth of each tree."""
    min_samples_leaf: PositiveInteger | None = None
    """Minimum number of rows in a leaf."""


@register
class Linear(Method):
    """Least squares, ridge or lasso regression, optionally with polynomial features.

    Parameters
    ----------
    penalty : {"none", "ridge", "lasso"}, default="ridge"
        Regularization. "none" is ordinary least squares.
    alpha : float, optional
        Regularization strength on standardized columns. By default, it is cross-validated.
    degree : int in [1, 5], default=1
        Maximum degree of the powers and products of numeric predictors.

    Raises
    ------
    ConfigError
        If `alpha` is set while `penalty` is "none".

    Examples
    --------
    >>> import imputeflow as imf
    >>> import polars as pl
    >>> x = [index / 2 for index in range(30)]
    >>> frame = pl.DataFrame({"x": x, "y": [None if value == 5 else 2 * value for value in x]})
    >>> round(imf.impute(frame, imf.Linear(penalty="none"))["y"][10], 3)
    10.0
    """

    method: Literal["linear"] = "linear"
    model = "imputeflow.methods.linear:LinearModel"
    penalty: Literal["none", "ridge", "lasso"] = "ridge"
    """Regularization. `none` is ordinary least squares."""
    alpha: Annotated[FiniteNumber, Field(gt=0)] | None = None
    """Regularization strength on standardized columns. By default, it is cross-validated."""
    degree: Annotated[PositiveInteger, Field(le=5)] = 1
    """Maximum degree of the powers and products of numeric predictors."""

    @model_validator(mode="after")
    def _validate_alpha(self) -> Self:
        if self.alpha is not None and self.penalty == "none":
            raise make_validation_error(
                "alpha has no effect without a penalty. Set penalty to ridge or lasso."
            )
        return self


class OrderedMethod(Method):
    """Base class of the methods that impute from the adjacent observations in `order_by` order.

    In its subclasses, `model` is the path of a function instead of a `Model` class.
    """

    max_gap: Annotated[
        Annotated[FiniteNumber, Field(gt=0)] | StrictStr | None,
        wrap_union_error("a positive number, or a duration such as 6h"),
    ] = None
    """Longest gap to impute: a duration such as `6h`, or a number if `order_by` is numeric."""

    @property
    def numeric_max_gap(self) -> float:
        """`max_gap` in seconds, or in the unit of a numeric `order_by`. Infinity if it is unset."""
        if isinstance(self.max_gap, str):
            return parse_duration_seconds(self.max_gap)
        return inf if self.max_gap is None else float(self.max_gap)

    @field_validator("max_gap", mode="before")
    @classmethod
    def _validate_duration(cls, value: object) -> object:
        # A duration stays a string, which distinguishes it from a number in `order_by` units.
        if isinstance(value, timedelta):
            value = f"{value.total_seconds():.6f}s"
        if isinstance(value, str) and not parse_duration_seconds(value):
            raise make_validation_error(
                f"expected a positive duration, got {value!r}. Omit max_gap for no limit."
            )
        return value


@register
class Interpolate(OrderedMethod):
    """Linear interpolation along `order_by`, or the nearest observation for categorical columns.

    Parameters
    ----------
    max_gap : str, timedelta or float, optional
        Maximum distance between the previous and the next observation: a duration such as "6h",
        or a number if `order_by` is numeric. Values in longer gaps remain missing.

    Examples
    --------
    >>> import imputeflow as imf
    >>> import polars as pl
    >>> frame = pl.DataFrame({"time": [0, 1, 4], "y": [0.5, None, 8.5]})
    >>> imf.impute(frame, imf.Interpolate(), order_by="time")["y"].to_list()
    [0.5, 2.5, 8.5]
    """

    method: Literal["interpolate"] = "interpolate"
    model = "imputeflow.methods.interpolation:interpolate_linear"


@register
class Forward(OrderedMethod):
    """Forward fill along `order_by`: the last observation is carried forward.

    Parameters
    ----------
    max_gap : str, timedelta or float, optional
        Maximum distance from the previous observation: a duration such as "6h", or a number if
        `order_by` is numeric. Values at a greater distance remain missing.

    Examples
    --------
    >>> import imputeflow as imf
    >>> import polars as pl
    >>> frame = pl.DataFrame({"time": [0, 1, 4], "y": [0.5, None, None]})
    >>> imf.impute(frame, imf.Forward(max_gap=2), order_by="time")["y"].to_list()
    [0.5, 0.5, None]
    """

    method: Literal["forward"] = "forward"
    model = "imputeflow.methods.interpolation:fill_forward"


@register
class Auto(Method):
    """For each column, the model or stacked ensemble with the lowest error on held-out cells.

    Parameters
    ----------
    loss : {"rmse", "mae"}, default="rmse"
        The error to minimize for numeric columns.

    Examples
    --------
    >>> import imputeflow as imf
    >>> imputer = imf.Imputer(imf.Auto(loss="mae"))
    """

    method: Literal["auto"] = "auto"
    model = "imputeflow.methods.auto:AutoModel"
    loss: Literal["rmse", "mae"] = "rmse"
    """The error to minimize for numeric columns."""
