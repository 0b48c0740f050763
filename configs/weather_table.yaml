# Impute one day of a database table. `python configs/data/load_database.py` creates the database,
# and the local Airflow defines its connection. For PostgreSQL, only the connection changes.
input:
  conn_id: weather_db
  query: select * from readings where day = {{ ds }}    # the date is passed as a bind parameter
output:
  conn_id: weather_db
  table: readings_filled
  replace: [day]    # a rerun replaces the rows with the same `day`
model: {load: out/weather/model.imf}

airflow:
  # Each output of weather_daily.yaml triggers a run of this DAG for the same date.
  schedule: ["out/weather/filled/*.parquet"]
  tags: [weather]
