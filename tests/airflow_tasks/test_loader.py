from datetime import timedelta

import pytest

from benchmarks import dag_parsing
from tests.airflow_tasks.example_job import JOB_CONFIG

pytestmark = pytest.mark.integration

DATED_CONFIG = "input: 'raw/{{ ds }}.csv'\noutput: 'out/../filled/{{ ds }}.csv'\n"


def test_load_dags_imports_no_data_library_and_reads_no_data(airflow):
    airflow.write_file("job.yaml", dag_parsing.CONFIG_TEMPLATE.format(number=0))
    _, _, dag_count, data_libraries = dag_parsing.measure_parsing(airflow.config_directory)
    assert (dag_count, data_libraries) == (1, [])


def test_load_dags_chains_the_stages_and_declares_assets(airflow):
    airflow.write_file("job.yaml", DATED_CONFIG + "model: {load: model.imf}")
    tasks = airflow.parse_dags()["job"]["tasks"]
    assert {name: task["upstream"] for name, task in tasks.items()} == {
        "validate": set(),
        "fit": {"validate"},
        "fill": {"fit"},
        "publish": {"fill"},
        "clean_up": {"validate", "fit", "publish"},
    }
    base_uri = f"file://{airflow.config_directory}"
    assert tasks["validate"]["inlets"] == [f"{base_uri}/raw/*.csv", f"{base_uri}/model.imf"]
    assert tasks["publish"]["outlets"] == [f"{base_uri}/filled/*.csv"]


def test_load_dags_prefers_the_nearest_setting_and_merges_tags(airflow):
    airflow.write_file(
        "imputeflow_configs.py",
        "from imputeflow.airflow import load_dags\n"
        "load_dags('../configs', globals(), owner='code', retries=9)",
    )
    airflow.write_file(
        "defaults.yaml", "airflow: {retries: 5, retry_delay: 2m, tags: [a], catchup: true}"
    )
    airflow.write_file(
        "team/defaults.yaml", "airflow: {retries: 4, tags: [b], start_date: 2026-01-01}"
    )
    airflow.write_file("team/inheriting.yaml", JOB_CONFIG + "airflow: {schedule: '@daily'}")
    airflow.write_file(
        "team/overriding.yaml", JOB_CONFIG + "airflow: {retries: 0, catchup: false, tags: [c]}"
    )
    dags = airflow.parse_dags()
    assert dags.keys() == {"inheriting", "overriding"}
    inheriting_task, overriding_task = (
        dags["inheriting"]["tasks"]["fit"],
        dags["overriding"]["tasks"]["fit"],
    )
    assert (inheriting_task["owner"], inheriting_task["retries"]) == ("code", 4)
    assert overriding_task["retries"] == 0
    assert inheriting_task["retry_delay"] == timedelta(minutes=2)
    assert (dags["inheriting"]["catchup"], dags["overriding"]["catchup"]) == (True, False)
    assert dags["overriding"]["tags"] == {"imputeflow", "a", "b", "c"}


def test_load_dags_limits_active_runs_if_runs_write_the_same_file(airflow):
    airflow.write_file("fixed.yaml", JOB_CONFIG)
    airflow.write_file("dated.yaml", DATED_CONFIG)
    airflow.write_file("one_model.yaml", DATED_CONFIG + "model: {save: model.imf}")
    limits = {name: dag["max_active_runs"] for name, dag in airflow.parse_dags().items()}
    assert limits == {"fixed": 1, "dated": 16, "one_model": 1}


def test_load_dags_limits_active_runs_if_the_schedule_is_finer_than_the_path(airflow):
    cases = [
        ("ds", "'@hourly'", 1),
        ("ds", "'0 1,23 * * *', timezone: Asia/Tokyo", 1),
        ("ds", "[sales]", 1),
        ("ds[:7]", "'@daily'", 1),
        ("data_interval_end | ds", "'@hourly'", 1),
        ("ds", "'@daily'", 16),
        ("ds[:7]", "'@quarterly'", 16),
        ("ts_nodash", "[sales]", 16),
        ("logical_date.strftime('%d-%H')", "'@hourly'", 16),
    ]
    for index, (expression, schedule, _) in enumerate(cases):
        locations = f'input: small.csv\noutput: "{{{{ {expression} }}}}.csv"\n'
        airflow.write_file(f"job{index}.yaml", locations + f"airflow: {{schedule: {schedule}}}")
    dags = airflow.parse_dags()
    limits = [dags[f"job{index}"]["max_active_runs"] for index in range(len(cases))]
    assert limits == [expected_limit for *_, expected_limit in cases]
    outlets = dags["job0"]["tasks"]["publish"]["outlets"]
    assert outlets == [f"file://{airflow.config_directory}/*.csv"]


def test_load_dags_uses_an_interval_timetable_if_templates_need_one(airflow):
    hourly = "airflow: {schedule: '@hourly', timezone: Asia/Tokyo}"
    airflow.write_file("trigger.yaml", DATED_CONFIG + hourly)
    airflow.write_file(
        "interval.yaml", DATED_CONFIG.replace("ds", "data_interval_start | ds") + hourly
    )
    trigger, interval = (
        airflow.parse_dags()[name]["serialized"]["timetable"] for name in ("trigger", "interval")
    )
    assert trigger["__type"].endswith("CronTriggerTimetable")
    assert interval["__type"].endswith("CronDataIntervalTimetable")
    assert trigger["__var"]["timezone"] == interval["__var"]["timezone"] == "Asia/Tokyo"


def test_load_dags_schedules_on_the_input_and_on_paths_uris_and_names(airflow):
    schedule = "[input, 'made/{{ ds }}.csv', 's3://bucket/key', sales]"
    airflow.write_file("job.yaml", JOB_CONFIG + f"airflow: {{schedule: {schedule}}}")
    condition = airflow.parse_dags()["job"]["serialized"]["timetable"]["__var"]["asset_condition"]
    assert [asset.get("uri") or asset["name"] for asset in condition["objects"]] == [
        f"file://{airflow.config_directory}/small.csv",
        f"file://{airflow.config_directory}/made/*.csv",
        "s3://bucket/key",
        "sales",
    ]


@pytest.mark.parametrize(
    ("config_text", "expected_message"),
    [
        (JOB_CONFIG + "sede: 1", "bad.yaml:4: sede: unknown key 'sede'. Did you mean 'seed'?"),
        ("input: [", "bad.yaml:2"),
        ("", "contains no settings"),
        ("- a list", "expected a mapping"),
        (JOB_CONFIG + "airflow: 3", "expected a mapping"),
        (JOB_CONFIG + "airflow: {schedule: whenever}", "whenever"),
        (JOB_CONFIG + "airflow: {dag_id: two words}", "is not a DAG id"),
        (JOB_CONFIG + "airflow: {catchup: true, schedule: '@daily'}", "requires a start date"),
        (JOB_CONFIG + "airflow: {timezone: Mars/Olympus}", "unknown time zone"),
        (JOB_CONFIG + "airflow: {retry_delay: soon}", "such as 30s"),
        (JOB_CONFIG + "airflow: {schedule: [out/small.csv]}", "each run would trigger the next"),
        (JOB_CONFIG + f"airflow: {{tags: [{'x' * 200}]}}", "tag"),
    ],
)
def test_load_dags_isolates_a_broken_config_and_shows_its_error(
    airflow, config_text, expected_message
):
    airflow.write_file("good.yaml", JOB_CONFIG)
    airflow.write_file("bad.yaml", config_text)
    dags = airflow.parse_dags()
    assert {name: "broken-config" in dag["tags"] for name, dag in dags.items()} == {
        "good": False,
        "bad": True,
    }
    assert expected_message in dags["bad"]["doc_md"]


def test_broken_config_dag_keeps_its_schedule_and_fails_without_retries(airflow):
    airflow.write_file(
        "typo.yaml", JOB_CONFIG + "name: sales\nairflow: {schedule: '@hourly', retrys: 1}"
    )
    assert (
        airflow.parse_dags()["sales"]["serialized"]["timetable"]["__var"]["expression"]
        == "0 * * * *"
    )
    run = airflow.run_dag("sales")
    assert (run["state"], run["tries"]) == ("failed", {"validate": 1})


def test_load_dags_isolates_invalid_defaults_to_their_directory(airflow):
    airflow.write_file("good.yaml", JOB_CONFIG)
    airflow.write_file("team/defaults.yaml", "airflow: {retrys: 1}")
    airflow.write_file("team/job.yaml", JOB_CONFIG)
    dags = airflow.parse_dags()
    assert "defaults.yaml:1" in dags["job"]["doc_md"]
    assert "broken-config" not in dags["good"]["tags"]


def test_load_dags_gives_a_duplicate_dag_id_to_the_file_of_that_name(airflow):
    airflow.write_file("sales.yaml", JOB_CONFIG + "name: sales")
    airflow.write_file("a_copy.yaml", JOB_CONFIG + "name: sales")
    dags = airflow.parse_dags()
    assert "broken-config" not in dags["sales"]["tags"]
    assert "a_copy.yaml: " in dags["sales_broken"]["doc_md"]
