# Impute one day of New York airport weather with the model from weather_refit.yaml:
#   imputeflow run configs/weather_refit.yaml
#   imputeflow run configs/weather_daily.yaml --date 2013-01-12
input: "data/weather/{{ ds }}.csv"
output: "out/weather/filled/{{ ds }}.parquet"
report: "out/weather/reports/daily/{{ ds }}"
model: {load: out/weather/model.imf}

# On 2013-01-13, 53% of `pressure` is missing, so that run fails the gate and publishes nothing.
gates: {max_missing: {warn: 0.3, fail: 0.5}}

airflow:
  schedule: "@daily"
  start_date: 2013-01-11
  end_date: 2013-01-16
  catchup: true
  max_active_runs: 2
  wait_for_input: 1h    # timeout for the input file and the first model to appear
  poke_interval: 30s
  tags: [weather]
