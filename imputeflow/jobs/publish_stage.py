"""The publish stage: score the run, apply its gates, and commit all outputs or none."""

from contextlib import ExitStack
from dataclasses import replace

from imputeflow.core.model_bundle import LazyProfile, ModelBundle
from imputeflow.jobs.fill_stage import FillStageResult
from imputeflow.jobs.job_run import JobRun
from imputeflow.jobs.model_io import stage_model
from imputeflow.jobs.run_report import JobResult, commit_with_report
from imputeflow.progress import record_timing, report_progress
from imputeflow.report.gates import evaluate_gates, raise_if_gates_failed
from imputeflow.report.records import TableChanges
from imputeflow.storage.commit.transaction import OutputTransaction

__all__ = ["JobResult", "run_publish_stage"]


def run_publish_stage(
    run: JobRun, model: ModelBundle, fill_result: FillStageResult, transaction: OutputTransaction
) -> JobResult:
    """Commit the outputs, the model and the report. A failed gate raises `GateError` instead."""
    statistics = fill_result.statistics
    if not run.model_load_file:
        # A sample overrepresents rare rows, so the drift reference uses the counts of all rows.
        observed_counts = statistics.histogram_counts.observed
        profile = model.profile.get().model_copy(update={"reference_counts": observed_counts})
        model = replace(model, profile=LazyProfile(profile))
    # A saved model may later fill any column, so its gates apply to complete columns too.
    should_score_all_columns = run.model_save_file is not None
    with record_timing("score", run.metadata.timings):
        report = model.build_report(statistics, all_columns=should_score_all_columns)
        report = evaluate_gates(report, run.job.gates)
    example_rows = fill_result.example_rows[: run.max_example_row_count]
    report = report.model_copy(
        update={"shown_rows": example_rows, "inserted": fill_result.inserted_row_count}
    )
    raise_if_gates_failed(report)

    report_progress("Publishing", 0, 1)
    staged_outputs = [*stage_model(run, model, transaction), *fill_result.staged_outputs]
    transaction.protect_input(run.metadata.input_state, run.list_restricted_targets())
    with ExitStack() as stack:
        with record_timing("write", run.metadata.timings):
            loaded_tables = stack.enter_context(transaction.load_tables(staged_outputs))
        table_changes = tuple(
            TableChanges(table=name, **counts._asdict())
            for name, counts in loaded_tables.row_counts.items()
        )
        report = report.model_copy(update={"table_changes": table_changes})
        result = commit_with_report(run, report, staged_outputs, transaction, loaded_tables)
    locations = {key: table.display_name for key, table in run.output_tables.items()}
    if run.model_save_file:
        locations["model"] = run.model_save_file.display_name
    return replace(result, written=locations | result.written)
