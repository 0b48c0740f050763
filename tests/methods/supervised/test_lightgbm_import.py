import sys
from importlib import import_module, metadata

import pytest

from imputeflow.methods.supervised import lightgbm_import
from imputeflow.methods.supervised.lightgbm_import import (
    enable_dependency_masking,
    mask_optional_dependencies,
)

# A cheap standard-library module stands in for scikit-learn.
UNLOADED_MODULE = "colorsys"


@pytest.fixture(autouse=True)
def isolated_masking(monkeypatch):
    monkeypatch.setattr(lightgbm_import, "_is_masking_enabled", False)
    monkeypatch.setattr(lightgbm_import, "_OPTIONAL_DEPENDENCIES", (UNLOADED_MODULE, "pytest"))
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr(metadata, "entry_points", lambda group: [])
    monkeypatch.delitem(sys.modules, UNLOADED_MODULE, raising=False)


def test_mask_optional_dependencies_masks_unloaded_modules_only_inside_block():
    enable_dependency_masking()
    with pytest.raises(ModuleNotFoundError), mask_optional_dependencies():
        import_module(UNLOADED_MODULE)
    assert import_module(UNLOADED_MODULE)


def test_mask_optional_dependencies_keeps_loaded_modules():
    enable_dependency_masking()
    with mask_optional_dependencies():
        assert import_module("pytest") is pytest


def test_mask_optional_dependencies_is_disabled_by_default():
    with mask_optional_dependencies():
        assert import_module(UNLOADED_MODULE)


@pytest.mark.parametrize(
    ("target", "replacement"),
    [
        pytest.param("platform.machine", lambda: "aarch64", id="arm"),
        pytest.param("importlib.metadata.entry_points", lambda group: ["plugin"], id="plugin"),
    ],
)
def test_mask_optional_dependencies_is_disabled_on_arm_and_with_plugins(
    monkeypatch, target, replacement
):
    monkeypatch.setattr(target, replacement)
    enable_dependency_masking()
    with mask_optional_dependencies():
        assert import_module(UNLOADED_MODULE)
