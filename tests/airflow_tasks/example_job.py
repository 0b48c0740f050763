"""A minimal job over the `small.csv` that the `airflow` fixture writes."""

JOB_CONFIG = "input: small.csv\noutput: out/small.csv\nstrategy: mean\n"
EXPECTED_OUTPUT = "a,b\n1,x\n2,x\n3,y\n"
