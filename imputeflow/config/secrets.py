"""Detection and redaction of credentials in URLs, and `${NAME}` environment variable expansion."""

import os
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

from imputeflow.errors import REDACTION_MASK, ConfigError

ENV_VARIABLE_PATTERN = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")

_SECRET_PATTERNS = (
    # scheme://user:password@host. Matches up to the last @ before the next URL, because drivers
    # accept unescaped spaces, @ and / in a password, and @ in a user name.
    re.compile(r"(?P<prefix>://[^:/]*:)(?P<secret>(?:(?!://).)+|\S{1,2048})(?=@)", re.DOTALL),
    # A query parameter or connection option such as password=..., possibly percent-encoded.
    re.compile(
        r"(?P<prefix>(?:password|passwd|pwd|secret|secret_key|token|signature|\bsig)(?:=|%3D))"
        r"(?P<secret>'[^']+'|\"[^\"]+\"| *[^\s&;'\"]+)",
        re.IGNORECASE,
    ),
)


def has_plaintext_secret(url: str) -> bool:
    """Return whether `url` contains a literal credential instead of a `${NAME}` reference.

    >>> has_plaintext_secret("postgresql://ann:${PGPASSWORD}@db/shop")
    False
    """
    return any(
        not ENV_VARIABLE_PATTERN.fullmatch(match["secret"])
        for pattern in _SECRET_PATTERNS
        for match in pattern.finditer(url)
    )


def redact_secrets(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask URL credentials and each of `secrets`, verbatim or percent-encoded, in `text`.

    >>> redact_secrets("postgresql://ann:hunter2@db/shop")
    'postgresql://ann:***@db/shop'
    """
    # Longest first, because one secret can be a substring of another.
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        for variant in (secret, quote(secret, safe=""), quote_plus(secret)):
            text = text.replace(variant, REDACTION_MASK)
    for pattern in _SECRET_PATTERNS:
        text = pattern.sub(_mask_literal_secret, text)
    return text


def _mask_literal_secret(match: re.Match[str]) -> str:
    is_reference = ENV_VARIABLE_PATTERN.fullmatch(match["secret"])
    return match[0] if is_reference else match["prefix"] + REDACTION_MASK


def expand_env_variables(url: str) -> str:
    """Replace each `${NAME}` in `url`. Values in the user name or password are percent-encoded.

    Raises
    ------
    ConfigError
        If an environment variable is unset or empty.
    """

    def expand_match(match: re.Match[str]) -> str:
        name = match[1]
        value = os.environ.get(name)
        if not value:
            raise ConfigError(
                f"url references the environment variable {name}, which is not set or is empty. "
                "Set it."
            )
        is_in_userinfo = "://" in url[: match.start()] and "@" in url[match.end() :]
        return quote(value, safe="") if is_in_userinfo else value

    return ENV_VARIABLE_PATTERN.sub(expand_match, url)
