from polars.testing import assert_frame_equal

import imputeflow as imf
from imputeflow.jobs import knn_cost_warnings, priority_sampling


def test_knn_cost_warnings_apply_only_to_knn_which_is_not_sampled(
    readings_job, readings, monkeypatch, caplog
):
    monkeypatch.setattr(priority_sampling, "MAX_DEFAULT_SAMPLE_SIZE", 300)
    monkeypatch.setattr(knn_cost_warnings, "MIN_ROWS_FOR_TIME_ESTIMATE", 0)
    monkeypatch.setattr(knn_cost_warnings, "SEARCH_WARNING_SECONDS", 0)
    monkeypatch.setattr(knn_cost_warnings, "MEMORY_WARNING_CELL_COUNT", 0)
    assert readings_job.run_in_process(strategy="linear").report.run.sample_rows == 300
    assert "donor" not in caplog.text
    assert readings_job.run_in_process(strategy="knn").report.run.sample_rows is None
    assert_frame_equal(readings_job.read_table(), imf.impute(readings, "knn"))
    assert "holds 1,800 donor rows" in caplog.text
    assert "for 1,800 rows. Instead, cap the donors with `sample" in caplog.text
