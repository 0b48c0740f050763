import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imputeflow as imf
from imputeflow.jobs import stages
from tests.marks import mark_slow


@pytest.mark.slow
def test_validate_pins_the_loaded_model_for_later_stages(readings_job):
    job = readings_job

    def save_constant_model(value, file_name):
        strategy = {"method": "constant", "value": value}
        job.run_in_process(strategy=strategy, model={"save": file_name}, ignore="sensor")
        return job.read_report().run.model.sha256

    expected_checksum = save_constant_model(1, "old.imf")
    save_constant_model(2, "new.imf")
    job.write_config(model={"load": "old.imf"}, cells="cells.parquet")
    handle = stages.validate(job.create_run())
    (job / "new.imf").replace(job / "old.imf")
    (task_handle,) = stages.partitions(job.create_run(), stages.fit(job.create_run(), handle), 1)
    result = stages.publish(job.create_run(), [stages.fill(job.create_run(), task_handle)])
    model_reference = result.report.run.model
    assert (model_reference.sha256, model_reference.fitted) == (expected_checksum, False)
    assert job.read_table("cells.parquet")["value"].unique().to_list() == ["1.0"]


@pytest.mark.parametrize("strategy", ["knn", *mark_slow("auto", "boosting", "forest")])
def test_stages_pass_a_loaded_model_between_tasks(readings_job, readings, strategy):
    imputer = imf.Imputer(strategy, scoring={"enabled": False}).fit(readings.head(200))
    imputer.save(readings_job / "model.imf")
    readings_job.run_as_tasks(model={"load": "model.imf"}, report=None)
    assert_frame_equal(readings_job.read_table(), imputer.transform(readings))


def test_stages_can_be_retried_until_discard(readings_job):
    create_run = readings_job.create_run
    readings_job.write_config(strategy="mean", engine={"batch_rows": 400})
    stages.validate(create_run())
    handle = stages.validate(create_run())
    stages.fit(create_run(), handle)
    task_handles = stages.partitions(create_run(), stages.fit(create_run(), handle), 2)
    stages.fill(create_run(), task_handles[1])
    fill_handles = [stages.fill(create_run(), task_handle) for task_handle in task_handles]
    with pytest.raises(imf.DataError, match="not filled in this attempt"):
        stages.publish(create_run(), fill_handles[:1])
    for _ in range(2):
        assert stages.publish(create_run(), fill_handles).report.rows == 1800
        assert readings_job.read_table().height == 1800
    stages.discard(create_run())
    with pytest.raises(imf.DataError, match="Rerun from validate"):
        stages.publish(create_run(), fill_handles)


def test_fill_checks_uniqueness_across_batches_with_a_loaded_model(job):
    schema = {"columns": {"x": {"unique": True}}}
    imputer = imf.Imputer("mean", schema=schema).fit(pl.DataFrame({"x": [0.25, 0.5], "y": 1}))
    imputer.save(job / "model.imf")
    values = [None, *(row + 0.5 for row in range(398)), None]
    pl.DataFrame({"x": values, "y": 1}).write_parquet(job / "in.parquet", row_group_size=100)
    with pytest.raises(imf.SchemaError, match="unique"):
        job.run_as_tasks(model={"load": "model.imf"}, engine={"batch_rows": 100})


def test_publish_rejects_empty_handles(readings_job):
    readings_job.write_config(strategy="mean")
    with pytest.raises(imf.DataError, match="`handles` is empty"):
        stages.publish(readings_job.create_run(), [])
    assert readings_job.read_report().status == "failed"
