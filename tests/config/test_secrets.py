import json

import pytest

import imputeflow as imf
from imputeflow.config.secrets import has_plaintext_secret, redact_secrets

URLS_WITH_PASSWORD = [
    "postgresql://ann:hunter two@db/shop",
    "postgresql://ann: hunter@db/shop",
    "postgresql://ann:hunter\ttwo\nthree@db/shop",
    "postgresql://ann:one@two hunter/three@db/shop",
    "postgresql://ann:${PASSWORD} hunter@db/shop",
    "postgresql://ann lee:hunter@db/shop",
    "postgresql://ann@server:hunter@db/shop",
    "postgresql://:hunter@db/shop",
    f"postgresql://ann:{'x' * 3000}hunter@db/shop",
    "postgresql://db/shop?password='one hunter'",
    "postgresql://db/shop?password= hunter",
    "mysql://db/shop?passwd=hunter",
]


@pytest.mark.parametrize("url", URLS_WITH_PASSWORD, ids=range(len(URLS_WITH_PASSWORD)))
def test_literal_password_is_refused_and_redacted(url, tmp_path):
    assert "hunter" not in redact_secrets(f"Cannot open {url} now.")
    config = tmp_path / "job.yaml"
    config.write_text(json.dumps({"input": {"url": url, "table": "t"}, "output": "out.csv"}))
    with pytest.raises(imf.ConfigError, match="plaintext password") as exc_info:
        imf.run_job(config)
    assert "hunter" not in str(exc_info.value)
    assert "ann:${PGPASSWORD}@host" in str(exc_info.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://${USER}:${PASSWORD}@db:5432/shop",
        "postgresql://ann@db:5432/shop?password=${PASSWORD}",
        "sqlite:///C:/my data/ann@home.db",
    ],
)
def test_has_plaintext_secret_accepts_url_without_literal_password(url):
    assert not has_plaintext_secret(url)


def test_redact_secrets_keeps_text_between_urls():
    text = "From mysql://ann:a b@one/shop to mysql://bob:c@two/shop"
    assert redact_secrets(text) == "From mysql://ann:***@one/shop to mysql://bob:***@two/shop"
