"""Decides which labels a report may show, so that it identifies neither a row nor a person."""

import re
from dataclasses import replace

from imputeflow.frames.codec import ColumnCodec
from imputeflow.frames.name_hints import infer_name_hint
from imputeflow.report.reference_profile import ReferenceProfile

MIN_REPORTED_ROW_COUNT = 5
"""The smallest number of rows whose label or distribution a report shows."""

_IDENTIFIER_PATTERN = re.compile(
    r"\w@\w|://"  # an e-mail address or a URL
    r"|\d{6}|\(\d{3}\)|(?:\d{2,4}[-./ ]){2}\d{2}"  # an account or phone number, or a date
    r"|\d+\.\d+\.\d+\.\d|(?:[0-9a-f]{0,4}:){3}"  # an IP or MAC address
    r"|(?=[a-f]{0,7}\d)[0-9a-f]{8}",  # a UUID or a hash
    re.IGNORECASE,
)


def is_reportable_label(column_name: str, label: object, row_count: int) -> bool:
    """Return whether a report may show `label`, which `row_count` rows of the column have.

    It may not if the label is rare, or if the label or the column name suggests an identifier.

    >>> is_reportable_label("diagnosis", "flu", 40), is_reportable_label("diagnosis", "kuru", 1)
    (True, False)
    >>> is_reportable_label("owner", "ann@example.org", 40)
    False
    """
    return (
        row_count >= MIN_REPORTED_ROW_COUNT
        and infer_name_hint(column_name) not in ("id", "numbered", "key", "entity")
        and not _IDENTIFIER_PATTERN.search(str(label))
    )


def redact_codec(codec: ColumnCodec, profile: ReferenceProfile, column_index: int) -> ColumnCodec:
    """Return `codec` with a numbered placeholder for each label that a report may not show.

    The profile counts only the most frequent labels, so all others are redacted too.
    """
    if codec.kind != "label":
        return codec
    bins = profile.bins[column_index]
    counts = bins.compute_bin_counts(profile.reference_counts[column_index])
    counts_by_code = dict(zip(bins.edges_or_codes.tolist(), counts.tolist(), strict=False))
    categories = tuple(
        label
        if is_reportable_label(codec.name, label, counts_by_code.get(code, 0))
        else f"(label {code + 1})"
        for code, label in enumerate(codec.categories)
    )
    return replace(codec, categories=categories)
