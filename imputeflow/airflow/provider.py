"""Metadata for Airflow's provider registry. This module is imported before Airflow initializes."""

import imputeflow

_REPORTS_DIRECTORY_DESCRIPTION = (
    "Directory of the report copies that the UI shows. Workers need write access and the API "
    "server needs read access, so use a shared file system or an object store URI such as "
    "``s3://my_connection@bucket/reports``. Defaults to ``<base_log_folder>/imputeflow``."
)


def get_provider_info() -> dict[str, object]:
    """Return the operators, links and configuration options of this provider."""
    return {
        "package-name": "imputeflow",
        "name": "imputeflow",
        "description": "Impute missing values, with validation, gates and scored reports.",
        "versions": [imputeflow.__version__],
        "operators": [
            {"integration-name": "imputeflow", "python-modules": ["imputeflow.airflow.operators"]}
        ],
        "extra-links": ["imputeflow.airflow.report_link.ReportLink"],
        "config": {
            "imputeflow": {
                "description": "Settings of the imputeflow provider.",
                "options": {
                    "reports_folder": {
                        "description": _REPORTS_DIRECTORY_DESCRIPTION,
                        "version_added": "0.1.0",
                        "type": "string",
                        "example": "/mnt/shared/imputeflow-reports",
                        "default": "",
                    }
                },
            }
        },
    }
