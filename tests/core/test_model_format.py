"""Saving and loading models, including damaged files."""

import io
import json
import pickle
import zipfile
from datetime import date
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
import pytest

import imputeflow as imf
from imputeflow.storage.model_archive import compute_archive_digest

FRAME = pl.DataFrame({"x": [1.0, 3.0, None]})


class LargestModel(imf.Model):
    fills: dict[int, float]
    extra: Any = None

    @classmethod
    def fit(cls, settings, task):
        fills = {column: task.observed(column).max() + settings.plus for column in task.targets}
        return cls(fills=fills, extra=object() if settings.plus < 0 else np.int64(1))

    def predict(self, values, impute_mask, threads):
        predictions = np.full(values.shape, np.nan)
        for column, fill in self.fills.items():
            predictions[:, column] = fill
        return predictions


@imf.register
class Largest(imf.Method):
    method: Literal["largest"] = "largest"
    model = LargestModel
    plus: float = 0


class FileCreatingPayload:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def path(tmp_path):
    imf.Imputer("mean", scoring={"enabled": False}).fit(FRAME).save(tmp_path / "model.imf")
    return tmp_path / "model.imf"


def rewrite_entry(path, name, change):
    with zipfile.ZipFile(path) as archive:
        entries = {entry: archive.read(entry) for entry in archive.namelist()}
    entries[name] = change(entries[name])
    with zipfile.ZipFile(path, "w") as archive:
        for entry, content in entries.items():
            archive.writestr(entry, content)
        archive.comment = compute_archive_digest(archive)


def test_save_and_load_plugin_method(path):
    imf.Imputer({"method": "largest", "plus": 2}).fit(FRAME).save(path)
    loaded = imf.Imputer.load(path)
    assert loaded.strategy == Largest(plus=2)
    assert loaded.transform(FRAME)["x"].to_list() == [1, 3, 5]


def test_save_of_unserializable_model_keeps_existing_file(path):
    original_bytes = path.read_bytes()
    with pytest.raises(imf.ModelFileError, match="not serializable"):
        imf.Imputer(Largest(plus=-1)).fit(FRAME).save(path)
    assert path.read_bytes() == original_bytes


def test_load_names_unregistered_method(path):
    rewrite_entry(path, "model.json", lambda text: text.replace(b'"mean"', b'"os:getcwd"'))
    with pytest.raises(imf.ModelFileError, match=r"unknown method 'os:getcwd'.*Register"):
        imf.Imputer.load(path)


def test_save_is_deterministic(path, tmp_path):
    imf.Imputer.load(path).fit(FRAME).save(tmp_path / "again.imf")
    assert (tmp_path / "again.imf").read_bytes() == path.read_bytes()


def test_load_restores_scores_and_settings(path):
    days = [date(2024, 1, 1 + row % 28) for row in range(40)]
    frame = pl.DataFrame({"x": [*map(float, range(39)), None], "day": [None, *days[1:]]})
    imputer = imf.Imputer("knn", columns={"day": {"fill": True, "min": date(2024, 1, 20)}})
    imputer.fit(frame).save(path)
    loaded = imf.Imputer.load(path)
    assert loaded.run(frame).report.column("x").scores.cells == 39
    assert loaded.fit_transform(frame).equals(imputer.transform(frame))


def test_save_stores_threads_set_after_load(path):
    loaded = imf.Imputer.load(path).set_params(threads=3)
    loaded.save(path)
    assert imf.Imputer.load(path).threads == 3


@pytest.mark.slow
def test_load_detects_or_tolerates_any_bit_flip(path):
    original_bytes = path.read_bytes()
    for position in range(len(original_bytes)):
        damaged = bytearray(original_bytes)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            loaded = imf.Imputer.load(path)
        except imf.ModelFileError:
            continue
        assert loaded.transform(FRAME)["x"].to_list() == [1, 3, 2], position


@pytest.mark.slow
def test_load_rejects_truncated_file(path):
    original_bytes = path.read_bytes()
    for length in range(0, len(original_bytes), 7):
        path.write_bytes(original_bytes[:length])
        with pytest.raises(imf.ModelFileError, match="damaged"):
            imf.Imputer.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "Upgrade"),
        ({"format_version": "1"}, "damaged"),
        ({"state": 1}, "again"),
    ],
)
def test_load_rejects_newer_or_foreign_document(path, change, message):
    rewrite_entry(path, "model.json", lambda text: json.dumps(json.loads(text) | change))
    with pytest.raises(imf.ModelFileError, match=message):
        imf.Imputer.load(path)


@pytest.mark.parametrize("as_array", [False, True], ids=["whole file", "one array"])
def test_load_never_unpickles(path, tmp_path, as_array):
    payload = FileCreatingPayload(tmp_path / "ran")
    if as_array:
        np.save(buffer := io.BytesIO(), np.array([payload]))
        rewrite_entry(path, "0.npy", lambda _: buffer.getvalue())
    else:
        path.write_bytes(pickle.dumps(payload))
    with pytest.raises(imf.ModelFileError, match="not an imputeflow model"):
        imf.Imputer.load(path)
    assert not payload.path.exists()


def test_save_and_load_name_unusable_path(path, tmp_path):
    with pytest.raises(imf.ModelFileError, match=r"Cannot read .*absent\.imf"):
        imf.Imputer.load(tmp_path / "absent.imf")
    with pytest.raises(imf.ModelFileError, match="Cannot write"):
        imf.Imputer.load(path).save(tmp_path)
