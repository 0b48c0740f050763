import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import imputeflow

CALL_KERNEL = """
import numpy
from imputeflow.kernels import row_hashing
print(row_hashing.__file__, row_hashing.compute_row_hashes(numpy.ones((1, 2))))
"""
# File permissions do not restrict root, so an audit hook rejects the writes instead.
REJECT_WRITES = """
import os, sys
def reject_writes(event, arguments):
    if event == "os.mkdir" or event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        raise PermissionError("read-only")
sys.addaudithook(reject_writes)
"""


@pytest.mark.slow
def test_kernel_compiles_without_writable_directory_and_loads_from_read_only_cache(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(imputeflow.__file__).parent, tmp_path / "imputeflow", ignore=ignore)
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "home"), "NUMBA_CACHE_DIR": ""}

    def logs_compilation(code):
        command = [sys.executable, "-c", code]
        process = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert str(tmp_path) in process.stdout, process.stderr
        return "compiling" in process.stderr

    assert logs_compilation(REJECT_WRITES + CALL_KERNEL)
    assert logs_compilation(CALL_KERNEL)
    assert not logs_compilation(REJECT_WRITES + CALL_KERNEL)
