import subprocess
import sys
from pathlib import Path

COMPARE_SCRIPT = """
import runpy, sys
module = runpy.run_path("docs/make_reference.py")
sys.exit(module["REFERENCE_PATH"].read_text(encoding="utf-8") != module["render_reference"]())
"""


def test_render_reference_matches_committed_file():
    # Use a subprocess, because other tests add methods to the global registry.
    process = subprocess.run([sys.executable, "-c", COMPARE_SCRIPT], cwd=Path(__file__).parents[2])
    assert process.returncode == 0, "docs/reference.md is stale. Run: python docs/make_reference.py"
