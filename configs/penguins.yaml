# Palmer penguins: 344 rows, 19 missing values. Credits are in data/README.md.
name: penguins
input: {path: data/penguins.csv}    # paths are relative to this file
output: {path: out/penguins.parquet}
report: {path: out/report}

strategy: {method: knn, k: 5, weights: distance}
columns:
  body_mass_g: {strategy: tree, min: 2500}
ignore: [year]

# Constraints on the output. They also apply to the input, except that it may have missing values.
schema:
  columns:
    species: {type: text, allowed: [Adelie, Chinstrap, Gentoo]}
    island: {type: text, allowed: [Biscoe, Dream, Torgersen]}
    bill_length_mm: {type: number, min: 25, max: 65}
    bill_depth_mm: {type: number, min: 10, max: 25}
    flipper_length_mm: {type: integer, min: 160, max: 240}
    body_mass_g: {type: integer, min: 2000, max: 7000}
    sex: {type: text, allowed: [female, male]}

airflow: {schedule: "@daily", start_date: 2026-01-01}
