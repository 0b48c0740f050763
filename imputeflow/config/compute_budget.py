"""The compute budget of each `effort` level.

No limit depends on elapsed time, so results are reproducible.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ComputeBudget:
    """Sample sizes and model sizes for fitting and scoring."""

    max_training_rows: int
    """Maximum number of training rows per target."""
    max_donor_cells: int
    """Maximum size (rows times columns, summed over targets) of the KNN donor pools that are
    extended beyond `max_training_rows`. Incomplete and complete targets each have this budget."""
    max_density_rows: int
    """Maximum number of training rows of a Gaussian or a Gaussian mixture."""
    max_screened_predictors: int
    """Maximum number of predictors that feature screening keeps for each target of a wide table."""
    max_mixture_components: int
    neighbor_count: int
    """Number of neighbors of metric-learning KNN in `auto`; `adaptive_knn` uses two thirds."""
    tuning_row_count: int
    """Number of validation rows for hyperparameter tuning; `adaptive_knn` and `tree` use half."""
    tree_count: int
    """Default number of trees of `forest`."""
    learning_rate: float
    """Learning rate of gradient boosting in `auto`; `boosting` uses a multiple."""
    booster_count: int
    """Number of boosters, one per fold, in `auto`; `boosting` uses a third, rounded up."""
    k_tuning_row_count: int
    """Number of rows on which `knn` selects k."""
    holdout_row_count: int
    """Scoring adds cross-validation folds until this many rows have been held out."""
    scored_cell_count: int
    """Maximum number of held-out cells that are scored per column."""


COMPUTE_BUDGETS = {
    "low": ComputeBudget(
        max_training_rows=10_000,
        max_donor_cells=0,
        max_density_rows=3000,
        max_screened_predictors=16,
        max_mixture_components=8,
        neighbor_count=16,
        tuning_row_count=500,
        tree_count=30,
        learning_rate=0.25,
        booster_count=2,
        k_tuning_row_count=300,
        holdout_row_count=500,
        scored_cell_count=1000,
    ),
    "normal": ComputeBudget(
        max_training_rows=50_000,
        max_donor_cells=25_000_000,
        max_density_rows=10_000,
        max_screened_predictors=32,
        max_mixture_components=16,
        neighbor_count=48,
        tuning_row_count=2000,
        tree_count=80,
        learning_rate=0.12,
        booster_count=3,
        k_tuning_row_count=1000,
        holdout_row_count=2000,
        scored_cell_count=3000,
    ),
    "high": ComputeBudget(
        max_training_rows=500_000,
        max_donor_cells=250_000_000,
        max_density_rows=50_000,
        max_screened_predictors=64,
        max_mixture_components=32,
        neighbor_count=96,
        tuning_row_count=8000,
        tree_count=200,
        learning_rate=0.05,
        booster_count=5,
        k_tuning_row_count=5000,
        holdout_row_count=10_000,
        scored_cell_count=10_000,
    ),
}
