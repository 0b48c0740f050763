"""Content-addressed storage through which the tasks of one run exchange Python objects."""

import pickle
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from imputeflow.config.auxiliary_files import REPORT_SUFFIXES
from imputeflow.config.locations import STDIO_PATH, FileLocation, is_remote_path
from imputeflow.errors import ConfigError, DataError
from imputeflow.jobs.job_run import JobRun
from imputeflow.storage.commit.transaction import OutputTransaction
from imputeflow.storage.io_errors import translate_write_errors
from imputeflow.storage.paths import read_file_bytes, remove_directory, write_file_bytes

WORK_DIRECTORY_PREFIX = ".imputeflow-work"

_ArtifactT = TypeVar("_ArtifactT")


class ArtifactStore:
    """Pickled objects in the work directory of a run, keyed by the SHA-256 of their content.

    A retry therefore never overwrites an artifact that another task reads, and only content that
    the run itself saved is unpickled.
    """

    def __init__(self, run: JobRun) -> None:
        if run.context.run_id is None:
            raise ConfigError(
                "context.run_id is None, but stages that run as separate tasks need it to locate "
                "their work directory. Pass RunContext(run_id=...)."
            )
        self._run = run
        self._qualified_run_id = f"{run.job.name}/{run.context.run_id}"
        digest = sha256(self._qualified_run_id.encode(errors="replace")).hexdigest()[:16]
        if run.job.work_dir:
            self.directory = run.job.work_dir.join_path(digest)
        else:
            parent = _get_default_parent_directory(run)
            self.directory = parent.join_path(f"{WORK_DIRECTORY_PREFIX}-{digest}")

    def create_transaction(self) -> OutputTransaction:
        """Return a transaction whose staged outputs are visible to all tasks of the run."""
        return OutputTransaction(self._qualified_run_id, self._run.connections, self.directory)

    def reset_directory(self) -> None:
        """Remove the files of any earlier attempt, and create an empty work directory."""
        self.remove_run_files()
        if not is_remote_path(self.directory.path):
            with translate_write_errors(self.directory.display_name):
                # Artifacts contain input rows, so only the owner may read them.
                Path(self.directory.path).mkdir(0o700, parents=True)

    def save_artifact(self, artifact: object) -> str:
        """Pickle `artifact` into the work directory and return its key."""
        content = pickle.dumps(artifact, protocol=5)
        key = sha256(content).hexdigest()
        write_file_bytes(self.directory.join_path(key), content, self._run.connections)
        return key

    def load_artifact(self, key: str, expected_type: type[_ArtifactT]) -> _ArtifactT:
        """Return the artifact saved under `key`; raise `DataError` if it is missing or modified."""
        content = read_file_bytes(self.directory.join_path(key), self._run.connections)
        if content is None or sha256(content).hexdigest() != key:
            raise DataError(
                f"Artifact {key} of an earlier task is missing from {self.directory.display_name} "
                "or was modified. Rerun from validate, with a `work_dir` that all workers can "
                "access."
            )
        artifact = pickle.loads(content)
        assert isinstance(artifact, expected_type)
        return artifact

    def remove_run_files(self) -> None:
        """Remove the work directory and all outputs that the run staged."""
        run = self._run
        targets = [
            *run.output_tables.values(),
            *(map(run.job.report.get_file_location, REPORT_SUFFIXES) if run.job.report else ()),
            *filter(None, [run.model_save_file, run.history_file]),
        ]
        self.create_transaction().discard_staged(targets)
        remove_directory(self.directory, run.connections)


def _get_default_parent_directory(run: JobRun) -> FileLocation:
    """Return the parent directory of the first output that is a file."""
    job = run.job
    # The report is last, because reports are often readable by more users than the data.
    candidates = (
        job.output,
        run.model_save_file,
        job.cells,
        job.report and job.report.get_file_location(".json"),
    )
    for location in candidates:
        if location and location.path not in (None, STDIO_PATH):
            parent, separator, _ = str(location.path).rstrip("/").rpartition("/")
            return FileLocation(path=(parent + separator) or ".", conn_id=location.conn_id)
    raise ConfigError(
        "`work_dir` has no default, because the job writes no file. Set `work_dir` or `report` to "
        "a location that all tasks can access."
    )
