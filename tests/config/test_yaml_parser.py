from datetime import date

import pytest

from imputeflow.errors import ConfigError

# Each level doubles the size: 2**41 scalars after alias expansion.
EXPONENTIAL_ALIASES = "a0: &a0 [x, x]\n" + "\n".join(
    f"a{level + 1}: &a{level + 1} [*a{level}, *a{level}]" for level in range(40)
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[(text, text) for text in ("NO", "yes", "off", "010", "0x1F", "12:30", "2024-13-45")],
        ("'5'", "5"),
        ("!!str 5", "5"),
        ("-5", -5),
        ("1e3", 1000.0),
        ("0.5", 0.5),
        ("true", True),
        ("null", None),
        ("2024-01-31", date(2024, 1, 31)),
    ],
)
def test_yaml_document_resolves_scalar_types(read_yaml_text, text, expected):
    actual = read_yaml_text(f"key: {text}").data["key"]
    assert actual == expected
    assert type(actual) is type(expected)


def test_merge_key_has_lower_precedence_than_explicit_keys(read_yaml_text):
    data = read_yaml_text("a: &base {min: 0, max: 1}\nb: {max: 2, <<: *base}").data
    assert data["b"] == {"min": 0, "max": 2}


def test_merge_key_prefers_earlier_mappings(read_yaml_text):
    assert read_yaml_text("<<: [{min: 0}, {min: 1, max: 2}]").data == {"min": 0, "max": 2}


def test_quoted_merge_key_is_ordinary_key(read_yaml_text):
    assert read_yaml_text('"<<": {min: 0}').data == {"<<": {"min": 0}}


INVALID_DOCUMENTS = {
    "duplicate_key": ("a: 1\nb: 2\na: 3", "job.yaml:3: 'a' is already set on line 1"),
    "python_tag": ("a: !!python/name:os.getcwd ''", "job.yaml:1: the tag .* is not allowed"),
    "exponential_aliases": (EXPONENTIAL_ALIASES, "aliases expand"),
    "recursive_alias": ("a: &loop [*loop]", r"\*loop is undefined or recursive"),
    "deep_nesting": ("[" * 200 + "]" * 200, "nested more than"),
    "second_document": ("a: 1\n---\nb: 2", "job.yaml:2: a second document"),
    "unquoted_template": ("a: {{ ds }}", "Put quotes around"),
    "merged_scalar": ("<<: [{a: 1}, 2]", "<< takes a mapping"),
}


@pytest.mark.parametrize(("text", "message"), INVALID_DOCUMENTS.values(), ids=INVALID_DOCUMENTS)
def test_yaml_document_rejects_invalid_input(read_yaml_text, text, message):
    with pytest.raises(ConfigError, match=message):
        read_yaml_text(text)
