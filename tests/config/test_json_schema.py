import inspect
import re

import pytest

import imputeflow as imf
from imputeflow.config.json_schema import build_config_json_schema

PUBLIC_SETTINGS_CLASSES = [
    getattr(imf, name)
    for name in (
        *("Column", "Drop", "Scoring", "Constant", "KNN", "Tree", "Forest", "Boosting"),
        *("Linear", "Interpolate", "Forward", "Auto"),
    )
]


def test_build_config_json_schema_omits_python_sections_of_docstrings():
    definitions = build_config_json_schema()["$defs"]
    assert definitions["Constant"]["description"] == "Impute a fixed value."
    assert not any(">>>" in model.get("description", "") for model in definitions.values())


@pytest.mark.parametrize("settings_class", PUBLIC_SETTINGS_CLASSES)
def test_docstring_documents_same_fields_as_json_schema(settings_class):
    declarations = re.findall(r"^([\w, ]+) : ", inspect.getdoc(settings_class), re.MULTILINE)
    documented_fields = set(", ".join(declarations).split(", "))
    properties = settings_class.model_json_schema()["properties"]
    assert documented_fields == properties.keys() - {"method"}
