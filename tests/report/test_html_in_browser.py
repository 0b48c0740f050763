"""Tests of the HTML report in Chromium from the PATH, driven by Playwright."""

import os
import shutil

import pytest

from tests.report.builders import build_full_report

pytestmark = pytest.mark.integration

CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
MARKUP = "</style></title></text><img src=x.png><script>document.title='ran'</script>\"'&lt;{{7*7}}"
EXPECTED_CAPTIONS = [
    "Observed and filled values",
    "200 hidden cells: fill against actual",
    "Importance of predictors",
    "Tuning: k against k",
    "Missing share over time",
    "RMSE over time",
    "The tree's rules (of a large tree, the commonest)",
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        is_required = os.environ.get("IMPUTEFLOW_REQUIRE_SERVICES") == "1"
        (pytest.fail if is_required else pytest.skip)("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS.split())


@pytest.fixture
def open_page(browser, tmp_path):
    """Yield a function that opens HTML; then check for external requests and console errors."""
    path = tmp_path / "report.html"
    requests = []
    messages = []

    def open_html(html, width=1280, enable_javascript=True):
        path.write_text(html, encoding="utf-8")
        page = browser.new_page(
            viewport={"width": width, "height": 800},
            java_script_enabled=enable_javascript,
            offline=True,
        )
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(path.as_uri())
        return page

    yield open_html
    for context in browser.contexts:
        context.close()
    assert set(requests) == {path.as_uri()}
    # The sandboxed notebook iframe logs that it blocks the scripts that Playwright injects.
    assert [message for message in messages if "frame is sandboxed" not in message] == []


def test_page_shows_headline_first_and_all_charts_without_javascript(open_page):
    page = open_page(build_full_report("k").to_html(), enable_javascript=False)
    sections = [section.get_attribute("id") for section in page.locator("section").all()]
    assert sections[:5] == ["verdict", "failures", "gates", "findings", "columns"]
    assert sections[5:] == ["history", "together", "details", "rows", "run"]
    assert page.locator("#verdict").bounding_box()["y"] < 100
    assert page.locator("#verdict").evaluate("e => getComputedStyle(e).borderTopWidth") == "5px"
    card = page.locator("article").first
    assert card.locator("figcaption").all_inner_texts() == EXPECTED_CAPTIONS
    outline = card.locator(".rules span").all_inner_texts()
    assert outline == ["k", "a → k 9 rows", "b → k 9 rows"]
    for chart in page.locator("svg.chart").all():
        chart_box = chart.bounding_box()
        path_box = chart.locator("path").first.bounding_box()
        assert chart_box["width"] > 240
        assert chart_box["x"] <= path_box["x"]
        assert path_box["x"] + path_box["width"] <= chart_box["x"] + chart_box["width"]
    page.locator("#columns a").last.click()
    assert page.locator("article:target h3").inner_text().startswith("when")


@pytest.mark.parametrize("width", [320, 390, 700, 1280])
@pytest.mark.parametrize("name", ["k", "averylongnamewithoutanyspace" * 6])
def test_page_has_no_horizontal_overflow(open_page, width, name):
    page = open_page(build_full_report(name).to_html(), width)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator("#columns .rating").first.is_visible()


def test_page_escapes_user_text(open_page):
    report = build_full_report(MARKUP).model_copy(update={"error": MARKUP})
    page = open_page(report.to_html())
    assert page.locator("script, img").count() == 0
    assert page.locator("h1").inner_text() == page.locator(".error").inner_text() == MARKUP
    assert page.title().startswith(MARKUP)
    assert page.locator("article svg").first.get_attribute("aria-label").startswith(f"n{MARKUP}")


def test_page_fits_a4_and_expands_config_in_print(open_page):
    page = open_page(build_full_report("k").to_html(), width=688)  # A4 within its margins
    config_visibility_script = "document.querySelector('pre').checkVisibility()"
    assert not page.evaluate(config_visibility_script)
    page.emulate_media(media="print")
    assert page.evaluate(config_visibility_script)
    assert page.evaluate("document.documentElement.scrollWidth") == 688


def test_iframe_isolates_stylesheet_from_notebook(open_page):
    page = open_page(f"<meta charset=utf-8><h1>cell</h1>{build_full_report(MARKUP)._repr_html_()}")
    frame = page.frame_locator("iframe")
    assert frame.locator("h1").inner_text() == MARKUP
    font_size_script = "e => getComputedStyle(e).fontSize"
    assert page.locator("h1").evaluate(font_size_script) == "32px"
    assert frame.locator("h1").evaluate(font_size_script) == "25.6px"
    frame.locator("#columns a").last.click()
    assert frame.locator("article:target h3").inner_text().startswith("when")
