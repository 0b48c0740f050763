import polars as pl
import pytest

import imputeflow as imf

FRAME = pl.DataFrame({"a": [1.0, None, 3.0]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: imf.Imputer(k=3), "Imputer has no argument 'k'. Choose from: strategy"),
        (lambda _: imf.Imputer(colums={}), "Did you mean 'columns'"),
        (lambda _: imf.Imputer("knn", 3), "Imputer: too many positional"),
        (lambda _: imf.Imputer.load(None), "path should be a path, got None"),
        (lambda _: imf.impute(), "missing a required argument: 'frame'"),
        (lambda _: imf.run_job(None), "config should be a path"),
        (lambda _: imf.run_job("a.yaml", output=3), "output should be a path, got 3"),
        (lambda _: imf.run_job("a.yaml", params=["x"]), "params should be a mapping"),
        (lambda _: imf.register("knn"), "subclass of Method"),
        (lambda _: imf.register(int), "subclass of Method"),
        (lambda _: imf.metrics.mse([1], [1], sample_weight=[1]), "no argument 'sample_weight'"),
        (lambda _: imf.Report.from_json(), "'text'"),
        (lambda _: imf.Report().to_html("a.html"), "too many positional"),
        (lambda imputer: imputer.transform(frame=FRAME), "no argument 'frame'"),
        (lambda imputer: imputer.fit_transform(), "'X'"),
        (lambda imputer: imputer.save(3), "path should be a path"),
        (lambda imputer: imputer.run(FRAME, explain="no"), "explain should be true or false"),
        (lambda imputer: imputer.transform_batches(None), "batches should be an iterable"),
        (lambda imputer: imputer.get_feature_names_out(3), "should be a list of names"),
    ],
)
def test_validate_arguments_raises_config_error_that_is_also_type_error(call, message):
    with pytest.raises(imf.ConfigError, match=message) as error_info:
        call(imf.Imputer("mean").fit(FRAME))
    assert isinstance(error_info.value, TypeError)
