from tests.report.builders import build_column, build_report


def test_render_plain_text_replaces_line_breaks_in_column_names():
    text = str(build_report(build_column("Your\r\nage", clipped=1), build_column("Your\npay")))
    assert (text.count("Your age"), text.count("Your pay")) == (2, 1)
