"""Install the pinned dependencies into .venv if necessary, then run a command in it.

python bootstrap.py run configs/penguins.yaml    any imputeflow command
python bootstrap.py airflow [--port 8080]        a local Airflow with the example DAGs
python bootstrap.py test [PYTEST ARGUMENTS]      pytest; also installs Airflow and the dev tools
python bootstrap.py lint                         ruff, mypy and import-linter
"""

import hashlib
import os
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN_DIRECTORY = VENV / ("Scripts" if os.name == "nt" else "bin")
CONSTRAINTS_PATH = ROOT / "constraints.txt"
LINT_COMMANDS = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])


def install_package(extras: str = "") -> None:
    """Install imputeflow with `extras`, such as "[dev]", unless the installation is up to date."""
    # An editable installation is stale when the dependencies or the repository path change.
    cache_key = hashlib.sha256(
        CONSTRAINTS_PATH.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)
    ).hexdigest()[:16]
    stamp_path = VENV / f"installed{extras}-{cache_key}"
    if stamp_path.exists():
        return
    print(f"Installing imputeflow{extras} into {VENV}. This takes a few minutes.", flush=True)
    if not (VENV / "pyvenv.cfg").exists():
        # Debian's Python lacks ensurepip unless python3-venv is installed.
        venv.create(VENV, with_pip=find_spec("ensurepip") is not None, symlinks=os.name != "nt")
    if any(BIN_DIRECTORY.glob("pip*")):
        pip = [str(BIN_DIRECTORY / "python"), "-m", "pip"]
    else:
        pip = [sys.executable, "-m", "pip", "--python", str(VENV)]
    options = ["--quiet", "--disable-pip-version-check", "--constraint", CONSTRAINTS_PATH.name]
    exit_code = subprocess.call([*pip, "install", *options, "--editable", f".{extras}"], cwd=ROOT)
    if exit_code:
        sys.exit(f"pip install exited with code {exit_code}. Fix the error above or delete {VENV}.")
    stamp_path.touch()


def run_in_venv(executable: str, *arguments: str, cwd: Path = Path()) -> int:
    """Run an executable of the virtual environment, and return its exit code."""
    return subprocess.call([str(BIN_DIRECTORY / executable), *arguments], cwd=cwd)


def main(arguments: list[str]) -> int:
    if not arguments:
        print(__doc__)
        return 2
    command, *command_arguments = arguments
    if command == "test":
        install_package("[dev]")
        return run_in_venv("pytest", *command_arguments, cwd=ROOT)
    if command == "lint":
        install_package("[dev]")
        return max(run_in_venv(*lint_command, cwd=ROOT) for lint_command in LINT_COMMANDS)
    if command == "airflow":
        install_package("[airflow]")
        # Replace this process, so that the launcher receives Ctrl-C and can shut Airflow down.
        python = str(BIN_DIRECTORY / "python")
        os.execv(python, [python, str(ROOT / "scripts/local_airflow.py"), *command_arguments])
    install_package()
    return run_in_venv("imputeflow", *arguments)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036 (runs before pip checks requires-python)
        sys.exit(f"imputeflow requires Python 3.11 or newer, got {sys.version.split()[0]}.")
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)  # 128 + SIGINT
