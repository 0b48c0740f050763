"""Conversion of a connection and the environment to an Arrow file system.

Each store's builder consumes the connection fields that it supports, with the meaning that they
have in Airflow's provider. A remaining field is an error, because ignoring it could write to
another endpoint, as another principal, or without the requested encryption.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from pyarrow import fs

from imputeflow.config.connections import Connection
from imputeflow.errors import ConfigError

_Fields = dict[str, str]
"""The non-empty fields of a connection by dotted name, such as `extra.region_name`."""

_CONNECT_TIMEOUT_SECONDS = 10
_REQUEST_TIMEOUT_SECONDS = 60
_SECRET_OPTIONS = ("secret_key", "session_token", "account_key", "sas_token", "client_secret")
_SECRET_ENVIRONMENT_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_LEGACY_EXTRA_PREFIX_PATTERN = re.compile(r"^extra__\w+?__")
_CONNECTION_STRING_SETTING_PATTERN = re.compile(r"(?P<name>[A-Za-z]+)=(?P<value>[^=].*)")
# Default bucket names, which the path overrides, retry counts, and settings of other services.
_IRRELEVANT_FIELD_PATTERN = re.compile(
    r"conn_type|schema|extra\.(num_retries|service_config\.(s3\.bucket_name|(?!s3\.|sts\.).*))"
    r"|(Queue|Table|File)Endpoint"
)
_DEFAULT_FIELD_VALUES = {
    "extra.assume_role_method": "assume_role",
    "extra.is_anonymous": "false",
    "extra.scope": "https://www.googleapis.com/auth/cloud-platform",
    "extra.verify": "true",
}
_HINTS_BY_FIELD = {
    "host": "Remove it. The endpoint is the extra endpoint_url (S3) or gcs.endpoint (Google).",
    "extra.profile_name": "Remove it, and select a profile with AWS_PROFILE.",
    "extra.verify": "Set verify to the path of a CA bundle.",
    "extra.role_arn": "Set either access keys or role_arn.",
    "extra.impersonation_chain": "Set a single service account.",
    **dict.fromkeys(
        ("extra.key_path", "extra.keyfile_dict", "extra.key_secret_name"),
        "Remove it, and set GOOGLE_APPLICATION_CREDENTIALS to the path of the key file.",
    ),
}


def create_filesystem(scheme: str, connection: Connection) -> tuple[fs.FileSystem, tuple[str, ...]]:
    """Return the file system of `scheme`, and the credentials to redact from its errors."""
    try:
        class_name, options = build_filesystem_options(scheme, connection)
        filesystem = getattr(fs, class_name)(**options)
    except ConfigError:
        raise
    except ImportError:
        raise ConfigError(
            f"The installed pyarrow was built without support for {scheme}://. "
            "Run: pip install --force-reinstall pyarrow"
        ) from None
    except (ValueError, TypeError):
        # The original message is omitted because it may contain the credentials.
        raise ConfigError(
            f"The credentials or the endpoint for {scheme}:// are incomplete or malformed. Set "
            "both login and password in the connection, or neither."
        ) from None
    secrets = (*map(options.get, _SECRET_OPTIONS), *map(os.getenv, _SECRET_ENVIRONMENT_VARIABLES))
    return filesystem, tuple(filter(None, secrets))


def build_filesystem_options(scheme: str, connection: Connection) -> tuple[str, dict[str, Any]]:
    """Return the name of the class in `pyarrow.fs` for `scheme`, and its keyword arguments."""
    fields = {
        name: value
        for name, value in _flatten_fields(asdict(connection))
        if value.lower() != _DEFAULT_FIELD_VALUES.get(name)
        and not _IRRELEVANT_FIELD_PATTERN.fullmatch(name)
    }
    if scheme == "az":
        class_name, options = "AzureFileSystem", _build_azure_options(fields)
    elif scheme.startswith("s3"):
        class_name, options = "S3FileSystem", _build_s3_options(fields)
    else:
        class_name, options = "GcsFileSystem", _build_gcs_options(fields)
    if names := sorted(fields):
        hint = _HINTS_BY_FIELD.get(".".join(names[0].split(".")[:2]))
        raise ConfigError(
            f"The connection sets {', '.join(names)}, which imputeflow cannot apply to "
            f"{scheme}://. {hint or 'Use a connection without these fields.'}"
        )
    return class_name, {name: value for name, value in options.items() if value}


def _flatten_fields(mapping: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in mapping.items():
        name = prefix + _LEGACY_EXTRA_PREFIX_PATTERN.sub("", key)
        if isinstance(value, Mapping):
            yield from _flatten_fields(value, f"{name}.")
        # Airflow's connection form stores empty strings for the fields that were not filled in.
        elif value not in (None, "", []):
            yield name, ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _pop_field(fields: _Fields, *names: str) -> str | None:
    """Remove the alternative fields `names`, and return the value of the first that is set."""
    values = [fields.pop(name, None) for name in names]
    return next(filter(None, values), None)


def _pop_flag(fields: _Fields, name: str, expected_value: str) -> bool:
    """Remove the field `name` if it has `expected_value`, and return whether it did."""
    return fields.get(name, "").lower() == expected_value and bool(fields.pop(name))


def _build_s3_options(fields: _Fields) -> dict[str, Any]:
    options: dict[str, Any] = {
        "access_key": _pop_field(fields, "login", "extra.aws_access_key_id"),
        "secret_key": _pop_field(fields, "password", "extra.aws_secret_access_key"),
        "session_token": _pop_field(fields, "extra.aws_session_token"),
        "anonymous": _pop_flag(fields, "extra.config_kwargs.signature_version", "unsigned"),
    }
    if not any(options.values()):  # Arrow assumes a role only with the default credentials.
        options["role_arn"] = _pop_field(fields, "extra.role_arn")
    if options.get("role_arn"):
        options["external_id"] = _pop_field(fields, "extra.assume_role_kwargs.ExternalId")
        options["session_name"] = _pop_field(fields, "extra.assume_role_kwargs.RoleSessionName")
    if fields.get("extra.verify", "").lower() != "false":  # Arrow always verifies certificates.
        options["tls_ca_file_path"] = _pop_field(fields, "extra.verify")
    endpoint_url = (
        _pop_field(fields, "extra.service_config.s3.endpoint_url", "extra.endpoint_url")
        or os.getenv("AWS_ENDPOINT_URL_S3")
        or os.getenv("AWS_ENDPOINT_URL")
    )
    style_field = "extra.config_kwargs.s3.addressing_style"
    if endpoint_url:  # Arrow uses path-style addressing with a custom endpoint only.
        _pop_flag(fields, style_field, "path")
    return options | {
        "endpoint_override": endpoint_url,
        "force_virtual_addressing": _pop_flag(fields, style_field, "virtual"),
        "region": _pop_field(fields, "extra.region_name")
        or os.getenv("AWS_REGION")
        or os.getenv("AWS_DEFAULT_REGION"),
        "connect_timeout": _CONNECT_TIMEOUT_SECONDS,
        "request_timeout": _REQUEST_TIMEOUT_SECONDS,
    }


def _build_gcs_options(fields: _Fields) -> dict[str, Any]:
    options: dict[str, Any] = {
        "anonymous": _pop_flag(fields, "extra.is_anonymous", "true"),
        "project_id": _pop_field(fields, "extra.project"),
        "retry_time_limit": timedelta(seconds=_REQUEST_TIMEOUT_SECONDS),
    }
    if "," not in fields.get("extra.impersonation_chain", ""):  # Arrow supports no delegates.
        options["target_service_account"] = _pop_field(fields, "extra.impersonation_chain")
    endpoint_url = _pop_field(fields, "extra.gcs.endpoint")
    if not endpoint_url and (endpoint_url := os.getenv("STORAGE_EMULATOR_HOST")):
        options["anonymous"] = True  # As in Google's client libraries.
    if endpoint_url:
        scheme, _, address = endpoint_url.rstrip("/").rpartition("://")
        options |= {"scheme": scheme, "endpoint_override": address}
    return options


def _build_azure_options(fields: _Fields) -> dict[str, Any]:
    if fields or os.getenv("AZURE_STORAGE_ACCOUNT"):
        connection_string = _pop_field(fields, "extra.connection_string")
    else:
        connection_string = os.getenv("AZURE_STORAGE_CONNECTION_STRING")
    for setting in filter(None, map(str.strip, (connection_string or "").split(";"))):
        match = _CONNECTION_STRING_SETTING_PATTERN.fullmatch(setting)
        if match is None:
            raise ConfigError("The connection string must have the form Name=value;Name=value.")
        if not _IRRELEVANT_FIELD_PATTERN.fullmatch(match["name"]):
            fields[match["name"]] = match["value"]
    # Exactly one credential is consumed, so that a second one is reported.
    credentials: dict[str, str | None]
    if tenant_id := _pop_field(fields, "extra.tenant_id"):
        credentials = {
            "tenant_id": tenant_id,
            "client_id": _pop_field(fields, "login"),
            "client_secret": _pop_field(fields, "password"),
        }
    elif key := _pop_field(
        fields, "AccountKey", "extra.shared_access_key", "password", "extra.account_key"
    ):
        credentials = {"account_key": key}
    elif sas_token := _pop_field(fields, "SharedAccessSignature", "extra.sas_token"):
        account_url, _, query_string = sas_token.rpartition("?")
        if account_url:
            fields["BlobEndpoint"] = account_url
        credentials = {"sas_token": f"?{query_string}"}  # Arrow appends it to the URL verbatim.
    elif client_id := _pop_field(fields, "extra.managed_identity_client_id"):
        credentials = {"client_id": client_id}
    else:
        credentials = {"account_key": os.getenv("AZURE_STORAGE_KEY")}
    return credentials | _build_azure_endpoint_options(fields)


def _build_azure_endpoint_options(fields: _Fields) -> dict[str, str]:
    account_name = _pop_field(fields, "AccountName", "login")
    default_scheme = _pop_field(fields, "DefaultEndpointsProtocol") or "https"
    default_authority = f".blob.{_pop_field(fields, 'EndpointSuffix') or 'core.windows.net'}"
    address = (
        _pop_field(fields, "BlobEndpoint", "host")
        or account_name
        or os.getenv("AZURE_STORAGE_ACCOUNT")
    )
    if not address:
        raise ConfigError(
            "az:// requires a storage account name. Set AZURE_STORAGE_ACCOUNT, or use conn_id."
        )
    url = urlsplit(address if "://" in address else f"{default_scheme}://{address}")
    # The account is the URL's path, as in an emulator, or else the first label of its host name.
    # Arrow prepends the account to an authority that starts with a dot.
    url_account_name, authority = url.path.strip("/"), url.netloc
    if not url_account_name:
        url_account_name = authority.partition(".")[0]
        authority = authority.removeprefix(url_account_name) or default_authority
    if account_name not in (None, url_account_name) or url.query or url.username:
        raise ConfigError(
            "The Azure endpoint must be the URL of the connection's storage account, such as "
            f"https://{account_name or 'account'}{default_authority}, without credentials."
        )
    return {
        "account_name": url_account_name,
        "blob_storage_authority": authority.replace(".dfs.", ".blob."),
        "blob_storage_scheme": url.scheme,
        "dfs_storage_authority": authority.replace(".blob.", ".dfs."),
        "dfs_storage_scheme": url.scheme,
    }
