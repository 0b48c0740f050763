import re

from markdown_it import MarkdownIt

from tests.report.builders import build_full_report


def test_render_markdown_escapes_user_text():
    text = "<b>a</b> | *b* _c_ [d](e) ![f](g) `` ``` ~~h~~ &amp; \\\n# i"
    report = build_full_report(text).model_copy(update={"error": f"```\n{text}"})
    plain_report = build_full_report("t").model_copy(update={"error": "t"})
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    html = parser.render(report.to_markdown())
    expected = parser.render(plain_report.to_markdown())
    assert re.findall(r"<\w+", html) == re.findall(r"<\w+", expected)
    assert (
        "<td>n&lt;b&gt;a&lt;/b&gt; | *b* _c_ [d](e) ![f](g) `` ``` ~~h~~ &amp;amp; \\ # i" in html
    )
