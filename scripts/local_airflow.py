"""Run Airflow on the loopback interface, with a DAG for each example config.

`airflow standalone` is not used, because its log servers listen on every network interface.
"""

import argparse
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

ROOT = Path(__file__).resolve().parents[1]
HOST = "127.0.0.1"
AIRFLOW_COMMAND = [sys.executable, "-m", "airflow"]
DATABASE_PATH = ROOT / "configs/out/weather.db"
SETUP_COMMANDS = {
    "example-database": [sys.executable, str(ROOT / "configs/data/load_database.py")],
    "migration": [*AIRFLOW_COMMAND, "db", "migrate"],
}
# In shutdown order. The API server is last, because running tasks report their final state to it.
SERVICE_OPTIONS = {"scheduler": ["--skip-serve-logs"], "dag-processor": [], "api-server": []}
STARTUP_TIMEOUT_SECONDS = 300
SHUTDOWN_TIMEOUT_SECONDS = 15


def build_environment(home: Path, port: int) -> dict[str, str]:
    # Inherited settings could point Airflow, and its migration, at a production database.
    base_environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AIRFLOW__", "AIRFLOW_CONFIG"))
    }
    return base_environment | {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__API__HOST": HOST,
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__API__BASE_URL": f"http://{HOST}:{port}",
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "dags"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__PARALLELISM": "2",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
        "AIRFLOW_CONN_WEATHER_DB": json.dumps({"conn_type": "sqlite", "host": str(DATABASE_PATH)}),
        "NO_PROXY": ",".join(filter(None, [HOST, os.environ.get("NO_PROXY")])),
    }


def ensure_admin_password(home: Path) -> str:
    """Return the password of the `admin` user, generating it on the first call."""
    path = home / "passwords.json"
    if not path.exists():
        path.touch(mode=0o600)
        path.write_text(json.dumps({"admin": secrets.token_urlsafe(12)}))
    return str(json.loads(path.read_text())["admin"])


def check_port_available(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot listen on port {port} ({error}). Choose another with --port.")


def start_process(name: str, command: list[str], home: Path, port: int) -> psutil.Popen:
    """Start `command`, appending its output to `<home>/<name>.log`."""
    with (home / f"{name}.log").open("ab") as log_file:
        return psutil.Popen(
            command,
            env=build_environment(home, port),
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=subprocess.STDOUT,
            # Only this script receives Ctrl-C, so that it controls the shutdown order.
            start_new_session=True,
        )


def stop_process_tree(process: psutil.Popen) -> None:
    """Terminate `process`, and kill it and its descendants if they outlive the timeout."""
    process_tree = []
    with suppress(psutil.NoSuchProcess):
        process_tree = [process, *process.children(recursive=True)]
        process.terminate()
    _, alive_processes = psutil.wait_procs(process_tree, timeout=SHUTDOWN_TIMEOUT_SECONDS)
    for alive_process in alive_processes:
        with suppress(psutil.NoSuchProcess):
            alive_process.kill()


def is_healthy(port: int) -> bool:
    url = f"http://{HOST}:{port}/api/v2/monitor/health"
    try:
        health = httpx.get(url, trust_env=False).raise_for_status().json()
    except httpx.HTTPError:
        return False
    return all(health[service]["status"] == "healthy" for service in ("scheduler", "dag_processor"))


def check_services_running(processes: dict[str, psutil.Popen], home: Path) -> None:
    for name in SERVICE_OPTIONS:
        if processes[name].poll() is not None:
            sys.exit(f"The {name} process exited unexpectedly. See {home / name}.log.")


def run_airflow(home: Path, port: int, processes: dict[str, psutil.Popen]) -> None:
    """Set up and start Airflow, then block until a service exits or a signal arrives.

    Every process is added to `processes` as it starts, so that the caller can stop it.
    """
    for name, command in SETUP_COMMANDS.items():
        processes[name] = start_process(name, command, home, port)
        if processes[name].wait():
            sys.exit(f"The {name} step failed. See {home / name}.log.")
    for name, options in SERVICE_OPTIONS.items():
        processes[name] = start_process(name, [*AIRFLOW_COMMAND, name, *options], home, port)

    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while not is_healthy(port):
        check_services_running(processes, home)
        if time.monotonic() > deadline:
            sys.exit(
                f"Airflow did not start within {STARTUP_TIMEOUT_SECONDS} s. See the logs in {home}."
            )
        time.sleep(1)
    print(f"Airflow is at http://{HOST}:{port}")
    print(f"Log in as admin with the password {ensure_admin_password(home)}")
    print("Unpause a DAG to run it. Ctrl-C stops Airflow.", flush=True)

    while True:
        check_services_running(processes, home)
        time.sleep(1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python bootstrap.py airflow", description=__doc__)
    parser.add_argument("--port", type=int, default=8080, help="default: 8080")
    parser.add_argument(
        "--home",
        type=Path,
        default=ROOT / "out/airflow",
        help="directory for Airflow's database and logs",
    )
    arguments = parser.parse_args()
    if os.name == "nt":
        sys.exit("Airflow does not run on Windows. Use WSL.")
    check_port_available(arguments.port)
    home = arguments.home.resolve()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    ensure_admin_password(home)
    print(f"Starting Airflow. Its database and logs are in {home}.", flush=True)

    shutdown_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    for signal_number in shutdown_signals:
        signal.signal(signal_number, signal.default_int_handler)
    processes: dict[str, psutil.Popen] = {}
    try:
        with suppress(KeyboardInterrupt):
            run_airflow(home, arguments.port, processes)
    finally:
        for signal_number in shutdown_signals:
            signal.signal(signal_number, signal.SIG_IGN)
        print("Stopping Airflow.", flush=True)
        for process in processes.values():
            stop_process_tree(process)
    print("Airflow has stopped.")


if __name__ == "__main__":
    main()
