"""Run the code blocks of each documentation page in order, in a directory of sample files.

- `python` blocks share one namespace, initialized by the `example_namespace` fixture.
- In `sh` blocks, the lines that start with `imputeflow` are run and must exit with code 0.
- `yaml` blocks must be valid configs or config fragments, unless their title is the name of a
  schema file or a defaults file, in which case they are validated as such.
- A block with `title="name"` in its info string is saved to that file for later blocks.
- After `<!-- not run: reason -->`, Python is only compiled and commands are only parsed.
"""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from markdown_it import MarkdownIt
from sklearn.impute import KNNImputer
from typer.main import get_command
from typer.testing import CliRunner

import imputeflow as imf
from imputeflow.cli import app
from imputeflow.config import methods
from imputeflow.config.airflow_config import DEFAULTS_FILE_NAMES, DefaultsFileConfig
from imputeflow.config.job import SCHEMA_SUFFIXES, JobConfig
from imputeflow.config.yaml_io import read_yaml
from imputeflow.validation import SchemaValidator

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGE_MARKS = {
    "README.md": pytest.mark.slow,
    "airflow.md": pytest.mark.integration,
    "cli.md": pytest.mark.slow,
    "configs.md": pytest.mark.slow,
    "reports.md": pytest.mark.slow,
}
CODE_PATTERN = re.compile(r"```.*?```|`.*?`", re.DOTALL)
RELATIVE_LINK_PATTERN = re.compile(r"\]\((?!https?:)(?P<path>[^)#]*)#?(?P<anchor>[^)]*)\)")
HEADING_PATTERN = re.compile(r"^#+ (.+)", re.MULTILINE)


def make_customers(row_count, seed):
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 80, row_count)
    frame = pd.DataFrame(
        {
            "customer_id": [f"C{seed}{index:05}" for index in range(row_count)],
            "day": pd.date_range("2026-01-01", periods=row_count // 2).repeat(2),
            "store": ["north", "south"] * (row_count // 2),
            "age": pd.array(age),
            "income": (age * 900 + rng.normal(0, 4000, row_count)).round(2),
            "plan": np.where(age + rng.normal(0, 10, row_count) > 45, "paid", "free"),
        }
    )
    for name in ("age", "income", "plan"):
        frame.loc[rng.random(row_count) < 0.1, name] = None
    return frame


@pytest.fixture
def example_namespace(tmp_path, monkeypatch):
    """Change to a directory of sample files, and return the globals that the examples assume."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / ".airflow"))
    # Some examples register methods, which must not leak into other tests.
    monkeypatch.setattr(methods, "_REGISTRY", dict(methods._REGISTRY))
    shutil.copytree(ROOT / "configs", "configs", ignore=shutil.ignore_patterns("out"))
    shutil.copy(ROOT / "configs/data/penguins.csv", ".")
    history = make_customers(80, seed=1)
    batch = make_customers(20, seed=2)
    for name, frame in (("survey", history), ("history", history), ("today", batch)):
        frame.to_csv(f"{name}.csv", index=False)
    return {
        "__name__": "example",
        "__file__": str(tmp_path / "dags/example.py"),
        "imf": imf,
        "pd": pd,
        "pl": pl,
        "KNNImputer": KNNImputer,
        "df": history.copy(),
        "history": history,
        "batch": batch,
        "X": history[["age", "income"]].to_numpy(float),
    }


def iter_code_blocks(page):
    """Yield each fenced code block of `page`, and whether to run it."""
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    for previous_token, token in zip([None, *tokens], tokens, strict=False):
        if token.type == "fence":
            is_disabled = previous_token and previous_token.content.startswith("<!-- not run: ")
            yield token, not is_disabled


def validate_yaml(path):
    if path.name.endswith(SCHEMA_SUFFIXES):
        SchemaValidator.from_schema(path)
        return
    document = read_yaml(path)
    if path.name in DEFAULTS_FILE_NAMES:
        document.validate_as(DefaultsFileConfig)
    else:
        required_keys = {"input": "in.csv", "output": "out.csv"}
        replace(document, data=required_keys | document.data).validate_as(JobConfig)


def split_command(command):
    """Return the arguments after `imputeflow` up to any pipe, and the paths after `<` and `>`."""
    arguments = shlex.split(command, comments=True)[1:]
    redirections = {}
    for operator in "><":
        if operator in arguments:
            index = arguments.index(operator)
            redirections[operator] = Path(arguments[index + 1])
            del arguments[index : index + 2]
    if "|" in arguments:
        arguments = arguments[: arguments.index("|")]
    return arguments, redirections


def validate_command_syntax(command):
    (subcommand, *arguments), _ = split_command(command)
    if not subcommand.startswith("-"):
        get_command(app).commands[subcommand].make_context(subcommand, arguments)


def run_command(command):
    arguments, redirections = split_command(command)
    stdin = redirections["<"].read_bytes() if "<" in redirections else None
    result = CliRunner().invoke(app, arguments, input=stdin, catch_exceptions=False)
    assert result.exit_code == 0, f"{command}\n{result.output}"
    if ">" in redirections:
        redirections[">"].write_bytes(result.stdout_bytes)


def get_heading_anchors(page):
    headings = HEADING_PATTERN.findall(page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, id=page.name, marks=PAGE_MARKS.get(page.name, ())) for page in PAGES],
)
def test_code_blocks_run_without_error(page, example_namespace):
    for block, should_run in iter_code_blocks(page):
        language = block.info.partition(" ")[0]
        line_number = block.map[0] + 1
        title = re.search(r'title="(.+?)"', block.info)
        path = Path(title[1] if title else f"{page.stem}-line-{line_number}.{language}")
        if title or language == "yaml":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(block.content, encoding="utf-8")

        if language == "yaml" and should_run:
            validate_yaml(path)
        elif language == "python":
            # Pad the source, so that tracebacks show the line numbers of the page.
            code = compile("\n" * line_number + block.content, str(page), "exec")
            if should_run:
                exec(code, example_namespace)
        elif language == "sh":
            check_command = run_command if should_run else validate_command_syntax
            for command in block.content.replace("\\\n", " ").splitlines():
                if command.startswith("imputeflow "):
                    check_command(command)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve_to_files_and_headings(page):
    prose = CODE_PATTERN.sub("", page.read_text(encoding="utf-8"))
    for relative_path, anchor in RELATIVE_LINK_PATTERN.findall(prose):
        target = page.parent / relative_path if relative_path else page
        assert target.exists(), relative_path
        if anchor:
            assert anchor in get_heading_anchors(target)
