"""Tables and queries in SQL databases, through SQLAlchemy."""

from imputeflow.storage.optional_imports import import_optional_dependency

# Checked here, so that the modules of this package can import it directly.
import_optional_dependency("sqlalchemy", "sql")
