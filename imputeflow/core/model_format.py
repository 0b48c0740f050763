"""Saves and loads a `ModelBundle` as the `model.json` document of an `.imf` archive.

The document's keys are the field names of `ModelDocument` and of the classes nested in it. Once a
format version is released, renaming one needs a new version and a step in `model_migration`.
"""

import os
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from imputeflow.arrays import Floats
from imputeflow.config.base import list_validation_errors
from imputeflow.core.fitted_imputer import FittedImputer
from imputeflow.core.model_bundle import LazyProfile, ModelBundle
from imputeflow.core.model_migration import migrate_format_1
from imputeflow.errors import ModelFileError
from imputeflow.evaluation.scorer import PrecomputedScorer
from imputeflow.meta_estimators.expanding_window import Estimator
from imputeflow.methods.base import SerializableState
from imputeflow.preprocessing.plan import ImputationPlan
from imputeflow.preprocessing.time_zones import FittedSettings
from imputeflow.report.reference_profile import ReferenceProfile
from imputeflow.storage.model_archive import read_model_archive, write_model_archive

if TYPE_CHECKING:
    from imputeflow.validation import SchemaValidator


class ModelDocument(SerializableState):
    """The root of `model.json`."""

    settings: FittedSettings
    plan: ImputationPlan
    estimator: Estimator
    history: Floats
    profile: ReferenceProfile
    table_schema: dict[str, Any] | None
    """The result of `SchemaValidator.to_dict`."""
    schema_has_custom_code: bool
    scorer: PrecomputedScorer
    date_formats: dict[str, str]


def save_model(model: ModelBundle, path: str | os.PathLike[str]) -> None:
    """Write `model` to `path`, with precomputed scores in place of its training table."""
    imputer, validator = model.imputer, model.imputer.validator
    document = ModelDocument.model_construct(
        settings=imputer.settings,
        plan=imputer.plan,
        estimator=imputer.estimator,
        history=imputer.history,
        profile=model.profile.get(),
        table_schema=validator.to_dict() if validator else None,
        schema_has_custom_code=bool(validator and not validator.is_serializable),
        scorer=model.scorer.precompute(sorted(imputer.estimator.baselines)),
        date_formats=imputer.date_formats,
    )
    write_model_archive(path, document.model_dump())


def load_model(
    path: str | os.PathLike[str], validator: "SchemaValidator | None" = None
) -> ModelBundle:
    """Read a model of any released format. `validator` replaces the saved schema in validation.

    Raises
    ------
    ModelFileError
        If the file is corrupt, needs an unregistered method, or needs `validator`.
    """
    document = _read_document(path)
    if validator is None and document.schema_has_custom_code:
        raise ModelFileError(
            f"{path} was fitted with a schema that has custom checks, and a model file stores "
            "no code. Pass the schema again: Imputer.load(path, schema=...)."
        )
    if validator is None and document.table_schema is not None:
        from imputeflow.validation import SchemaValidator

        validator = SchemaValidator.from_dict(document.table_schema)
    imputer = FittedImputer(
        document.settings,
        validator,
        document.plan,
        document.estimator,
        document.history,
        document.date_formats,
    )
    return ModelBundle(imputer, document.scorer, LazyProfile(document.profile))


def _read_document(path: str | os.PathLike[str]) -> ModelDocument:
    format_version, state = read_model_archive(path)
    if format_version == 1:
        try:
            state = migrate_format_1(state)
        except (LookupError, TypeError, AttributeError) as error:
            raise ModelFileError(
                f"{path} is not a valid model of format 1 ({error!r:.200}). "
                "Restore it from a copy, or fit and save the model again."
            ) from None
    try:
        return ModelDocument.model_validate(state)
    except ValidationError as error:
        key_path, message = list_validation_errors(error)[0]
        raise ModelFileError(
            f"{path} cannot be loaded: {'.'.join(map(str, key_path))}: {message} "
            "Register any plugin method first, or fit and save the model again."
        ) from None
