"""`ConstraintSpec`: the constraints that are known before a fit, and what it may infer."""

from pydantic import Field

from imputeflow.constraints.constraint_set import AnyRelation
from imputeflow.constraints.lookups import Lookup
from imputeflow.constraints.value_constraints import ValueConstraints
from imputeflow.methods.base import SerializableState


class ConstraintSpec(SerializableState):
    """The input of `profiling.profile_table`. Columns are indices into the encoded table."""

    value_constraints: tuple[ValueConstraints, ...] = ()
    """The declared constraints of each column, except the auxiliary ones."""
    relations: tuple[AnyRelation, ...] = ()
    """Declared relations, not yet fitted, and the inferred conditions of structural missingness."""
    directions: dict[int, int] = Field(default_factory=dict)
    """See `ConstraintSet.directions`."""
    periods: dict[int, float] = Field(default_factory=dict)
    condition_columns: dict[int, int] = Field(default_factory=dict)
    """See `ConstraintSet.condition_columns`."""
    deduced_only_columns: tuple[int, ...] = ()
    """See `ConstraintSet.deduced_only_columns`."""
    inferred_targets: tuple[int, ...] = ()
    """The targets that inferred constraints may bind: those of `auto`."""
    rounded_targets: tuple[int, ...] = ()
    """Those of them whose `round` is unset, and whose value grid is therefore inferred."""
    rounded_terms: tuple[int, ...] = ()
    """The targets in declared equations whose `round` is unset. They keep their decimals, because
    an equation holds within the rounding of its values only if all of them are rounded alike."""
    optional_targets: tuple[int, ...] = ()
    """Those of them that are not required to be complete, and so may stay missing."""
    input_columns: tuple[int, ...] = ()
    """The columns that an inferred relation may read."""
    listed_predictors: dict[int, tuple[int, ...]] = Field(default_factory=dict)
    """For a target with a `predictors` setting, the only columns that its fills may draw on."""
    key_columns: tuple[int, ...] = ()
    """The auxiliary columns that hold the hash of an identifier, which may be a lookup's key."""
    group_keys: tuple[int, ...] = ()
    """The `group_by` columns."""
    group_name: str = ""
    """Their names, for descriptions."""
    time_keys: tuple[int, ...] = ()
    """The `order_by` columns."""

    @property
    def series_columns(self) -> set[int]:
        """The columns that a declared constraint may fill from adjacent rows."""
        lookups = [relation for relation in self.relations if isinstance(relation, Lookup)]
        return {*self.directions, *(column for lookup in lookups for column in lookup.dependents)}
