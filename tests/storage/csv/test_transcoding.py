from functools import partial
from io import BytesIO

import pytest

from imputeflow.errors import DataError
from imputeflow.storage.csv import block_reader
from imputeflow.storage.csv.transcoding import detect_file_encoding
from imputeflow.storage.source_batch import ByteSource
from tests.storage.csv.helpers import read_csv


@pytest.mark.parametrize("ascii_row_count", [0, 1000])
@pytest.mark.parametrize("cell", ["é", "°C", "µg", "5 €", "m²"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_detect_file_encoding_finds_single_non_ascii_cell(encoding, cell, ascii_row_count):
    content = ("1,x\n" * ascii_row_count + f"2,{cell}\n").encode(encoding)
    byte_source = ByteSource("data.csv", partial(BytesIO, content))
    assert detect_file_encoding(byte_source, head_bytes=64, block_bytes=256) == encoding


@pytest.mark.parametrize("content", [b"", b"1,x\n" * 16, b"1,x\n" * 1000], ids=len)
def test_detect_file_encoding_returns_utf8_for_ascii(content):
    byte_source = ByteSource("data.csv", partial(BytesIO, content))
    assert detect_file_encoding(byte_source, head_bytes=64, block_bytes=256) == "utf-8"


@pytest.mark.parametrize("block_bytes", range(100, 108))
def test_transcoder_handles_block_boundary_inside_character(
    set_block_bytes, monkeypatch, block_bytes
):
    monkeypatch.setattr(block_reader, "HEAD_BYTES", 1000)
    set_block_bytes(block_bytes)
    word = "é" * 100
    frame = read_csv("a,b\n" + "1,x\n" * 300 + f"2,{word}\n" * 3 + "3,y\n" * 50).frame
    assert frame["b"].to_list() == ["x"] * 300 + [word] * 3 + ["y"] * 50


def test_transcoder_rejects_second_encoding_in_later_block(set_block_bytes, monkeypatch):
    monkeypatch.setattr(block_reader, "HEAD_BYTES", 1000)
    set_block_bytes(1000)
    content = ("a,b\n1,é\n" + "1,x\n" * 1000).encode() + "2,é\n".encode("cp1252")
    with pytest.raises(DataError, match=r"data\.csv is not utf-8.*--encoding"):
        read_csv(content)
