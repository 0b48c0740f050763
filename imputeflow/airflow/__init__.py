"""Airflow integration. Importing it loads no data library, so that DAG files parse quickly.

The public names are listed in `__init__.pyi` and are imported lazily, because Airflow imports the
provider metadata from this package before Airflow itself is initialized.
"""

from importlib.util import find_spec

import lazy_loader

if find_spec("airflow") is None:
    raise ModuleNotFoundError(
        "imputeflow.airflow requires Airflow 3. Install imputeflow with its `airflow` extra."
    )

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
