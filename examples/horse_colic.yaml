# Horses admitted with colic (M. McLeish and M. Cecile, UCI). The file has no header.
input:
  path: data/horse_colic.csv
  names: [surgery, age, hospital_number, temperature, pulse, breathing, extremities, peripheral_pulse,
    membranes, refill, pain, peristalsis, distension, tube, reflux, reflux_ph, feces, abdomen,
    cell_volume, protein, tap, tap_protein, outcome, lesion, lesion_1, lesion_2, lesion_3, pathology]
output: out/horse_colic.csv
dropped: out/horse_colic-dropped.csv
report: out/horse_colic

key: hospital_number
ignore: [outcome, lesion, lesion_1, lesion_2, lesion_3, pathology]   # unknown at admission
drop: {if_missing: outcome, max_missing: 0.6}
round: true
columns:
  {surgery: &label {kind: label}, age: *label, membranes: *label, tube: *label, reflux: *label,
   peripheral_pulse: *label, feces: *label, abdomen: *label, tap: *label, refill: {order: [1, 2, 3]},
   extremities: &four {order: [1, 2, 3, 4]}, peristalsis: *four, distension: *four,
   pain: {order: [1, 2, 3, 4, 5]}, reflux_ph: {fill: false}, tap_protein: {fill: false}}
