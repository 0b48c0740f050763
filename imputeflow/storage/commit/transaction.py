"""Stage a run's outputs, in one process or several, and publish them together."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Self

import polars as pl

from imputeflow.config.connections import Connections
from imputeflow.config.locations import STDIO_PATH, FileLocation, OutputConfig
from imputeflow.errors import DataError, mark_data
from imputeflow.storage.atomic_write import fsync_path
from imputeflow.storage.commit.commit_plan import CommitPlan, ContentUpdater
from imputeflow.storage.commit.input_state import InputState
from imputeflow.storage.commit.staging import (
    StagedOutput,
    StagingArea,
    create_staged_file,
    create_temporary_directory,
    get_staged_part_path,
)
from imputeflow.storage.commit.targets import (
    PendingWrite,
    Target,
    build_target_path,
    make_missing_staging_error,
    validate_replaceable,
)
from imputeflow.storage.excel.xlsx_archive import validate_workbook_replaceable
from imputeflow.storage.file_writers import (
    BatchWriter,
    ClosableBatchWriter,
    DirectoryWriter,
    close_on_exit,
    concatenate_parts,
    open_file_writer,
    resolve_output_format,
)
from imputeflow.storage.io_errors import translate_write_errors
from imputeflow.storage.paths import LocalPath, StoragePath, copy_file
from imputeflow.storage.source_batch import RowIndices, SourceBatch
from imputeflow.storage.sources.hive_partitions import HivePartitionedBatch
from imputeflow.storage.write_context import LoadedTables, WriteContext

__all__ = ["OutputTransaction", "Sink", "StagedOutput"]

_DEFAULT_CONTEXT = WriteContext()


class Sink:
    """Receives the batches of one part of an output table.

    Attributes
    ----------
    row_count : int
        Number of rows written so far.
    staged_output : StagedOutput
        The result to commit. It is set when the `OutputTransaction.stage_table` block exits.
    """

    staged_output: StagedOutput

    def __init__(self, writer: BatchWriter, output: OutputConfig, secrets: tuple[str, ...]) -> None:
        self._writer = writer
        self._output_name = output.display_name
        file_format = output.path and resolve_output_format(output)
        self._supports_lists = file_format not in ("csv", "excel")
        self._secrets = secrets
        self.row_count = 0

    def write_batch(
        self,
        filled_frame: pl.DataFrame,
        source_batch: SourceBatch | None = None,
        row_indices: RowIndices = None,
    ) -> None:
        """Append `filled_frame` to the output.

        Parameters
        ----------
        filled_frame : polars.DataFrame
        source_batch : SourceBatch, optional
            The batch as it was read. The output preserves its types and text formatting.
        row_indices : sequence of int, optional
            The index in `source_batch` of each row. Required if rows were dropped.
        """
        if isinstance(source_batch, HivePartitionedBatch):
            source_batch = source_batch.file_batch
        if source_batch is None and not self._supports_lists:
            filled_frame = _format_number_lists(filled_frame)
        with translate_write_errors(self._output_name, self._secrets):
            try:
                self._writer.write(filled_frame, source_batch, row_indices)
            except pl.exceptions.PolarsError as error:
                reason = mark_data(str(error).partition("\n")[0])
                raise DataError(
                    f"Cannot write {self._output_name}: {reason}. Use Parquet output."
                ) from None
        self.row_count += len(filled_frame)


class OutputTransaction:
    """Stages outputs, and makes them visible on `commit`.

    As a context manager, it removes its staging directories on exit. The processes of a
    distributed run use it without `with`, and the last one calls `discard_staged`.

    Parameters
    ----------
    run_id : str, optional
        Identifies a run that spans several processes, which must all pass the same value.
    connections : mapping of str to Connection, optional
        Credentials by `conn_id`.
    work_directory : FileLocation, optional
        Where rows for a database or for standard output are staged. All processes of the run must
        have access to it. Defaults to the system's temporary directory.
    """

    def __init__(
        self,
        run_id: str | None = None,
        connections: Connections | None = None,
        work_directory: FileLocation | None = None,
    ) -> None:
        self._connections = connections
        self._staging_area = StagingArea(run_id, connections, work_directory)
        self._input_state = InputState()
        self._restricted_names: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.discard_staged()

    def protect_input(self, input_state: InputState, restricted_targets: Iterable[Target]) -> None:
        """Make `commit` refuse to overwrite an input file that differs from `input_state`.

        It also makes `restricted_targets` no more readable than the input.
        """
        self._input_state = input_state
        self._restricted_names = {target.display_name for target in restricted_targets}

    def validate_target(self, target: Target, context: WriteContext = _DEFAULT_CONTEXT) -> None:
        """Raise the error that committing to `target` would raise, before any work is done."""
        is_directory = is_workbook = False
        if isinstance(target, OutputConfig):
            if target.path is None:
                from imputeflow.storage.sql.writer import validate_output_table

                validate_output_table(target, context, self._connections)
                return
            is_workbook = resolve_output_format(target) == "excel"
            is_directory = target.is_directory
        if target.path != STDIO_PATH:
            target_path = build_target_path(target, self._connections)
            with translate_write_errors(target.display_name, target_path.secrets):
                validate_replaceable(target_path, target.display_name, is_directory=is_directory)
                if is_workbook:
                    validate_workbook_replaceable(
                        target_path.read_bytes() or b"", target.display_name
                    )

    @contextmanager
    def stage_table(
        self, output: OutputConfig, part_index: int = 0, context: WriteContext = _DEFAULT_CONTEXT
    ) -> Iterator[Sink]:
        """Yield a sink for one part of `output`. At least one batch must be written to it.

        Parts are numbered from 0, and are committed in the order of `part_index`.
        """
        staged_path = self._staging_area.allocate_path(output, part_index)
        exit_stack = ExitStack()
        with translate_write_errors(output.display_name, staged_path.secrets):
            writer = self._open_writer(output, context, staged_path, part_index, exit_stack)
        sink = Sink(writer, output, staged_path.secrets)
        try:
            yield sink
        except BaseException as error:
            with suppress(Exception):  # An error while closing must not mask the original one.
                exit_stack.__exit__(type(error), error, error.__traceback__)
            raise
        relative_paths: tuple[str, ...] = ()
        with translate_write_errors(output.display_name, staged_path.secrets):
            exit_stack.close()
            if isinstance(writer, DirectoryWriter):
                relative_paths = tuple(writer.relative_paths)
                for file_index in range(len(relative_paths)):
                    _fsync_if_local(get_staged_part_path(staged_path, file_index))
            else:
                _fsync_if_local(staged_path)
        sink.staged_output = StagedOutput(
            table_target=output,
            staged_name=staged_path.name,
            part_index=part_index,
            row_count=sink.row_count,
            relative_paths=relative_paths,
        )

    def stage_file(
        self, target: FileLocation, content: bytes | Callable[[Path], object]
    ) -> StagedOutput:
        """Stage one file. `content` is its bytes, or a function that writes it to a local path."""
        staged_path = self._staging_area.allocate_path(target)
        with translate_write_errors(target.display_name, staged_path.secrets):
            if isinstance(content, bytes):
                with create_staged_file(staged_path) as stream:
                    stream.write(content)
            elif isinstance(staged_path, LocalPath):
                create_staged_file(staged_path).close()
                content(Path(staged_path.path))
            else:
                with create_temporary_directory() as directory:
                    content(directory / "file")
                    copy_file(LocalPath(str(directory / "file")), staged_path)
            _fsync_if_local(staged_path)
        return StagedOutput(file_target=target, staged_name=staged_path.name)

    @contextmanager
    def load_tables(self, staged_outputs: Iterable[StagedOutput]) -> Iterator[LoadedTables]:
        """Load the database tables among `staged_outputs`, in transactions that stay open.

        The changes are rolled back on exit, unless the result was passed to `commit`.
        """
        tables = [
            (target, self._get_part_paths(parts))
            for parts in _group_by_target(staged_outputs)
            if (target := parts[0].table_target) and target.path is None
        ]
        if not tables:
            yield LoadedTables({}, lambda: None)
            return
        from imputeflow.storage.sql.writer import load_staged_tables

        with load_staged_tables(tables, self._connections) as loaded_tables:
            yield loaded_tables

    def commit(
        self,
        staged_outputs: Sequence[StagedOutput],
        updates: Mapping[FileLocation, ContentUpdater] | None = None,
        loaded_tables: LoadedTables | None = None,
    ) -> None:
        """Publish the staged outputs. The call can be retried until they are discarded.

        Parameters
        ----------
        staged_outputs : sequence of StagedOutput
            Targets that cannot be replaced together, such as objects in an object store, are
            replaced in this order.
        updates : mapping of FileLocation to callable, optional
            Files to read, modify and write in the same commit, while they are locked.
        loaded_tables : LoadedTables, optional
            The result of `load_tables`, if the caller needed the row counts before the commit.
        """
        plan = CommitPlan()
        for parts in _group_by_target(staged_outputs):
            if parts[0].target.path is not None:
                self._add_to_plan(plan, parts)
        for file, update_content in (updates or {}).items():
            target_path = build_target_path(file, self._connections)
            staged_path = self._staging_area.allocate_path(file)
            plan.add_update(file.display_name, target_path, staged_path, update_content)
        with (
            nullcontext(loaded_tables)
            if loaded_tables
            else self.load_tables(staged_outputs) as tables
        ):
            plan.execute(tables.commit)

    def discard_staged(self, targets: Iterable[Target] = ()) -> None:
        """Remove what this object staged, and what any process of the run staged for `targets`."""
        self._staging_area.remove_directories(targets)

    def _open_writer(
        self,
        output: OutputConfig,
        context: WriteContext,
        staged_path: StoragePath,
        part_index: int,
        exit_stack: ExitStack,
    ) -> BatchWriter:
        """Return a writer to `staged_path` that is closed by `exit_stack`."""
        writer: ClosableBatchWriter
        if output.path is None:
            from imputeflow.storage.sql.writer import StagingWriter

            stream = exit_stack.enter_context(create_staged_file(staged_path))
            writer = StagingWriter(stream, output, context, self._connections)
        elif output.is_directory:
            writer = DirectoryWriter(
                lambda index: create_staged_file(get_staged_part_path(staged_path, index)),
                output,
                part_index,
            )
        else:
            stream = create_staged_file(staged_path)
            return exit_stack.enter_context(
                open_file_writer(stream, output, is_first_part=part_index == 0)
            )
        exit_stack.enter_context(close_on_exit(writer))
        return writer

    def _get_part_paths(self, parts: list[StagedOutput]) -> list[StoragePath]:
        name = parts[0].target.display_name
        staging_directory = self._staging_area.get_directory(parts[0].target)
        part_paths = [staging_directory / part.staged_name for part in parts]
        with translate_write_errors(name, staging_directory.secrets):
            if any(path.get_status() is None for path in part_paths):
                raise make_missing_staging_error(name)
        return part_paths

    def _add_to_plan(self, plan: CommitPlan, parts: list[StagedOutput]) -> None:
        """Add one target to `plan`, concatenating its `parts` if it is a single file."""
        target = parts[0].target
        name = target.display_name
        staging_directory = self._staging_area.get_directory(target)
        if isinstance(target, OutputConfig) and target.is_directory:
            staged_files = {
                relative_path: get_staged_part_path(staging_directory / part.staged_name, index)
                for part in parts
                for index, relative_path in enumerate(part.relative_paths)
            }
            plan.pending_writes.append(self._build_pending_write(target, staged_files))
            return
        part_paths = self._get_part_paths(parts)
        with translate_write_errors(name, staging_directory.secrets):
            staged_path = part_paths[0]
            if isinstance(target, OutputConfig) and len(part_paths) > 1:
                staged_path = self._staging_area.allocate_path(target)
                with create_staged_file(staged_path) as stream:
                    concatenate_parts(part_paths, stream, target)
                _fsync_if_local(staged_path)
        if target.path == STDIO_PATH:
            plan.stdout_files.append(staged_path)
        else:
            plan.pending_writes.append(self._build_pending_write(target, staged_path))

    def _build_pending_write(
        self, target: Target, staged_content: StoragePath | dict[str, StoragePath]
    ) -> PendingWrite:
        return PendingWrite(
            target.display_name,
            build_target_path(target, self._connections),
            staged_content,
            self._input_state,
            is_restricted=target.display_name in self._restricted_names,
        )


def _format_number_lists(frame: pl.DataFrame) -> pl.DataFrame:
    """Convert lists of numbers, such as the cell log's `donors`, to JSON text."""
    lists = pl.selectors.list(pl.selectors.numeric()).cast(pl.List(pl.String))
    return frame.with_columns(("[" + lists.list.join(", ") + "]").name.keep())


def _group_by_target(staged_outputs: Iterable[StagedOutput]) -> list[list[StagedOutput]]:
    """Return the parts of each target, in order. Of a part's attempts, the last one counts."""
    parts_by_target: dict[str, dict[int, StagedOutput]] = {}
    for part in staged_outputs:
        parts_by_target.setdefault(part.target.display_name, {})[part.part_index] = part
    return [[parts[index] for index in sorted(parts)] for parts in parts_by_target.values()]


def _fsync_if_local(path: StoragePath) -> None:
    if isinstance(path, LocalPath):
        fsync_path(Path(path.path))
