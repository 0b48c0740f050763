"""Hypothesis strategies that corrupt a file's bytes or a parsed document, for fuzz tests."""

import copy

from hypothesis import settings
from hypothesis import strategies as st

DETERMINISTIC_SETTINGS = settings(derandomize=True, deadline=None, database=None, max_examples=150)

# YAML syntax, byte order marks, unusual whitespace and invalid UTF-8.
_BYTE_SEQUENCES = [
    *(bytes([byte]) for byte in b"\n\r\t :-?[]{},&*!|>'\"%@`#\\\0\xff\xe4"),
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"\xc2\xa0", b"\xe2\x80\xa8", b"\n---\n", b"%YAML 9.9\n"),
    *(b"*knn", b"<<: ", b"!!binary ", b'"\\ud800"', b'"\\0"', b"9" * 5000, b"{{", b"${", b"~"),
]
_SCALARS = st.sampled_from(
    [
        *(None, True, 0, -1, 1, 7, 2**70, 0.5, -1e308, float("nan"), float("inf")),
        *("", " ", "x", "-", "\0", "~nobody-here/x", "s3://", "a://b", "{{", "{{ x.y }}", "("),
        *("auto", "knn", "label", "9" * 400 + "h", "0001-01-01", "*", {"$array": "0.npy"}),
    ]
)
_VALUES = (
    _SCALARS
    | st.lists(_SCALARS, max_size=2)
    | st.dictionaries(st.sampled_from(["x", "0", "method", "path", ""]), _SCALARS, max_size=2)
)


@st.composite
def mutate_bytes(draw, content):
    """Replace up to three short ranges of `content`."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        replacement = draw(st.sampled_from(_BYTE_SEQUENCES) | st.binary(max_size=4))
        end = start + draw(st.integers(0, 12))
        content = content[:start] + replacement + content[end:]
    return content


def mutate_document(document, draw):
    """Return a copy of `document` with one value replaced or, less often, removed."""
    *parent_keys, last_key = draw(st.sampled_from(list(_iter_key_paths(document))))
    mutated_document = copy.deepcopy(document)
    parent = mutated_document
    for key in parent_keys:
        parent = parent[key]
    if draw(st.integers(0, 5)):
        parent[last_key] = draw(_VALUES)
    else:
        del parent[last_key]
    return mutated_document


def _iter_key_paths(node, prefix=()):
    """Yield the key path of every nested value, visiting only the first three items of a list."""
    if isinstance(node, dict):
        children = node.items()
    elif isinstance(node, list):
        children = enumerate(node[:3])
    else:
        return
    for key, child in children:
        yield (*prefix, key)
        yield from _iter_key_paths(child, (*prefix, key))
