"""The base class of all settings models, shared field types, and validation error formatting."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import date, datetime
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from imputeflow.config.secrets import redact_secrets
from imputeflow.errors import ConfigError, format_suggestion

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)

KeyPath = tuple[int | str, ...]
"""The keys and list indices that lead to a nested setting, such as `("columns", "age", "min")`."""

BASE_DIRECTORY_CONTEXT_KEY = "base_directory"
"""Key in pydantic's validation context: the directory against which relative paths resolve."""

_PREFORMATTED_ERROR_TYPE = "preformatted"


def make_validation_error(message: str) -> PydanticCustomError:
    """Return an error for a validator to raise. `message` is shown verbatim after the key path."""
    return PydanticCustomError(_PREFORMATTED_ERROR_TYPE, "{message}", {"message": message})


def wrap_union_error(description: str) -> WrapValidator:
    """Return a validator that reports one error for a union, instead of one per member type.

    The message is "expected <description>, got <value>."
    """

    def validate_union(value: object, handler: ValidatorFunctionWrapHandler) -> object:
        try:
            return handler(value)
        except ValidationError:
            raise make_validation_error(f"expected {description}, got {value!r}.") from None

    return WrapValidator(validate_union)


def list_validation_errors(error: ValidationError) -> list[tuple[KeyPath, str]]:
    """Return the key path and the message of each error in `error`."""
    return [(details["loc"], _format_error_message(details)) for details in error.errors()]


def format_key_path(key_path: KeyPath) -> str:
    """Return `key_path` in dotted form, such as `columns.age.min`."""
    return ".".join(map(str, key_path))


def _format_error_message(details: ErrorDetails) -> str:
    error_type = details["type"]
    value = details["input"]
    if error_type == _PREFORMATTED_ERROR_TYPE:
        return details["msg"]
    if error_type == "missing":
        return "this setting is required."
    if error_type == "model_type":
        return f"expected a mapping of settings, got {value!r}."
    if error_type == "tuple_type":
        return f"expected a list, such as [{value!r}], got {value!r}."
    return f"{details['msg'].replace('Input should', 'should')}, got {value!r}."


def _stringify_column_name(name: object) -> object:
    """Convert a pandas column name such as a number, tuple or timestamp to a string.

    Frame adapters match column names as strings. Invalid names are left for `StrictStr` to reject.
    """
    is_valid_name = isinstance(name, Hashable) and name is not None and not isinstance(name, bool)
    return str(name) if is_valid_name else name


def _wrap_scalar_in_list(value: object) -> object:
    return value if isinstance(value, list | tuple | set | frozenset) else [value]


def _unwrap_numpy_scalar(value: Any) -> object:
    """Convert a NumPy scalar, as from a grid search or `Series.min()`, to a Python scalar."""
    return value.item() if getattr(value, "shape", None) == () else value


ColumnName = Annotated[StrictStr, BeforeValidator(_stringify_column_name)]
ColumnNames = Annotated[
    tuple[ColumnName, ...],
    BeforeValidator(_wrap_scalar_in_list, json_schema_input_type=str | list[str]),
]
NonEmptyString = Annotated[StrictStr, Field(min_length=1)]
SqlExpression = Annotated[StrictStr, Field(min_length=1, max_length=2000)]
NonNegativeInteger = Annotated[StrictInt, Field(ge=0)]
PositiveInteger = Annotated[StrictInt, Field(ge=1)]
FiniteNumber = Annotated[StrictFloat, Field(allow_inf_nan=False)]
ScalarValue = Annotated[
    StrictBool | StrictInt | FiniteNumber | StrictStr | datetime | date,
    wrap_union_error("a number, a string, a boolean or a date"),
]
ScalarValues = Annotated[
    tuple[ScalarValue, ...],
    BeforeValidator(_wrap_scalar_in_list, json_schema_input_type=ScalarValue | list[ScalarValue]),
]


class _SettingsMetaclass(ModelMetaclass):
    """Converts a constructor's `ValidationError` to `ConfigError`.

    An `__init__` override would also run for nested models, whose errors would lose their key path.
    """

    def __call__(cls, *args: object, **kwargs: object) -> Any:
        if args:
            raise ConfigError(
                f"{cls.__name__} takes keyword arguments only, got positional argument {args[0]!r}."
            )
        try:
            return super().__call__(**kwargs)
        except ValidationError as error:
            lines = [
                f"{format_key_path(key_path) or cls.__name__}: {message}"
                for key_path, message in list_validation_errors(error)
            ]
            raise ConfigError(redact_secrets("\n".join(lines))) from None


class Settings(BaseModel, metaclass=_SettingsMetaclass):
    """Base class of settings: immutable, rejects unknown keys, and raises `ConfigError`.

    In a subclass, the first paragraph of the class docstring and the field docstrings are user
    documentation: they are copied to the JSON Schema and to docs/reference.md.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        defer_build=True,
        serialize_by_alias=True,
    )

    @model_validator(mode="wrap")
    @classmethod
    def _validate_and_format_errors(cls, data: object, handler: Callable[[object], Self]) -> Self:
        if isinstance(data, Mapping):
            data = {key: _unwrap_numpy_scalar(value) for key, value in data.items()}
        try:
            return handler(data)
        except ValidationError as error:
            # Format here, because the suggestion for an unknown key requires `cls.model_fields`.
            errors = [cls._format_error(details) for details in error.errors()]
            raise ValidationError.from_exception_data(cls.__name__, errors) from None

    @classmethod
    def _format_error(cls, details: ErrorDetails) -> InitErrorDetails:
        if details["type"] == "extra_forbidden":
            key = details["loc"][-1]
            valid_keys = [field.alias or name for name, field in cls.model_fields.items()]
            message = f"unknown key {key!r}. {format_suggestion(key, valid_keys)}"
        else:
            message = _format_error_message(details)
        return {
            "type": make_validation_error(message),
            "loc": details["loc"],
            "input": details["input"],
        }

    def _reject_ineffective_keys(self, keys: Iterable[str], condition: str) -> None:
        """Raise a validation error if any of `keys` differs from its default.

        `condition` completes the message "<keys> would have no effect <condition>."
        """
        if non_default_keys := self._format_non_default_keys(keys):
            raise make_validation_error(
                f"{non_default_keys} would have no effect {condition}. Remove it."
            )

    def _format_non_default_keys(self, keys: Iterable[str]) -> str:
        """Return the `keys` that differ from their defaults as a comma-separated string."""
        fields = type(self).model_fields
        return ", ".join(
            f"`{key}`"
            for key in keys
            if getattr(self, key) != fields[key].get_default(call_default_factory=True)
        )
