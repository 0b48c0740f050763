"""Storage of a copy of each run's HTML report where the API server can read it.

The UI does not read the job's `report` path: the next run may overwrite it, and a path from an
XCom could be edited to name any file. The path of a copy depends only on the IDs of its run.
"""

import re
from hashlib import sha256
from typing import NamedTuple
from uuid import uuid4

from airflow.sdk import ObjectStoragePath, conf

UNMAPPED_INDEX = -1
"""Airflow's map index of a task that is not mapped."""


class RunReportStore(NamedTuple):
    """The report copies of one DAG run, one per task instance."""

    dag_id: str
    run_id: str

    def save_report(self, task_id: str, map_index: int, html: str) -> None:
        """Write or replace the report of a task, through a temporary file."""
        directory = self._get_directory()
        directory.mkdir(parents=True, exist_ok=True)
        temporary_file = directory / f"{uuid4().hex}.tmp"
        temporary_file.write_bytes(html.encode())
        temporary_file.replace(self._get_report_file(task_id, map_index))

    def delete_report(self, task_id: str, map_index: int) -> None:
        """Delete the report of a task, if it exists."""
        self._get_report_file(task_id, map_index).unlink(missing_ok=True)

    def read_task_report(self, task_id: str, map_index: int) -> bytes | None:
        """Return the report of a task, or None if it has none."""
        try:
            return bytes(self._get_report_file(task_id, map_index).read_bytes())
        except FileNotFoundError:
            return None

    def read_latest_report(self) -> bytes | None:
        """Return the most recently written report of the run, or None if it has none."""
        directory = self._get_directory()
        directory.fs.invalidate_cache()
        files = sorted(directory.glob("*.html"), key=lambda file: file.stat().st_mtime)
        return bytes(files[-1].read_bytes()) if files else None

    def _get_directory(self) -> ObjectStoragePath:
        root = conf.get("imputeflow", "reports_folder", fallback="")
        root = root or f"{conf.get('logging', 'base_log_folder')}/imputeflow"
        dag_directory = ObjectStoragePath(root) / _encode_file_name(self.dag_id)
        return dag_directory / _encode_file_name(self.run_id)

    def _get_report_file(self, task_id: str, map_index: int) -> ObjectStoragePath:
        file_stem = _encode_file_name(f"{task_id}/{map_index}")
        return self._get_directory() / f"{file_stem}.html"


def normalize_map_index(map_index: int | None) -> int:
    """Return `map_index`, with `UNMAPPED_INDEX` in place of None."""
    return UNMAPPED_INDEX if map_index is None else map_index


def _encode_file_name(identifier: str) -> str:
    """Return a readable file name that is unique to `identifier` and allows no path traversal."""
    readable_prefix = re.sub(r"[^A-Za-z0-9-]+", "_", identifier)[:60]
    return f"{readable_prefix}-{sha256(identifier.encode()).hexdigest()[:32]}"
