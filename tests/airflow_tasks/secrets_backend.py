"""A secrets backend for the Airflow subprocess. Importing it initializes Airflow."""

from airflow.secrets import BaseSecretsBackend


class UnreliableBackend(BaseSecretsBackend):
    """Holds the connection `from_backend`, and raises for its next `failure_count` lookups."""

    uri = None
    failure_count = 0

    def get_conn_value(self, conn_id, team_name=None):
        if conn_id != "from_backend":
            return None
        UnreliableBackend.failure_count -= 1
        if UnreliableBackend.failure_count >= 0:
            raise ConnectionRefusedError
        return self.uri
