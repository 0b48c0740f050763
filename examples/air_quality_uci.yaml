# A year of hourly gas sensor readings (S. De Vito et al., UCI Air Quality).
input: data/air_quality_uci.csv
output: out/air_quality_uci.csv
cells: {path: out/air_quality_uci-cells.parquet, interval: 0.9}
report: out/air_quality_uci

missing: -200
order_by: [Date, Time]
key: [Date, Time]
round: true
columns:
  NMHC(GT): {fill: false}   # measured only in the first weeks, so 90% is missing
  CO(GT): {min: 0.1}
  C6H6(GT): {min: 0.1}
  NOx(GT): {min: 1}
  NO2(GT): {min: 1}
  RH: {min: 0, max: 100}
gates: {min_skill: 0.2}
