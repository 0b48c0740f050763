# Daily ozone in New York, May to September 1973 (R's datasets::airquality).
input: data/airquality.csv
output: out/airquality.csv
cells: {path: out/airquality-cells.csv, interval: 0.9}
report: out/airquality

order_by: [Month, Day]      # ozone is autocorrelated over several days
key: [Month, Day]
indicators: [Ozone, Solar.R]
schema:
  columns:
    Ozone: {type: integer, min: 1}
    Solar.R: {type: integer, min: 0, max: 400}
gates: {max_missing: 0.3}
