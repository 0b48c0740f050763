import numpy as np
import pandas as pd
import pytest

import imputeflow as imf
from tests.methods.synthetic_data import compute_relative_error, mask_cells

pytestmark = pytest.mark.filterwarnings("error")


def test_tree_splits_different_category_subsets_in_each_branch():
    rng = np.random.default_rng(0)
    x = rng.choice([0.0, 1.0], 600)
    category = rng.choice(list("abcdefgh"), 600)
    y = 10 * x + np.where(x == 1, np.isin(category, list("aceg")), np.isin(category, list("abef")))
    complete = pd.DataFrame({"x": x, "category": category, "y": y})
    filled = imf.impute(mask_cells(complete, columns=["y"]), imf.Tree(max_depth=2))
    np.testing.assert_allclose(filled["y"], y, atol=1e-9)


def test_tree_tunes_leaf_size_to_avoid_overfitting_noise():
    noise = np.random.default_rng(0).normal(size=(1000, 3))
    complete = pd.DataFrame(noise, columns=["a", "b", "y"])
    masked = mask_cells(complete, columns=["y"])
    tuned = imf.impute(masked, "tree")
    unpruned = imf.impute(masked, imf.Tree(min_samples_leaf=1))
    assert compute_relative_error(complete, masked, tuned) < 1.03
    assert compute_relative_error(complete, masked, unpruned) > 1.2
