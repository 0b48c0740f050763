"""A test helper that runs a job with either driver."""

import json

import polars as pl
import pytest

import imputeflow as imf
from imputeflow.jobs import stages

SMALL_BATCHES = {"engine": {"batch_rows": 170}}
SERIES_SETTINGS = {"group_by": "sensor", "order_by": "time"}

parametrize_driver = pytest.mark.parametrize("driver", ["run_in_process", "run_as_tasks"])


class JobDirectory:
    """A directory with a job config, its input and its outputs."""

    def __init__(self, path):
        self.path = path
        self.config_path = path / "job.yaml"
        self.fill_task_count = None

    def __truediv__(self, name):
        return self.path / name

    def write_config(self, **settings):
        """Write `settings` over the default locations. A value of None omits its key."""
        defaults = {"input": "in.parquet", "output": "out.parquet", "report": "report"}
        config = {key: value for key, value in (defaults | settings).items() if value is not None}
        self.config_path.write_text(json.dumps(config))
        return self.config_path

    def create_run(self):
        """Return a new `JobRun`, as each task of an orchestrator builds one."""
        context = stages.RunContext(run_id="dag/run 1")
        return stages.JobRun(stages.load_job_config(self.config_path), self.config_path, context)

    def run_in_process(self, date=None, **settings):
        return imf.run_job(self.write_config(**settings), date=date)

    def run_as_tasks(self, max_tasks=3, **settings):
        """Run each stage separately, and the fill tasks in reverse order."""
        self.write_config(**settings)
        handle = round_trip_json(stages.validate(self.create_run()))
        handle = round_trip_json(stages.fit(self.create_run(), handle))
        task_handles = round_trip_json(stages.partitions(self.create_run(), handle, max_tasks))
        self.fill_task_count = len(task_handles)
        fill_handles = [stages.fill(self.create_run(), handle) for handle in reversed(task_handles)]
        result = stages.publish(self.create_run(), round_trip_json(fill_handles))
        stages.discard(self.create_run())
        return result

    def read_table(self, name="out.parquet"):
        return pl.read_parquet(self / name)

    def read_report(self):
        return imf.Report.from_json((self / "report/report.json").read_text())

    def list_file_names(self):
        return sorted(path.name for path in self.path.iterdir())

    def list_hidden_file_names(self):
        return [name for name in self.list_file_names() if name.startswith(".")]


def round_trip_json(value):
    return json.loads(json.dumps(value, allow_nan=False))
