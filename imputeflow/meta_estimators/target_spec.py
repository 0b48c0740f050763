"""The specification of a set of target columns that are fitted together."""

from pydantic import Field

from imputeflow.config.methods import OrderedMethod, Strategy
from imputeflow.meta_estimators.time_index import SeriesSpec
from imputeflow.methods.base import SerializableState, resolve_model_class


class TargetSpec(SerializableState):
    """Targets that share a method, predictors and a `where` condition.

    Columns are identified by their index in the encoded table.
    """

    strategy: Strategy
    targets: tuple[int, ...]
    predictors: tuple[int, ...]
    condition: int | None = None
    """The auxiliary column that is 0 in the rows where the targets are not applicable."""
    uses_group_and_time: bool = True
    """False if the targets are themselves `group_by` or `order_by` columns."""
    extended_code_columns: dict[int, int] = Field(default_factory=dict)
    """See `AuxiliaryEncoder.extended_code_columns`."""
    remainder_columns: dict[int, int] = Field(default_factory=dict)
    """See `AuxiliaryEncoder.remainder_columns`."""

    @property
    def uses_time_neighbors(self) -> bool:
        """Whether, under `order_by`, predictions depend on the rows that are adjacent in time."""
        return self.uses_group_and_time and can_use_time_neighbors(self.strategy)

    def get_series(self, target: int) -> SeriesSpec:
        """Return the series from which the lags and leads of `target` are read."""
        return SeriesSpec(self.extended_code_columns.get(target, target), self.condition)


def can_use_time_neighbors(strategy: Strategy) -> bool:
    """Return whether a method interpolates, or accepts lags and leads as predictors."""
    return isinstance(strategy, OrderedMethod) or resolve_model_class(strategy).learns
