import re
from itertools import product

from imputeflow.report.html import MAX_COLUMN_CARDS, build_rule_outline
from imputeflow.report.records import LeafRule
from tests.report.builders import build_column, build_report


def test_build_rule_outline_omits_smallest_leaves():
    def build_outline(depth):
        paths = list(product("<>", repeat=depth))
        return build_rule_outline(
            [LeafRule(conditions=path, fill="1", rows=index) for index, path in enumerate(paths)]
        )

    assert [f"{line.depth}{line.condition}" for line in build_outline(2)] == [
        "0<",
        "1<",
        "1>",
        "0>",
        "1<",
        "1>",
    ]
    assert 30 < len(build_outline(6)) <= 40
    assert build_outline(6)[-1].leaf.rows == 63


def test_render_html_lists_all_columns_and_limits_cards():
    columns = [build_column(f"c{index}", index + 1) for index in range(MAX_COLUMN_CARDS + 20)]
    page = build_report(*columns, rows=1000).to_html()
    assert page.count('<th scope="row">') == len(columns)
    assert re.findall(r'<article id="column-(\d+)', page) == [
        str(index) for index in range(20, 100)
    ]
    assert f"drawn for the {MAX_COLUMN_CARDS} columns" in page
