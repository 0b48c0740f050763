"""Resolution of a `conn_id` to credentials, using Airflow's connection formats without Airflow."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from imputeflow.errors import ConfigError

_STRING_FIELDS = ("conn_type", "host", "schema", "login", "password")
_JSON_KEYS = {*_STRING_FIELDS, "port", "extra", "conn_id", "description"}


@dataclass(frozen=True)
class Connection:
    """The fields of an Airflow connection. Credentials are excluded from `repr`."""

    conn_type: str | None = None
    host: str | None = None
    port: int | None = None
    schema: str | None = None
    """The database name, in a database connection."""
    login: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    extra: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Provider-specific options, as parsed JSON."""


Connections = Mapping[str, Connection]
"""Connections by `conn_id`."""


def resolve_connection(conn_id: str, connections: Connections | None) -> Connection:
    """Return `connections[conn_id]`, or else parse the variable `AIRFLOW_CONN_<CONN_ID>`.

    Raises
    ------
    ConfigError
        If the environment variable is needed and is unset or malformed.
    """
    if connections and conn_id in connections:
        return connections[conn_id]
    variable_name = f"AIRFLOW_CONN_{conn_id.upper()}"
    text = os.environ.get(variable_name, "").strip()
    if not text:
        raise ConfigError(
            f"There is no connection {conn_id!r}. Add it to Airflow, or set the environment "
            f"variable {variable_name} to its URI."
        )
    try:
        return _parse_connection_json(text) if text.startswith("{") else _parse_connection_uri(text)
    except ConfigError as error:
        raise ConfigError(f"{variable_name}: {error}") from None
    except (ValueError, TypeError):
        # Suppress the parser's message, which can contain the password.
        raise ConfigError(
            f"{variable_name} is neither a valid connection URI nor valid connection JSON. "
            "In a URI, percent-encode the password."
        ) from None


def _parse_connection_json(text: str) -> Connection:
    fields = json.loads(text)
    if unknown_keys := sorted(fields.keys() - _JSON_KEYS):
        raise ConfigError(
            f"a connection has no field {unknown_keys[0]!r}. Use {', '.join(_STRING_FIELDS)} or "
            "port, or put it under extra."
        )
    extra = fields.get("extra") or {}
    return Connection(
        **{name: fields.get(name) for name in _STRING_FIELDS},
        port=int(fields["port"]) if fields.get("port") else None,
        extra=dict(json.loads(extra) if isinstance(extra, str) else extra),
    )


def _parse_connection_uri(text: str) -> Connection:
    conn_type, _, address = text.partition("://")
    # The host may have a scheme of its own, as in wasb://https://login@host.
    has_host_scheme = re.match(r"\w+://", address)
    uri = urlsplit(address if has_host_scheme else text)
    options = dict(parse_qsl(uri.query))
    # `uri.hostname` is lowercased, which would corrupt a host that is a file path.
    host = uri.netloc.rpartition("@")[2].removesuffix(f":{uri.port}").strip("[]")
    return Connection(
        conn_type=conn_type if has_host_scheme else uri.scheme,
        host=f"{uri.scheme}://{host}" if has_host_scheme else unquote(host) or None,
        port=uri.port,
        schema=unquote(uri.path[1:]) or None,
        login=unquote(uri.username or "") or None,
        password=unquote(uri.password or "") or None,
        extra=dict(json.loads(options["__extra__"])) if "__extra__" in options else options,
    )
