# Field records of penguins (K. Gorman and Palmer Station Antarctica LTER, CC0).
input: data/penguins_raw.csv
output: out/penguins_raw.csv
dropped: out/penguins_raw-dropped.csv
cells: {path: out/penguins_raw-cells.csv, interval: 0.9}
report: out/penguins_raw

key: [studyName, Individual ID]
group_by: Species           # the relation between body mass and sex depends on the species
drop: {if_missing: Body Mass (g)}   # two rows have no measurements
round: true
schema:
  columns:
    Sex: {allowed: [FEMALE, MALE]}
    Delta 15 N (o/oo): {type: number}
    Delta 13 C (o/oo): {type: number}
