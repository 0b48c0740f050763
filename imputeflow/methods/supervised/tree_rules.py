"""Formats the paths of a decision tree as conditions on column names and decoded values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from imputeflow.frames.codec import ColumnCodec
from imputeflow.methods.supervised.feature_matrix import FeatureSpec
from imputeflow.methods.supervised.scaling import ColumnScaler

_MAX_LISTED_CATEGORIES = 8
# A threshold of this magnitude separates only the missing values from the observed ones.
_INFINITE_THRESHOLD = 1e30


@dataclass(frozen=True)
class TreeSplit:
    """An internal node, independent of the library that fitted the tree."""

    predictor_position: int
    left_condition: float | frozenset[int]
    """The largest z-score that goes left, or the category codes that do."""
    missing_goes_left: bool
    row_count: int
    left: "TreeNode"
    right: "TreeNode"


TreeNode: TypeAlias = TreeSplit | int
"""A split, or the index of a leaf."""


@dataclass(frozen=True)
class _PathConstraint:
    """The values of one predictor that are consistent with a path from the root."""

    lower_bound: float = -np.inf
    """Exclusive."""
    upper_bound: float = np.inf
    """Inclusive."""
    category_codes: frozenset[int] | None = None
    includes_missing: bool = True


def format_leaf_rules(
    root: TreeNode, spec: FeatureSpec, codecs: Sequence[ColumnCodec]
) -> dict[int, tuple[str, ...]]:
    """Return the conditions of each leaf, one per predictor, with the leaves from left to right."""
    scalers = spec.predictor_scalers
    rules: dict[int, tuple[str, ...]] = {}
    stack: list[tuple[TreeNode, dict[int, _PathConstraint]]] = [(root, {})]
    while stack:
        node, constraints = stack.pop()
        if not isinstance(node, TreeSplit):
            conditions = tuple(
                _format_constraint(constraint, codecs[column])
                for column, constraint in constraints.items()
            )
            rules[node] = conditions or ("any row",)
            continue
        column = spec.predictor_indices[node.predictor_position]
        parent = constraints.get(column, _PathConstraint())
        left, right = _split_constraint(
            parent, node, scalers[node.predictor_position], codecs[column]
        )
        stack.append((node.right, constraints | {column: right}))
        stack.append((node.left, constraints | {column: left}))
    return rules


def iter_splits(root: TreeNode) -> Iterator[TreeSplit]:
    """Yield every internal node of a tree."""
    stack = [root]
    while stack:
        node = stack.pop()
        if isinstance(node, TreeSplit):
            stack += [node.left, node.right]
            yield node


def _split_constraint(
    parent: _PathConstraint, split: TreeSplit, scaler: ColumnScaler, codec: ColumnCodec
) -> tuple[_PathConstraint, _PathConstraint]:
    """Return the constraints of the left and the right child."""
    condition = split.left_condition
    if isinstance(condition, frozenset):
        codes = parent.category_codes
        if codes is None:
            codes = frozenset(range(len(codec.categories)))
        left = replace(parent, category_codes=codes & condition)
        right = replace(parent, category_codes=codes - condition)
    else:
        threshold = np.inf
        if abs(condition) < _INFINITE_THRESHOLD:
            threshold = condition * scaler.standard_deviation + scaler.center
        left = replace(parent, upper_bound=min(parent.upper_bound, threshold))
        right = replace(parent, lower_bound=max(parent.lower_bound, threshold))
    if split.missing_goes_left:
        return left, replace(right, includes_missing=False)
    return replace(left, includes_missing=False), right


def _format_constraint(constraint: _PathConstraint, codec: ColumnCodec) -> str:
    lower, upper = constraint.lower_bound, constraint.upper_bound
    codes = constraint.category_codes
    if codes is None and codec.is_label:  # an ordinal predictor, split by thresholds
        codes = frozenset(code for code in range(len(codec.categories)) if lower < code <= upper)
    if lower >= upper or codes == frozenset():
        return f"{codec.name} is missing"
    if codes is not None:
        condition = f"{codec.name} {_format_membership(codes, codec)}"
    elif np.isinf(lower) and np.isinf(upper):
        return f"{codec.name} is not missing"
    elif np.isinf(upper):
        condition = f"{codec.name} > {codec.format_value(lower)}"
    else:
        prefix = f"{codec.format_value(lower)} < " if np.isfinite(lower) else ""
        condition = f"{prefix}{codec.name} <= {codec.format_value(upper)}"
    return f"({condition} or missing)" if constraint.includes_missing else condition


def _format_membership(codes: frozenset[int], codec: ColumnCodec) -> str:
    """Format a set of categories, or the negation of its complement if that is shorter."""
    complement = frozenset(range(len(codec.categories))) - codes
    is_negated = 0 < len(complement) < len(codes)
    names = [codec.format_value(code) for code in sorted(complement if is_negated else codes)]
    if len(names) == 1:
        return f"is not {names[0]}" if is_negated else f"is {names[0]}"
    quantifier = "none" if is_negated else "one"
    omitted_count = len(names) - _MAX_LISTED_CATEGORIES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return f"is {quantifier} of {', '.join(names[:_MAX_LISTED_CATEGORIES])}{suffix}"
