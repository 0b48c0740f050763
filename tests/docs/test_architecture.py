"""The architecture page must follow the code when modules move."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_architecture_page_names_only_existing_paths():
    text = (ROOT / "docs/architecture.md").read_text()
    paths = re.findall(r"`([\w/]+(?:/|\.pyi?))`", text)
    assert "core/fitted_imputer.py" in paths
    assert [
        p for p in paths if not (ROOT / p).exists() and not (ROOT / "imputeflow" / p).exists()
    ] == []
