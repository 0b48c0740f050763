import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imputeflow.config.file_options import ReadOptions, detect_encoding
from imputeflow.errors import ConfigError


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [("utf-8", "utf-8"), ("utf-8-sig", "utf-8"), ("utf-16", "utf-16"), ("cp1252", "cp1252")],
)
@pytest.mark.parametrize("text", ["größe,€\n", "°µ§¤\n" * 200, "a,b\n" * 1000 + "é"], ids=len)
def test_detect_encoding_identifies_supported_encodings(text, encoding, expected):
    assert detect_encoding(text.encode(encoding)) == expected


@pytest.mark.slow
@given(st.text(st.characters(codec="utf-8"), max_size=40))
@settings(max_examples=100, derandomize=True, deadline=None)
def test_detect_encoding_prefers_utf8_whenever_it_is_valid(text):
    assert detect_encoding(f"{text}é".encode()) == "utf-8"


def test_detect_encoding_returns_none_if_no_encoding_decodes_content():
    # 0x81 is invalid in UTF-8 and undefined in cp1252.
    assert detect_encoding(b"a,b\n" * 1000 + b"\x81" + b"a,b\n" * 1000) is None


@pytest.mark.parametrize("encoding", ["utf-9", "base64", "utf\0"])
def test_read_options_reject_unknown_or_non_text_encoding(encoding):
    with pytest.raises(ConfigError, match="encoding: unknown encoding"):
        ReadOptions(encoding=encoding)
