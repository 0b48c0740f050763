"""Optionally imports LightGBM as if scikit-learn and pandas were not installed.

LightGBM imports both only to offer interfaces that no built-in method uses, and that takes longer
than imputing a small table. Masking disables those interfaces for the whole process, so it is off
unless the CLI enables it.
"""

import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_OPTIONAL_DEPENDENCIES = ("sklearn", "pandas")
_is_masking_enabled = False


def enable_dependency_masking() -> None:
    """Activate `mask_optional_dependencies`. It is process-wide, so only for the CLI."""
    global _is_masking_enabled
    _is_masking_enabled = True


@contextmanager
def mask_optional_dependencies() -> Iterator[None]:
    """Make imports of scikit-learn and pandas fail inside the block, unless already imported."""
    masked_names = []
    if _should_mask():
        masked_names = [name for name in _OPTIONAL_DEPENDENCIES if name not in sys.modules]
    for name in masked_names:
        # A None entry makes `import name` raise ModuleNotFoundError.
        sys.modules[name] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        for name in masked_names:
            del sys.modules[name]


def _should_mask() -> bool:
    # On Arm, scikit-learn's OpenMP runtime must be loaded before LightGBM's.
    if not _is_masking_enabled or platform.machine() == "aarch64":
        return False
    from importlib.metadata import entry_points

    # A plugin method may use LightGBM's scikit-learn or pandas interface.
    return not entry_points(group="imputeflow.methods")
