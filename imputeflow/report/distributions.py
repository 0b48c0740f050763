"""Converts histograms of encoded values into the report records that the charts display."""

from collections.abc import Collection, Sequence

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.errors import REDACTION_MASK
from imputeflow.frames.codec import ColumnCodec
from imputeflow.report.disclosure import MIN_REPORTED_ROW_COUNT, redact_codec
from imputeflow.report.models import Report
from imputeflow.report.records import (
    Binning,
    CoMissingCounts,
    Distribution,
    Drift,
    HoldoutHistogram,
    Scores,
)
from imputeflow.report.reference_profile import HistogramBins, HistogramCounts, ReferenceProfile

_MAX_REPORTED_CATEGORIES = 7
_MAX_CATEGORY_LENGTH = 60
_MAX_REPORTED_CO_MISSING_COLUMNS = 60
_BIN_PAIR_RADIX = 256  # exceeds any bin count, so that two bin indices pack into one integer


def add_distributions(
    report: Report,
    profile: ReferenceProfile,
    counts: HistogramCounts,
    codecs: Sequence[ColumnCodec],
    expected_to_drift: Collection[str] = (),
) -> Report:
    """Return a copy of `report` with histograms, drift and co-missingness counts.

    Parameters
    ----------
    report : Report
    profile : ReferenceProfile
        The distribution of the training data.
    counts : HistogramCounts
        The counts of the imputed table, in the bins of `profile`.
    codecs : sequence of ColumnCodec
        The codecs that `profile` was built with.
    expected_to_drift : collection of str
        Names of the columns that order or identify the rows. Date columns are always included.
    """
    is_training_data = profile.matches(counts)
    scores_by_name = {column.name: column.scores for column in report.columns}
    updates_by_name = {}
    for index, (codec, bins) in enumerate(zip(codecs, profile.bins, strict=True)):
        if not len(bins.edges_or_codes):  # no observed value in the training data
            continue
        drift = None
        training_counts: tuple[int, ...] = ()
        if not is_training_data:
            training_counts = _compute_reported_counts(bins, profile.reference_counts[index])
            if statistic := profile.compute_drift(counts, index):
                drift = Drift(distance=statistic.distance, chance=statistic.critical_value)
        redacted_codec = redact_codec(codec, profile, index)
        distribution = Distribution(
            **dict(_build_binning(bins, redacted_codec)),
            observed=_compute_reported_counts(bins, counts.observed[index]),
            filled=_compute_reported_counts(bins, counts.filled[index]),
            fitted=training_counts,
        )
        updates_by_name[codec.name] = {
            "drift": drift,
            "moves_on": codec.kind == "date" or codec.name in expected_to_drift,
            "distribution": _redact_distribution(distribution),
            "scores": _redact_scores(scores_by_name.get(codec.name), codec, redacted_codec),
        }
    columns = tuple(
        column.model_copy(update=updates_by_name.get(column.name)) for column in report.columns
    )
    co_missing_names = [codecs[index].name for index in profile.co_missing_column_indices]
    co_missing = _build_co_missing_counts(counts.co_missing_counts, co_missing_names)
    return report.model_copy(update={"columns": columns, "joint_gaps": co_missing})


def build_holdout_histogram(codec: ColumnCodec, y_true: Floats, y_pred: Floats) -> HoldoutHistogram:
    """Bin encoded holdout values against their predictions, so that no raw value is retained."""
    values = np.stack([y_true, y_pred])
    if codec.is_label:
        bins = HistogramBins.from_values(y_true, codec)
        codes = bins.edges_or_codes[:_MAX_REPORTED_CATEGORIES]
        matches = values[..., None] == codes
        bin_indices = np.where(matches.any(axis=-1), matches.argmax(axis=-1), len(codes))
    else:
        bins = HistogramBins.from_values(values.ravel(), codec)
        bin_indices = bins.edges_or_codes.searchsorted(values, side="right")
    pairs, counts = np.unique(bin_indices[0] * _BIN_PAIR_RADIX + bin_indices[1], return_counts=True)
    return HoldoutHistogram(
        **dict(_build_binning(bins, codec)),
        actual=(pairs // _BIN_PAIR_RADIX).tolist(),
        predicted=(pairs % _BIN_PAIR_RADIX).tolist(),
        cells=counts.tolist(),
    )


def _redact_distribution(distribution: Distribution) -> Distribution:
    """Merge all bins into one if they count so few values that they would disclose them."""
    observed_count, training_count = sum(distribution.observed), sum(distribution.fitted)
    if not any(0 < count < MIN_REPORTED_ROW_COUNT for count in (observed_count, training_count)):
        return distribution
    return Distribution(
        observed=(observed_count,),
        filled=(sum(distribution.filled),),
        fitted=(training_count,) if training_count else (),
    )


def _redact_scores(
    scores: Scores | None, codec: ColumnCodec, redacted_codec: ColumnCodec
) -> Scores | None:
    """Redact the holdout histogram. This is done last, because a model file stores it in full."""
    if not (scores and scores.held_out):
        return scores
    redacted_labels = {
        _format_label(label): _format_label(redacted_label)
        for label, redacted_label in zip(codec.categories, redacted_codec.categories, strict=True)
    }
    labels = tuple(redacted_labels.get(label, REDACTION_MASK) for label in scores.held_out.labels)
    origin = _round_origin(scores.held_out.origin, scores.held_out.edges)
    held_out = scores.held_out.model_copy(update={"labels": labels, "origin": origin})
    return scores.model_copy(update={"held_out": held_out})


def _round_origin(origin: int, edges: Sequence[float]) -> int:
    """Round the column's minimum, which may be an identifier, to about 1% of a bin."""
    return origin and round(origin, 2 - int(np.log10(edges[1] - edges[0])))


def _format_label(label: object) -> str:
    return str(label)[:_MAX_CATEGORY_LENGTH]


def _build_binning(bins: HistogramBins, codec: ColumnCodec) -> Binning:
    if not codec.is_label:
        edges = bins.edges_or_codes.tolist()
        return Binning(edges=edges, origin=_round_origin(codec.integer_offset, edges))
    codes = bins.edges_or_codes[:_MAX_REPORTED_CATEGORIES].astype(int).tolist()
    return Binning(labels=tuple(_format_label(codec.categories[code]) for code in codes))


def _compute_reported_counts(bins: HistogramBins, cumulative_counts: Ints) -> tuple[int, ...]:
    """Return the count of each bin, with the categories that are not reported in one last bin."""
    counts = bins.compute_bin_counts(cumulative_counts).tolist()
    if bins.is_label and len(counts) > _MAX_REPORTED_CATEGORIES:
        counts[_MAX_REPORTED_CATEGORIES:] = [sum(counts[_MAX_REPORTED_CATEGORIES:])]
    return tuple(counts)


def _build_co_missing_counts(pair_counts: Ints, names: list[str]) -> CoMissingCounts | None:
    """Keep the columns with the most missing values. Return None if under two are incomplete."""
    missing_counts = pair_counts.diagonal()
    column_count = min(_MAX_REPORTED_CO_MISSING_COLUMNS, int(np.count_nonzero(missing_counts)))
    if column_count < 2:
        return None
    column_indices = np.sort(np.argsort(-missing_counts, kind="stable")[:column_count])
    return CoMissingCounts(
        columns=tuple(names[index] for index in column_indices),
        rows=pair_counts[np.ix_(column_indices, column_indices)].tolist(),
    )
