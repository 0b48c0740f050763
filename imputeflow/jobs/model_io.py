"""Loading and staging of a job's model file, whose checksum is recorded for the report."""

from dataclasses import replace
from hashlib import file_digest
from pathlib import Path
from typing import TYPE_CHECKING

from imputeflow.core import model_format
from imputeflow.core.model_bundle import ModelBundle
from imputeflow.errors import ModelFileError, TransientError
from imputeflow.jobs.job_run import JobRun
from imputeflow.progress import record_timing
from imputeflow.report.records import ModelReference
from imputeflow.storage.commit.transaction import OutputTransaction, StagedOutput
from imputeflow.storage.io_errors import translate_read_errors
from imputeflow.storage.paths import ensure_local_file, location_exists

if TYPE_CHECKING:
    from imputeflow.validation import SchemaValidator


def load_model(run: JobRun, validator: "SchemaValidator | None") -> ModelBundle | None:
    """Return the model at `model.load`, or None if the job fits a new one."""
    model_file = run.model_load_file
    if model_file is None:
        return None
    if not location_exists(model_file, run.connections):
        raise ModelFileError(
            f"model.load: {model_file.display_name} does not exist. Run the job that saves it, or "
            "correct the path."
        )
    with (
        record_timing("fit", run.metadata.timings),
        ensure_local_file(model_file, run.connections) as local_path,
        translate_read_errors(model_file.display_name),
    ):
        checksum = _compute_file_sha256(local_path)
        model = model_format.load_model(local_path, validator)
        if _compute_file_sha256(local_path) != checksum:
            raise TransientError(
                f"model.load: {model_file.display_name} was replaced while it was being read. "
                "Rerun the job."
            )
    run.metadata.model_reference = ModelReference(path=model_file.display_name, sha256=checksum)
    return replace(model, imputer=model.imputer.with_settings(threads=run.job.threads))


def stage_model(
    run: JobRun, model: ModelBundle, transaction: OutputTransaction
) -> list[StagedOutput]:
    """Stage `model` for `model.save`. The returned list is empty if that key is not set."""
    model_file = run.model_save_file
    if model_file is None:
        return []

    def write_model(path: Path) -> None:
        model_format.save_model(model, path)
        run.metadata.model_reference = ModelReference(
            path=model_file.display_name, sha256=_compute_file_sha256(path), fitted=True
        )

    with record_timing("write", run.metadata.timings):
        return [transaction.stage_file(model_file, write_model)]


def _compute_file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()
