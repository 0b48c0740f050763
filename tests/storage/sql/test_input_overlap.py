"""Detection of an output table that the input reads, under any name."""

import pytest

from imputeflow.config.locations import InputConfig, OutputConfig
from imputeflow.errors import ConfigError
from imputeflow.storage.commit.path_conflicts import resolve_write_contexts

ROWS = [(1, 1.0), (2, None), (3, 3.0)]


def resolve_contexts(source, **outputs):
    outputs = {role: OutputConfig(**settings) for role, settings in outputs.items()}
    return resolve_write_contexts(InputConfig(**source), outputs, None)


def get_qualified_name(database, name):
    schemas = {"sqlite": "main", "postgres": "public", "mariadb": database.url.rpartition("/")[2]}
    return f"{schemas[database.name]}.{name}"


def test_resolve_write_contexts_recognizes_the_input_table(database, monkeypatch):
    database.create_table("t", "id int PRIMARY KEY, x float", ROWS)
    database("CREATE VIEW v AS SELECT * FROM t WHERE id < 3", "CREATE VIEW w AS SELECT * FROM v")
    monkeypatch.setenv("OTHER_URL", database.url.replace("/shop.db", "/./shop.db"))
    sources = [
        database.locate("w"),
        database.locate(get_qualified_name(database, "t")),
        database.locate(query="SELECT * FROM t AS other WHERE id = :id;", params={"id": 1}),
        database.locate(query="WITH c AS (SELECT * FROM w) SELECT * FROM c -- 100%"),
        {"url": "${OTHER_URL}", "table": "t"},
    ]
    for source in sources:
        with pytest.raises(ConfigError, match="overwrite_input"):
            resolve_contexts(source, output=database.locate("t", replace=True))
        output = database.locate("t", overwrite_input=True)
        assert resolve_contexts(source, output=output)["output"].is_in_place
    with pytest.raises(ConfigError, match="`cells` would overwrite the input"):
        resolve_contexts(sources[0], cells=database.locate("t", overwrite_input=True))


@pytest.mark.integration
def test_resolve_write_contexts_follows_postgres_indirections(postgres):
    postgres("""CREATE TABLE t (id int) PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF t DEFAULT;
        CREATE MATERIALIZED VIEW cached AS SELECT * FROM t;
        CREATE FUNCTION f() RETURNS SETOF t LANGUAGE plpgsql
            AS 'BEGIN RETURN QUERY SELECT * FROM t; END'""")
    for name in ("part", "cached", "f()"):
        with pytest.raises(ConfigError, match="overwrite_input"):
            resolve_contexts(
                postgres.locate(query=f"SELECT * FROM {name}"),
                output=postgres.locate("t", replace=True),
            )


@pytest.mark.integration
def test_resolve_write_contexts_handles_mariadb_syntax(mariadb):
    mariadb("CREATE TABLE t (id int)")
    for query in [
        "SELECT (SELECT max(id) FROM t) AS id",
        "(SELECT * FROM `t`) UNION ALL (SELECT 1) ORDER BY 1",
        "SELECT * FROM t LIMIT ROWS EXAMINED 10",
    ]:
        with pytest.raises(ConfigError, match="overwrite_input"):
            resolve_contexts(mariadb.locate(query=query), output=mariadb.locate("t", replace=True))


def test_resolve_write_contexts_accepts_same_name_elsewhere(database, monkeypatch):
    database.create_table("x", "id int")
    database.create_table("source", "x int")
    outputs = [database.locate("x", replace=True, overwrite_input=True)]
    queries = ["SELECT x FROM source", "WITH x AS (SELECT * FROM source) SELECT * FROM x"]
    sources = [database.locate(query=query) for query in queries]
    if database.name != "sqlite":
        other_name = database.url.rpartition("/")[2] + "_other"
        database(f"CREATE DATABASE {other_name}")
        other_database = type(database)(database.name, database.url + "_other")
        other_database.create_table("x", "id int")
        monkeypatch.setenv("OTHER_URL", other_database.url)
        sources.append({"url": "${OTHER_URL}", "table": "x"})
    for source in sources:
        assert not resolve_contexts(source, output=outputs[0])["output"].is_read_by_input


def test_resolve_write_contexts_rejects_two_names_for_one_output(database):
    database.create_table("other", "id int")
    with pytest.raises(ConfigError, match="`output` and `cells` both write"):
        resolve_contexts(
            {"path": "in.csv"},
            output=database.locate("t"),
            cells=database.locate(get_qualified_name(database, "t")),
        )


def test_run_job_may_read_its_output_only_to_add_rows(database, job):
    database.create_table("raw", "id int, x float", ROWS)
    database.create_table("clean", "id int, x float", [(1, 9.0)])
    settings = {"output": database.locate("clean", replace=["id"]), "strategy": "mean"}
    new_rows = "SELECT * FROM raw WHERE id NOT IN (SELECT id FROM clean)"
    job.run_in_process(input=database.locate(query=new_rows), **settings)
    with pytest.raises(ConfigError, match="would overwrite the input"):
        job.run_in_process(input=database.locate(query=new_rows.replace("NOT", "")), **settings)
    assert database("SELECT * FROM clean ORDER BY id") == [(1, 9.0), (2, 3.0), (3, 3.0)]
