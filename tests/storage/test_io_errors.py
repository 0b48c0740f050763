"""Classification of I/O errors as permanent or transient."""

import errno

import pytest

from imputeflow.errors import ConfigError, DataError, ImputeflowError, NoInputError, TransientError
from imputeflow.storage.io_errors import translate_read_errors


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (FileNotFoundError(), NoInputError),
        (OSError(errno.EACCES, "Permission denied"), DataError),
        (OSError("Not a gzipped file"), DataError),
        (EOFError("Compressed file ended"), DataError),
        (OSError("AWS Error ACCESS_DENIED"), ConfigError),
        (OSError("AWS Error NETWORK_CONNECTION"), TransientError),
        (OSError(errno.ENOSPC, "No space left on device"), TransientError),
    ],
)
def test_translate_read_errors_selects_exception_type(error, expected_type):
    with pytest.raises(ImputeflowError, match=r"t\.csv") as raised, translate_read_errors("t.csv"):
        raise error
    assert raised.type is expected_type


def test_translate_read_errors_redacts_secrets():
    with pytest.raises(TransientError) as raised, translate_read_errors("t.csv", ["dummy-key"]):
        raise OSError("AWS Error for dummy-key")
    assert "dummy-key" not in str(raised.value)
