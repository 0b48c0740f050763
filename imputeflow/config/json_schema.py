"""Generation of the job config's JSON Schema, for editors and for docs/reference.md."""

from datetime import timedelta

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from imputeflow.config.job import JobConfig
from imputeflow.config.locations import Location
from imputeflow.config.methods import Auto, Method, get_registered_methods


def build_config_json_schema() -> JsonSchemaValue:
    """Return the JSON Schema of a job config, including the methods of installed plugins."""
    get_registered_methods()  # Called for its side effect of loading the plugins.
    schema = JobConfig.model_json_schema(schema_generator=_ConfigSchemaGenerator)
    return {"$schema": _ConfigSchemaGenerator.schema_dialect, **schema, "title": "imputeflow job"}


class _ConfigSchemaGenerator(GenerateJsonSchema):
    """Describes the settings models as they are written in YAML, including shorthands."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        json_schema = super().model_schema(schema)
        model = schema["cls"]
        if "description" in json_schema:
            # The sections after the summary document the Python API.
            json_schema["description"] = json_schema["description"].partition("\n\n")[0]
        if issubclass(model, Location):
            # A string is shorthand for `path`. Validators ignore object keywords for a string.
            json_schema["type"] = ["object", "string"]
        if issubclass(model, Method):
            # `method` has a default in Python, but is the discriminator in YAML.
            json_schema["required"] = ["method", *json_schema.get("required", ())]
        return json_schema

    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> object:
        if schema.get("default_factory") is Auto:
            return Auto().method
        default = super().get_default_value(schema)
        return int(default.total_seconds()) if isinstance(default, timedelta) else default

    def field_title_should_be_set(self, schema: object) -> bool:
        return False
