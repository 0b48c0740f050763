import pickle

import numpy as np
import pytest

from imputeflow.config.gates import GatesConfig
from imputeflow.errors import ConfigError
from imputeflow.frames.codec import ColumnCodec
from imputeflow.report.gates import GateError, evaluate_gates, raise_if_gates_failed
from tests.report.builders import build_column, build_profiled_report, build_report, build_scores


def get_outcomes(report, **gates):
    return {
        result.column: result.outcome
        for result in evaluate_gates(report, GatesConfig(**gates)).gates
    }


@pytest.mark.parametrize(
    ("gate", "passing_threshold", "failing_threshold"),
    [
        ("max_missing", 0.2, 0.19),
        ("min_skill", 0.25, 0.26),
        ("max_rmse", 3, 2.9),
        ("max_mae", 2.5, 2.3),
        ("min_r2", 0.4375, 0.44),
        ("max_fallback", 0.25, 0.24),
        ("max_out_of_support", 0.1, 0.09),
    ],
)
def test_evaluate_gates_passes_at_threshold_and_warns_or_fails_beyond_it(
    gate, passing_threshold, failing_threshold
):
    report = build_report(
        build_column(
            missing_count=20, fallbacks={"mean": 5}, out_of_support=2, scores=build_scores(3, 4)
        )
    )
    assert get_outcomes(report, **{gate: passing_threshold}) == {"x": "pass"}
    warning_report = evaluate_gates(
        report, GatesConfig(**{gate: {"warn": failing_threshold, "fail": passing_threshold}})
    )
    assert (warning_report.status, warning_report.gates[0].outcome) == ("ok", "warn")
    raise_if_gates_failed(warning_report)
    assert "Gate warning for x" in str(warning_report)
    failed_report = evaluate_gates(report, GatesConfig(**{gate: failing_threshold}))
    with pytest.raises(GateError, match=f"column 'x': .* the {gate} of") as exc_info:
        raise_if_gates_failed(failed_report)
    assert (failed_report.status, exc_info.value.exit_code) == ("failed", 1)
    assert pickle.loads(pickle.dumps(exc_info.value)).report == failed_report


def test_evaluate_gates_error_names_column_value_and_threshold():
    failed_report = evaluate_gates(
        build_report(build_column("age", 55)), GatesConfig(max_missing=0.4)
    )
    assert (
        "column 'age': the missing share is above the max_missing of 40%, at 55%"
        in failed_report.error
    )


def test_evaluate_gates_applies_column_overrides_including_null():
    report = build_report(*(build_column(name, 50) for name in "abcd"))
    overrides = {"a": {"max_missing": 0.6}, "b": {"max_missing": None}, "c": {"max_drift": None}}
    assert get_outcomes(report, max_missing=0.4, columns=overrides) == {
        "a": "pass",
        "c": "fail",
        "d": "fail",
    }


def test_evaluate_gates_omits_inapplicable_columns():
    report = build_report(
        build_column("ignored", 90, kind="ignored", left=90),
        build_column("label", kind="label", scores=build_scores(0.9, 0.5, categorical=True)),
        build_column("complete", 0),
        build_column("conditional", 90, left=80, not_applicable=80, scores=build_scores(1, 2)),
    )
    assert set(get_outcomes(report, max_missing=0.5).values()) == {"pass"}
    assert get_outcomes(report, max_rmse=0.1) == {"conditional": "fail"}
    assert get_outcomes(report, min_skill=0.79) == {"label": "pass", "conditional": "fail"}


def test_evaluate_gates_checks_scores_of_complete_column():
    report = build_report(build_column(missing_count=0, scores=build_scores(1, 1)))
    assert get_outcomes(report, min_skill=0.1) == {"x": "fail"}
    assert get_outcomes(report, max_fallback=0) == {}


def test_evaluate_gates_fails_unmeasurable_gate():
    unscored_report = build_report(build_column(not_scored="scoring is turned off"))
    error = evaluate_gates(unscored_report, GatesConfig(min_skill=0)).error
    assert "cannot be checked: scoring is turned off" in error
    categorical_report = build_report(
        build_column(kind="label", scores=build_scores(0.9, 0.5, categorical=True))
    )
    error = evaluate_gates(categorical_report, GatesConfig(columns={"x": {"max_rmse": 1}})).error
    assert "labels have no RMSE" in error


def test_evaluate_gates_passes_exactly_imputed_constant_column():
    report = build_report(build_column(scores=build_scores(0, 0)))
    assert get_outcomes(report, min_skill=0.5) == get_outcomes(report, min_r2=0.5) == {"x": "pass"}


def test_evaluate_gates_fails_drift_except_for_small_batches_and_dates():
    rng = np.random.default_rng(0)
    codecs = [ColumnCodec("x", "number"), ColumnCodec("day", "date")]
    training, unshifted = rng.normal(size=(2, 2000, 2))

    def get_drift_outcomes(batch):
        return get_outcomes(build_profiled_report(training, batch, codecs), max_drift=0.1)

    assert get_drift_outcomes(unshifted) == {"x": "pass"}
    assert get_drift_outcomes(unshifted + 0.5) == {"x": "fail"}
    assert build_profiled_report(training, unshifted[:8], codecs).columns[0].drift.distance > 0.1
    assert get_drift_outcomes(unshifted[:8]) == {"x": "pass"}
    assert get_drift_outcomes(training) == {"x": "skip"}
    assert "Drift in x (0.4" in str(build_profiled_report(training, unshifted + 1, codecs))
    assert "Drift" not in str(build_profiled_report(training, unshifted[:8], codecs))


def test_evaluate_gates_rejects_unknown_column():
    with pytest.raises(ConfigError, match=r"no column 'incme'\. Did you mean 'income'"):
        evaluate_gates(
            build_report(build_column("income")), GatesConfig(columns={"incme": {"max_rmse": 1}})
        )


@pytest.mark.parametrize(
    ("gates", "message"),
    [
        ({"max_missing": 40}, "max_missing: should be at most 1, got 40. Write 40% as 0.4"),
        ({"max_missing": "40%"}, "expected a number"),
        ({"max_missing": True}, "expected a number"),
        ({"max_rmse": -1}, "at least 0"),
        ({"max_rmse": float("nan")}, "finite"),
        ({"min_skill": {}}, "set `warn`, `fail` or both"),
        ({"min_skill": {"warn": 0.1, "fail": 0.3}}, "Swap them"),
        ({"columns": {"x": {"max_drift": {"warn": 0.3, "fail": 0.1}}}}, "x.max_drift: .*Swap"),
        ({"max_mising": 0.1}, "Did you mean 'max_missing'"),
    ],
)
def test_gates_config_rejects_invalid_thresholds(gates, message):
    with pytest.raises(ConfigError, match=message):
        GatesConfig(**gates)


def test_gates_config_round_trip_preserves_outcomes():
    report = build_report(build_column("a", 50), build_column("b", 50))
    gates = GatesConfig(
        max_missing=0.4, columns={"a": {"max_missing": None}, "b": {"max_drift": None}}
    )
    assert get_outcomes(report, **gates.model_dump(mode="json")) == {"b": "fail"}
