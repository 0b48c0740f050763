"""The guarantees that hold for every method, on every frame type."""

import pickle
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pytest

import imputeflow as imf

METHODS = [
    *("mean", "median", "mode", "constant", "random", "knn", "adaptive_knn"),
    *("tree", "forest", "boosting", "linear", "auto"),
]
TIME_METHODS = ["interpolate", "forward", "knn along time", "auto along time"]
WRAPPED_METHODS = [*TIME_METHODS, "random by store", "knn by store", "auto by store"]
FRAME_TYPES = ["numpy", "nullable", "polars"]
ROW_COUNT = 80
LARGE_INTEGER = 2**60 + 1
GRADES = ["low", "middle", "high"]
SKIPPED_KINDS = {"user_id": "identifier", "comment": "text", "seen": "date"}
CONSTANTS = {"flag": True, "color": "red", "size": "S", "grade": "middle", "huge": LARGE_INTEGER}
QUICK_METHODS = ["mean", "knn", "linear", "interpolate", "random by store"]
every_method = pytest.mark.parametrize(
    "method",
    [
        pytest.param(method, marks=() if method in QUICK_METHODS else pytest.mark.slow)
        for method in METHODS + WRAPPED_METHODS
    ],
)
every_frame_type = pytest.mark.parametrize("frame_type", FRAME_TYPES)


@cache
def get_source_frame():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=ROW_COUNT)

    def sample_numbers():
        return signal + rng.normal(scale=0.4, size=ROW_COUNT)

    def sample_categories(*names):
        return [names[code] for code in np.digitize(sample_numbers(), [-0.5, 0.5])]

    days = [
        datetime(2024, 1, 1) + timedelta(days=int(50 + 9 * value)) for value in sample_numbers()
    ]
    columns = {
        "number": pl.Series([np.inf, -np.inf, *sample_numbers()[2:]]),
        "single": pl.Series(sample_numbers(), dtype=pl.Float32),
        "narrow": pl.Series((100 + 30 * sample_numbers()).clip(0, 127).astype(np.int8)),
        "huge": pl.Series([LARGE_INTEGER + int(5 * value) for value in sample_numbers()]),
        "flag": pl.Series(sample_numbers() > 0),
        "color": pl.Series(sample_categories("red", "green", "blue")),
        "size": pl.Series(sample_categories("S", "M", "L"), dtype=pl.Categorical),
        "grade": pl.Series(sample_categories(*GRADES), dtype=pl.Enum(GRADES)),
        "seen": pl.Series(days),
        "due": pl.Series([day.replace(tzinfo=UTC) for day in days]).dt.convert_time_zone("CET"),
        "user_id": pl.Series(range(ROW_COUNT)),
        "comment": pl.Series([f"Called about order {row} again." for row in range(ROW_COUNT)]),
    }
    for name, column in columns.items():
        columns[name] = column.scatter(2 + rng.permutation(ROW_COUNT - 2)[:8], None)
    return pl.DataFrame({**columns, "complete": sample_numbers()}).with_columns(
        tick=pl.int_range(ROW_COUNT), store=pl.int_range(ROW_COUNT) % 8
    )


def build_frame(frame_type):
    if frame_type == "polars":
        return get_source_frame().clone()
    frame = get_source_frame().to_pandas()
    dtypes = {"narrow": "Int8", "huge": "Int64", "flag": "boolean", "user_id": "Int64"}
    if frame_type == "nullable":
        frame = frame.astype({"number": "Float64", "single": "Float32", "color": "string"})
    else:  # NumPy has no integer or boolean with missing values
        dtypes = dict.fromkeys(dtypes, object)
    for name, dtype in dtypes.items():
        frame[name] = pd.Series(get_source_frame()[name].to_list(), dtype=dtype)
    frame.index = pd.Index([f"r{row % 7}" for row in range(ROW_COUNT)], name="repeated")
    frame.attrs["unit"] = "mm"
    return frame


def get_observed_values(name):
    return set(get_source_frame()[name].drop_nulls())


def build_settings(method):
    columns = {"due": {"fill": True}, "single": {"min": -0.1, "max": 1.1}}
    strategy = method.split()[0]
    if method == "constant":
        strategy = imf.Constant(value=1)
        for name, value in {**CONSTANTS, "due": "2024-02-01"}.items():
            columns[name] = {"strategy": imf.Constant(value=value)}
    schema = {"columns": {"narrow": {"allowed": [1, *get_observed_values("narrow")]}}}
    keywords = {"strategy": strategy, "columns": columns, "effort": "low", "schema": schema}
    return keywords | get_group_or_time_settings(method)


def get_group_or_time_settings(method):
    if method in TIME_METHODS:
        return {"order_by": "tick"}
    return {"group_by": "store"} if method in WRAPPED_METHODS else {}


def build_imputer_and_frame(method, frame, **extra_settings):
    """Return an unfitted imputer, and `frame` with the group or time column that it needs."""
    strategy = imf.Constant(value=1) if method == "constant" else method.split()[0]
    auxiliary_columns = {"tick": range(len(frame)), "store": np.arange(len(frame)) % 2}
    frame = frame.assign(
        **{name: auxiliary_columns[name] for name in get_group_or_time_settings(method).values()}
    )
    return imf.Imputer(strategy, **get_group_or_time_settings(method), **extra_settings), frame


@cache
def get_fitted_imputer(method):
    return imf.Imputer(**build_settings(method), scoring={"enabled": False}).fit(
        build_frame("polars")
    )


@cache
def get_expected_cells(method):
    return to_lists(get_fitted_imputer(method).transform(build_frame("polars")))


def to_lists(frame):
    """Return each column as a list, with None for missing values."""
    return {
        name: [None if pd.isna(cell) else cell for cell in frame[name].to_list()]
        for name in frame.columns
    }


def get_fills(method, name):
    original = get_source_frame()[name].to_list()
    return [
        new
        for old, new in zip(original, get_expected_cells(method)[name], strict=True)
        if old is None
    ]


def test_method_list_covers_every_built_in_method():
    exported = (getattr(imf, name) for name in imf.__all__)
    classes = [c for c in exported if isinstance(c, type) and imf.Method in c.__mro__[1:]]
    assert {c.model_fields["method"].default for c in classes} == {*METHODS, *TIME_METHODS[:2]}


@every_method
@every_frame_type
def test_transform_changes_only_missing_cells(method, frame_type):
    frame = build_frame(frame_type)
    filled = get_fitted_imputer(method).transform(frame)
    assert type(filled) is type(frame)
    assert list(filled.columns) == list(frame.columns)
    assert list(filled.dtypes) == list(frame.dtypes)
    after = to_lists(filled)
    for name, cells in to_lists(get_source_frame()).items():
        observed_cells = [
            None if old is None else new for old, new in zip(cells, after[name], strict=True)
        ]
        assert observed_cells == cells, name
    if frame_type == "polars":
        polars.testing.assert_frame_equal(frame, get_source_frame(), check_exact=True)
        assert frame["number"].null_count() == 8
    else:
        pd.testing.assert_frame_equal(frame, build_frame(frame_type), check_exact=True)
        pd.testing.assert_index_equal(filled.index, frame.index)
        assert filled.attrs == {"unit": "mm"}


@every_method
@every_frame_type
def test_run_accounts_for_every_missing_cell(method, frame_type):
    result = get_fitted_imputer(method).run(build_frame(frame_type))
    before, after = to_lists(get_source_frame()), to_lists(result.frame)
    for column in result.report.columns:
        assert column.gaps == before[column.name].count(None)
        assert column.filled == before[column.name].count(None) - after[column.name].count(None)
        assert column.left == after[column.name].count(None)
        assert column.left == (8 if column.name in SKIPPED_KINDS else 0)
        assert list(column.reasons.values()) == ([8] if column.name in SKIPPED_KINDS else [])
        assert sum(column.fallbacks.values()) <= column.filled
    assert {name: result.report.column(name).kind for name in SKIPPED_KINDS} == SKIPPED_KINDS
    log = to_lists(result.cells)
    entries = zip(log["column"], log["row"], log["value"], log["reason"], strict=True)
    assert sorted(
        (name, row, v is None, bool(reason)) for name, row, v, reason in entries
    ) == sorted(
        (name, row, after[name][row] is None, after[name][row] is None)
        for name in before
        for row in range(ROW_COUNT)
        if before[name][row] is None
    )


@every_method
def test_transform_does_not_predict_from_identifiers_or_free_text(method):
    shuffled = get_source_frame().with_columns(pl.col("user_id", "comment").reverse())
    filled = (
        get_fitted_imputer(method)
        .transform(shuffled)
        .with_columns(pl.col("user_id", "comment").reverse())
    )
    assert to_lists(filled) == get_expected_cells(method)


@every_method
def test_transform_satisfies_constraints(method):
    assert all(-0.1 <= fill <= 1.1 for fill in get_fills(method, "single"))
    assert all(fill in {1, *get_observed_values("narrow")} for fill in get_fills(method, "narrow"))
    assert all(abs(fill - LARGE_INTEGER) < 30 for fill in get_fills(method, "huge"))
    assert np.isfinite(get_fills(method, "number")).all()
    for name in ("flag", "color", "size", "grade"):
        assert set(get_fills(method, name)) <= get_observed_values(name)


@every_method
@every_frame_type
def test_transform_is_independent_of_batch_and_library(method, frame_type):
    frame, expected = build_frame(frame_type), get_expected_cells(method)
    row_slices = () if method in TIME_METHODS else (slice(9, 30), slice(4, 5), slice(41, 42))
    for rows in (slice(None), slice(None, None, -1), *row_slices):
        actual = to_lists(get_fitted_imputer(method).transform(frame[rows]))
        assert actual == {name: cells[rows] for name, cells in expected.items()}


@every_method
@pytest.mark.parametrize(("frame_type", "threads"), [("numpy", 1), ("nullable", 3)])
def test_impute_equals_fit_transform_in_any_library_and_thread_count(method, frame_type, threads):
    filled = imf.impute(build_frame(frame_type), **build_settings(method), threads=threads)
    assert to_lists(filled) == get_expected_cells(method)


@every_method
def test_imputer_is_unchanged_by_saving_and_pickling(method, tmp_path):
    get_fitted_imputer(method).save(tmp_path / "model.imf")
    for restored in (
        imf.Imputer.load(tmp_path / "model.imf"),
        pickle.loads(pickle.dumps(get_fitted_imputer(method))),
    ):
        assert to_lists(restored.transform(build_frame("nullable"))) == get_expected_cells(method)


@every_method
def test_transform_imputes_column_that_was_complete_at_fit(method):
    batch = get_source_frame().with_columns(complete=None, tick=pl.col("tick") + ROW_COUNT)
    assert np.isfinite(get_fitted_imputer(method).transform(batch)["complete"].to_numpy()).all()


@every_method
def test_run_reports_no_skill_on_noise(method):
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(150, 3)), columns=list("abc"))
    noise.loc[1:63:3, "a"] = np.nan
    imputer, noise = build_imputer_and_frame(method, noise, effort="low", scoring={"folds": 2})
    scores = imputer.run(noise).report.column("a").scores
    assert (scores.cells, scores.baseline) == (129 - (method == "forward"), "mean")
    assert scores.metrics["rmse"].baseline == pytest.approx(noise["a"].std(), rel=0.1)
    assert scores.metrics["rmse"].value > 0.93 * scores.metrics["rmse"].baseline


@every_method
@pytest.mark.parametrize(
    "columns",
    [
        {"x": []},
        {"x": [1.0], "y": [None]},
        {"x": [1.0, None]},
        {"x": [1.0, None], "y": [None, 1.0]},
        {"x": [1.0, 1.0, None], "y": [np.inf, np.inf, None]},
    ],
    ids=["no rows", "one row", "one column", "nothing shared", "only infinities"],
)
def test_run_fills_or_explains_every_cell_of_degenerate_tables(method, columns):
    imputer, frame = build_imputer_and_frame(method, pd.DataFrame(columns, dtype=float))
    result = imputer.run(frame)
    assert result.frame["x"].to_list() == [1] * len(columns["x"])
    unfilled_cells = result.cells[result.cells["value"].isna()]
    assert len(unfilled_cells) == result.frame.isna().sum().sum()
    assert unfilled_cells["reason"].notna().all()
