"""Convert I/O errors to `ImputeflowError` subclasses that indicate whether a retry can succeed."""

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from imputeflow.config.secrets import redact_secrets
from imputeflow.errors import ConfigError, DataError, ImputeflowError, NoInputError, TransientError
from imputeflow.storage.compression import DECOMPRESSION_ERRORS

_PERMANENT_ERRNOS = {
    errno.EACCES,
    errno.EEXIST,
    errno.EINVAL,
    errno.EISDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EPERM,
    errno.EROFS,
}
_OUT_OF_SPACE_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
# Arrow reports object store errors without an errno, so they are classified by their message.
_OBJECT_STORE_ERROR_PATTERN = re.compile(r"AWS Error|google::cloud|Azure")
_REJECTED_REQUEST_PATTERN = re.compile(
    r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT|NO_SUCH_BUCKET|PERMISSION_DENIED"
    r"|UNAUTHENTICATED|AuthenticationFailed|AuthorizationFail|ContainerNotFound"
    r"|HTTP status (301|400|401|403)"
)


@contextmanager
def translate_read_errors(name: str, secrets: Iterable[str] = ()) -> Iterator[None]:
    """Convert errors raised while reading `name`, and redact `secrets` from their messages.

    Raises
    ------
    NoInputError
        If the file does not exist.
    ConfigError
        If an object store rejects the bucket or the credentials.
    DataError
        If the path is unusable or the content is corrupt.
    TransientError
        For any other storage failure, such as a lost connection or a full disk.
    """
    try:
        yield
    except FileNotFoundError:
        raise NoInputError(f"Cannot read {name}: it does not exist. Check the path.") from None
    except OSError as error:
        raise _convert_os_error(f"Cannot read {name}", error, secrets) from None
    except DECOMPRESSION_ERRORS as error:
        raise DataError(f"{name} is truncated or corrupt ({error}). Copy it again.") from None


@contextmanager
def translate_write_errors(name: str, secrets: Iterable[str] = ()) -> Iterator[None]:
    """Convert an `OSError` raised while writing `name`.

    The conversion is that of `translate_read_errors`, except that a missing path is a `DataError`.
    """
    try:
        yield
    except OSError as error:
        raise _convert_os_error(f"Cannot write {name}", error, secrets) from None


def is_storage_error(error: OSError) -> bool:
    """Return whether `error` comes from the storage layer, not from decoding corrupt data."""
    return error.errno is not None or bool(_OBJECT_STORE_ERROR_PATTERN.search(str(error)))


def _convert_os_error(context: str, error: OSError, secrets: Iterable[str]) -> ImputeflowError:
    reason = redact_secrets(str(error.strerror or error), secrets).strip().rstrip(".")
    message = f"{context}: {reason}."
    if _REJECTED_REQUEST_PATTERN.search(reason):
        return ConfigError(f"{message} Check the bucket, its region and the credentials.")
    if error.errno in _PERMANENT_ERRNOS:
        return DataError(f"{message} Check the path and its permissions.")
    if not is_storage_error(error):
        return DataError(f"{message} Check that the file is not truncated or corrupt.")
    if error.errno in _OUT_OF_SPACE_ERRNOS:
        return TransientError(f"{message} Free disk space and try again.")
    return TransientError(f"{message} Try again.")
