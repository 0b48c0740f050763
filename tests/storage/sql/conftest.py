from tests.jobs.conftest import job  # noqa: F401
from tests.storage.sql.databases import database, mariadb, postgres, sqlite  # noqa: F401
