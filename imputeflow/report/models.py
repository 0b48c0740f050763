"""The public `Report`: the stored records, with methods that render and parse them.

The renderers are imported on first use, because most imputations do not render a report.
"""

from typing import Self

from pydantic import ValidationError

from imputeflow.argument_checks import validate_arguments
from imputeflow.config.base import list_validation_errors
from imputeflow.errors import ConfigError, DataError, format_suggestion
from imputeflow.report.records import (
    FORMAT_VERSION,
    ColumnReport,
    ReportData,
    ReportRecord,
)

_MAX_ERROR_DETAIL_LENGTH = 200


@validate_arguments()
class Report(ReportData):
    """The immutable summary of a run: counts, holdout scores, gate results and history.

    `Imputer.run` and `run_job` return one as `report`. `str(report)` is a plain-text table, and a
    notebook displays the HTML page.

    Attributes
    ----------
    format_version : int
        Version of the `report.json` format.
    status : {"ok", "failed", "skipped"}
    name : str or None
        Name of the job.
    rows : int
        Number of rows, excluding dropped rows.
    gaps : int
        Number of missing values in those rows.
    filled : int
        Number of imputed values.
    left : int
        Number of values that are still missing.
    dropped : int
        Number of rows that the `drop` settings removed.
    inserted : int
        Number of rows that the `frequency` setting inserted. `rows` includes them.
    absent : int
        Number of rows that the regular series under `order_by` lack.
    frequency : str or None
        The inferred step of those series, such as "1h". None if they are irregular, or if the
        `frequency` setting is used.
    columns : tuple of ColumnReport
        Counts, scores and diagnostics of each column.
    constraints : tuple of ConstraintReport
        The declared and inferred constraints, and how many observed rows break each.
    notes : tuple of str
        Warnings and inferred settings, such as the separator and encoding of a file.
    error : str or None
        The error message of a failed run.
    failures : tuple of Failure
        The schema checks that failed.
    gates : tuple of GateResult
        The outcome of each gate for each column that it applies to.
    joint_gaps : CoMissingCounts or None
        For each pair of columns, the number of rows in which both are missing. None if fewer than
        two columns have missing values.
    shown_rows : tuple of ExampleRow
        The first imputed rows, if the job sets `report.rows`.
    history : RunHistory or None
        The job's most recent runs, and their anomalies.
    run : RunInfo or None
        Start time, timings, config and library versions. Only the report of a job has them.
    table_changes : tuple of TableChanges
        The numbers of rows inserted, updated and deleted in each database table of a job.

    Examples
    --------
    >>> import polars as pl
    >>> import imputeflow as imf
    >>> report = imf.Imputer("mean").run(pl.DataFrame({"x": [1.0, None, 3.0]})).report
    >>> report.rows, report.gaps, report.filled
    (3, 1, 1)
    """

    def column(self, name: object) -> ColumnReport:
        """Return the report of one column.

        Parameters
        ----------
        name : object
            The column name. It is converted to a string, so `0` selects the column `"0"`.

        Returns
        -------
        ColumnReport

        Raises
        ------
        ConfigError
            If the report has no such column.

        Examples
        --------
        >>> import polars as pl
        >>> import imputeflow as imf
        >>> report = imf.Imputer("mean").run(pl.DataFrame({"x": [1.0, None, 3.0]})).report
        >>> report.column("x").method
        'mean'
        """
        columns_by_name = {column.name: column for column in self.columns}
        if str(name) not in columns_by_name:
            suggestion = format_suggestion(name, columns_by_name)
            raise ConfigError(f"The report has no column {name!r}. {suggestion}")
        return columns_by_name[str(name)]

    def to_json(self) -> str:
        """Serialize the report in the format of `report.json`.

        Returns
        -------
        str
            Indented JSON, which `from_json` parses.

        Examples
        --------
        >>> import json
        >>> json.loads(Report(rows=3).to_json())["rows"]
        3
        """
        return self.model_dump_json(indent=2)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Parse the output of `to_json`, such as the content of a job's `report.json`.

        Parameters
        ----------
        text : str or bytes
            The JSON document, not its path.

        Returns
        -------
        Report

        Raises
        ------
        DataError
            If `text` is not a valid report, or has an unsupported format version.

        Examples
        --------
        >>> Report.from_json('{"format_version": 1, "rows": 3}').rows
        3
        """
        try:
            # The version is checked first: the fields of another version need not validate.
            version = _VersionHeader.model_validate_json(text).format_version
            if version == FORMAT_VERSION:
                return cls.model_validate_json(text)
        except ValidationError as error:
            key_path, detail = list_validation_errors(error)[0]
            location = f"{'.'.join(map(str, key_path))}: " if key_path else ""
            raise DataError(
                f"text is not a valid report: {location}{detail[:_MAX_ERROR_DETAIL_LENGTH]} "
                "Pass the content of a report.json file."
            ) from None
        raise DataError(
            f"The report has format version {version}, but this release supports only version "
            f"{FORMAT_VERSION}. Upgrade imputeflow."
        )

    def to_html(self) -> str:
        """Render the report as a self-contained HTML page, with inline charts and no scripts.

        Returns
        -------
        str
            The page. It declares UTF-8, so write it in that encoding.

        Examples
        --------
        >>> "<h1>survey</h1>" in Report(name="survey").to_html()
        True
        """
        from imputeflow.report.html import render_html

        return render_html(self)

    def to_markdown(self) -> str:
        """Render the report as GitHub Flavored Markdown, without charts.

        Returns
        -------
        str

        Examples
        --------
        >>> Report(name="survey").to_markdown().splitlines()[0]
        '# survey'
        """
        from imputeflow.report.markdown import render_markdown

        return render_markdown(self)

    def __str__(self) -> str:
        from imputeflow.report.terminal import render_plain_text

        return render_plain_text(self)

    def _repr_html_(self) -> str:
        from imputeflow.report.html import render_iframe

        return render_iframe(self)

    def _repr_markdown_(self) -> str:
        return self.to_markdown()


class _VersionHeader(ReportRecord):
    format_version: int
