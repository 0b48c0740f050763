"""Tests of the CLI as a process (imports, streams, exit codes, completion) and its JSON Schema."""

import json
import os
import subprocess
import sys

import jsonschema
import pytest


def run_main(*arguments, setup_code="", **options):
    code = f"import sys, atexit\n{setup_code}\nfrom imputeflow.cli import main\nmain()"
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, **options)


def get_imported_modules(*arguments):
    process = run_main(
        *arguments, setup_code="atexit.register(lambda: print(*sys.modules))", check=True
    )
    return set(process.stdout.decode().splitlines()[-1].split())


def test_help_imports_no_heavy_library():
    module_names = get_imported_modules("fill", "--help")
    assert "typer" in module_names
    assert not module_names & {"numpy", "polars", "pydantic", "rich"}


@pytest.mark.slow
@pytest.mark.skipif(os.uname().machine == "aarch64", reason="LightGBM needs scikit-learn there")
def test_fill_imports_no_unused_library(sensors):
    module_names = get_imported_modules("fill", "sensors.csv", "-o", "out.csv", "--effort", "low")
    assert "lightgbm" in module_names
    assert not module_names & {"pandas", "pandera", "sklearn", "jinja2", "sqlalchemy"}


@pytest.mark.slow
def test_fill_pipes_stdin_to_stdout():
    process = run_main(
        "fill", "-", "-o", "-", "-s", "mean", input=b"a,b\n1,2\n3,\n5,4\n", check=True
    )
    assert process.stdout == b"a,b\n1,2\n3,3\n5,4\n"
    assert b"Filled 1 of 1 gap" in process.stderr
    assert b"\x1b" not in process.stderr


@pytest.mark.slow
def test_main_exits_with_3_on_internal_error():
    process = run_main(
        "json-schema", setup_code="sys.modules['imputeflow.config.json_schema'] = None"
    )
    assert process.returncode == 3
    assert b"Traceback" in process.stderr


@pytest.mark.parametrize(
    ("line", "expected"), [("comp", {"compare", "compile"}), ("fill x -s ada", {"adaptive_knn"})]
)
@pytest.mark.slow
def test_shell_completion_offers_commands_and_methods(line, expected):
    completion_variables = {
        "_IMPUTEFLOW_COMPLETE": "complete_bash",
        "COMP_WORDS": f"imputeflow {line}",
        "COMP_CWORD": str(len(line.split())),
    }
    assert set(run_main(env=os.environ | completion_variables).stdout.decode().split()) == expected


@pytest.mark.parametrize(
    ("settings", "is_valid"),
    [
        ({"strategy": {"method": "knn", "k": "auto"}, "order_by": "day", "engine": "dask"}, True),
        ({"gates": {"max_missing": 0.4}, "model": {"save": "m.imf"}, "missing": -999}, True),
        ({"strategy": "kmn"}, False),
        ({"strategy": {"method": "tree", "k": 3}}, False),
        ({"strategy": {"k": 3}}, False),
        ({"columns": {"age": {"mni": 0}}}, False),
        ({"input": {"path": "in.csv", "seperator": ";"}}, False),
    ],
)
@pytest.mark.slow
def test_json_schema_accepts_same_configs_as_check(run_cli, tmp_path, settings, is_valid):
    config = {"input": "in.csv", "output": {"path": "out.csv"}} | settings
    (tmp_path / "job.yaml").write_text(json.dumps(config))
    run_cli("check job.yaml", 0 if is_valid else 2)
    schema = json.loads(run_cli("json-schema").stdout)
    assert jsonschema.Draft202012Validator(schema).is_valid(config) == is_valid
