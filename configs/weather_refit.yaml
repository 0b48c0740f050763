# Refit weekly on all available daily files. The new model replaces the one that
# weather_daily.yaml uses only if it passes the gates. Credits are in data/README.md.
input: data/weather/*.csv
model: {save: out/weather/model.imf}
report: out/weather/reports/refit

strategy: knn
columns:
  pressure: {strategy: interpolate}    # between adjacent hours at the same airport
group_by: [origin]
order_by: time_hour
key: [origin, time_hour]
schema:
  columns:
    origin: {type: text, allowed: [EWR, JFK, LGA]}
    humid: {type: number, min: 0, max: 100}
    wind_dir: {type: integer, min: 0, max: 360}
    pressure: {type: number, min: 900, max: 1100}

gates:
  columns:
    pressure: {min_skill: 0.5}    # at most half the error of mean imputation

# With `start_date` set, unpausing the DAG immediately starts the run for the most recent Sunday.
airflow: {schedule: "@weekly", start_date: 2013-01-06, tags: [weather]}
