"""Loading a corrupt or oversized model file succeeds or raises an `ImputeflowError`."""

import io
import json
import zipfile
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import imputeflow as imf
from imputeflow.storage import model_archive
from tests.mutations import DETERMINISTIC_SETTINGS, mutate_bytes, mutate_document

FUZZ_SETTINGS = settings(DETERMINISTIC_SETTINGS, max_examples=40)


class SavedModel(NamedTuple):
    path: Path
    """Tests overwrite this file."""
    content: bytes
    entries: dict[str, bytes]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Save a model with several methods, groups, a time order and a schema."""
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            **{name: rng.normal(size=60) for name in "abcd"},
            "shop": ["p", "q"] * 30,
            "size": rng.choice(["S", "L"], 60),
            "day": [date(2024, 1, 1) + timedelta(days) for days in range(60)],
        }
    )
    methods = {"a": "knn", "b": "tree", "c": "linear", "d": "interpolate"}
    imputer = imf.Imputer(
        "mean",
        columns={name: {"strategy": method} for name, method in methods.items()},
        group_by="shop",
        order_by="day",
        schema={"columns": {"a": {"min": -9}}},
    )
    path = tmp_path_factory.mktemp("model") / "model.imf"
    imputer.fit(frame).save(path)
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    return SavedModel(path, path.read_bytes(), entries)


def load_with_entries(model, replaced_entries, digest=None):
    """Rebuild the archive with `replaced_entries` and `digest` (default: valid), and load it."""
    with zipfile.ZipFile(model.path, "w") as archive:
        for name, content in (model.entries | replaced_entries).items():
            archive.writestr(name, content)
        archive.comment = digest or model_archive.compute_archive_digest(archive)
    return imf.Imputer.load(model.path)


def test_model_archive_round_trips_state_and_stores_shared_array_once(tmp_path):
    path = tmp_path / "model.imf"
    array = np.arange(3.0)
    state = {"first": array, "second": array, "count": np.int64(2), "day": date(2026, 1, 31)}
    model_archive.write_model_archive(path, state)
    version, loaded_state = model_archive.read_model_archive(path)
    assert version == model_archive.FORMAT_VERSION
    assert loaded_state["first"].tolist() == [0, 1, 2]
    assert loaded_state["second"] is loaded_state["first"]
    assert (loaded_state["count"], loaded_state["day"]) == (2, "2026-01-31")


def test_write_model_archive_rejects_unserializable_value(tmp_path):
    with pytest.raises(imf.ModelFileError, match="type set is not serializable"):
        model_archive.write_model_archive(tmp_path / "model.imf", {"values": {1}})
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@FUZZ_SETTINGS
@given(data=st.data())
def test_load_raises_only_model_file_error_for_corrupt_bytes(model, data):
    # The zip's central directory is at the end of the file.
    corrupt_suffix = data.draw(mutate_bytes(model.content[-2000:]))
    model.path.write_bytes(model.content[:-2000] + corrupt_suffix)
    with suppress(imf.ModelFileError):
        assert imf.Imputer.load(model.path).order_by


@pytest.mark.slow
@FUZZ_SETTINGS
@given(data=st.data())
def test_load_raises_only_imputeflow_error_for_invalid_value_with_valid_digest(model, data):
    document = mutate_document(json.loads(model.entries["model.json"]), data.draw)
    with suppress(imf.ImputeflowError):
        imputer = load_with_entries(model, {"model.json": json.dumps(document)})
        assert isinstance(imputer, imf.Imputer)


@pytest.mark.slow
@FUZZ_SETTINGS
@given(data=st.data())
def test_load_raises_only_model_file_error_for_invalid_array_with_valid_digest(model, data):
    entry_name = data.draw(st.sampled_from(sorted(model.entries.keys() - {"model.json"})))
    array = np.load(io.BytesIO(model.entries[entry_name]))
    invalid_arrays = [
        array[1:],
        array.ravel()[:1].sum(),
        array[None],
        array.astype("U3"),
        np.full(array.shape, -7),
    ]
    buffer = io.BytesIO()
    np.save(buffer, data.draw(st.sampled_from(invalid_arrays)))
    header = model.entries[entry_name][:128]
    content = data.draw(st.just(buffer.getvalue()) | mutate_bytes(header))
    with suppress(imf.ModelFileError):
        assert isinstance(load_with_entries(model, {entry_name: content}), imf.Imputer)


@pytest.mark.slow
def test_load_rejects_replaced_entry(model):
    original_digest = zipfile.ZipFile(io.BytesIO(model.content)).comment
    assert load_with_entries(model, {}, original_digest).order_by
    with pytest.raises(imf.ModelFileError, match="edited"):
        load_with_entries(model, {"0.npy": model.entries["1.npy"]}, original_digest)


@pytest.mark.slow
def test_load_rejects_array_header_larger_than_its_entry(model):
    buffer = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**9,)}
    np.lib.format.write_array_header_1_0(buffer, header)
    with pytest.raises(imf.ModelFileError, match="does not match its header"):
        load_with_entries(model, {"0.npy": buffer.getvalue()})


@pytest.mark.slow
@pytest.mark.parametrize("limit_name", ["MAX_MODEL_BYTES", "MAX_MODEL_DOCUMENT_BYTES"])
def test_load_and_save_reject_model_over_size_limit(model, monkeypatch, limit_name):
    imputer = load_with_entries(model, {})
    original_content = model.path.read_bytes()
    monkeypatch.setattr(model_archive, limit_name, 1000)
    for operation in (imf.Imputer.load, imputer.save):
        with pytest.raises(imf.ModelFileError, match="which is the limit"):
            operation(model.path)
    assert model.path.read_bytes() == original_content
