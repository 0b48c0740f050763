# A US health survey (NHANES 2009-2012). Many questions apply only to certain age ranges.
input: data/nhanes.csv
output: out/nhanes.csv
report: out/nhanes

round: true
columns:
  Education: {where: Age >= 20, order: [8thGrade, 9_11thGrade, HighSchool, SomeCollege, CollegeGrad]}
  HealthGen: {where: Age >= 12, order: [Poor, Fair, Good, Vgood, Excellent]}
  Testosterone: {where: Age >= 6 AND SurveyYr = '2011_12'}
  Diabetes: {where: Age >= 1}
  Height: {where: Age >= 2}
  BMI: {where: Age >= 2}
  DirectChol: {where: Age >= 6}
  TotChol: {where: Age >= 6}
  UrineVol1: {where: Age >= 6}
  UrineFlow1: {where: Age >= 6}
  Pulse: {where: Age >= 8}
  BPSysAve: {where: Age >= 8}
  BPDiaAve: {where: Age >= 8, missing: 0}
  PhysActive: {where: Age >= 12}
  DaysPhysHlthBad: {where: Age >= 12}
  DaysMentHlthBad: {where: Age >= 12}
  Work: {where: Age >= 16}
  SleepHrsNight: {where: Age >= 16}
  AlcoholYear: {where: Age >= 18}
  MaritalStatus: {where: Age >= 20}
  Smoke100: {where: Age >= 20}
