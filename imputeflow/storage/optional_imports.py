"""Import optional dependencies, with installation instructions on failure."""

from importlib import import_module
from types import ModuleType

from imputeflow.errors import ConfigError


def import_optional_dependency(module_name: str, extra: str) -> ModuleType:
    """Import `module_name`, or raise a `ConfigError` that says how to install `extra`."""
    try:
        return import_module(module_name)
    except ImportError as error:
        raise ConfigError(
            f"The optional dependency {module_name} is required but cannot be imported ({error}). "
            f'In the imputeflow source directory, run: pip install ".[{extra}]"'
        ) from None
