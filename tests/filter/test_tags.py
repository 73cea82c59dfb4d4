import pytest

from txrocket.filter.tags import parse_tags, tag_codes


@pytest.mark.parametrize(
    ("expression", "tags"),
    [
        ("*", None),
        ("", None),
        (" * ", None),
        ("paid", {"paid"}),
        (" paid ||refunded||", {"paid", "refunded"}),
        ("a|b", {"a|b"}),
        ("two words || \u3000wide", {"two words", "\u3000wide"}),
    ],
)
def test_expressions(expression, tags):
    assert parse_tags(expression) == tags


def test_codes_are_java_hashes():
    assert tag_codes("TagA || 订单") == {2598919, 1129459}
