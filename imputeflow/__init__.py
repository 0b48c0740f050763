"""Missing-value imputation for pandas and polars data frames, files and databases.

`__init__.pyi` lists the public names for editors and type checkers. Each name is imported on first
access, so `import imputeflow` does not load NumPy or a data frame library.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
