"""Runs the job of the working directory as a pandas or polars script, and prints stage timings."""

import json
import sys
from importlib import import_module
from pathlib import Path

import imputeflow as imf
from imputeflow.progress import record_timing
from imputeflow.validation import SchemaValidator

_FILE_KEYS = ("input", "output", "report")


def main(library_name: str) -> None:
    library = import_module(library_name)
    job = json.loads(Path("job.yaml").read_text())
    imputer = imf.Imputer(**{key: value for key, value in job.items() if key not in _FILE_KEYS})
    timings: dict[str, float] = {}
    with record_timing("read", timings):
        frame = library.read_parquet(job["input"])
    with record_timing("fit", timings):
        model = imputer.fit(frame).fitted_
    with record_timing("fill", timings):
        result = model.imputer.transform_batch(model.imputer.encode_frame(frame))
    with record_timing("score", timings):
        report = model.build_report(result.compute_statistics(model.profile.get()))
    with record_timing("report", timings):
        Path("report.html").write_text(report.to_html(), encoding="utf-8")
    with record_timing("write", timings):
        write = result.frame.to_parquet if library_name == "pandas" else result.frame.write_parquet
        write(job["output"])

    # The fit validated the input, and the fill both input and output. Repeat that to time it.
    validator = SchemaValidator.from_schema(job["schema"])
    validation: dict[str, float] = {}
    with record_timing("input", validation):
        validator.validate_input(frame)
    with record_timing("output", validation):
        validator.validate_output(result.frame)
    timings["fit"] -= validation["input"]
    timings["fill"] -= validation["input"] + validation["output"]
    timings["validate"] = 2 * validation["input"] + validation["output"]
    print(json.dumps({"timings": timings, "repeated": sum(validation.values())}))


if __name__ == "__main__":
    main(sys.argv[1])
