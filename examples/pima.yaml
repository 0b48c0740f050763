# A diabetes study (US NIDDK). The file has no header, and five columns encode missing as 0.
input:
  path: data/pima.csv
  names: [pregnancies, glucose, pressure, skinfold, insulin, bmi, pedigree, age, outcome]
output: out/pima.csv
report: out/pima

ignore: outcome             # using it as a predictor would cause target leakage
round: true
indicators: [skinfold, insulin]
columns:
  glucose: {missing: 0}
  pressure: {missing: 0}
  skinfold: {missing: 0, min: 7}
  insulin: {missing: 0, min: 14}
  bmi: {missing: 0}
