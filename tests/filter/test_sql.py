import random
from contextlib import suppress
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from txrocket.filter.sql import SqlError, compile_sql
from txrocket.loops import loops
from txrocket.wire.addresses import NO_HOST
from txrocket.wire.records import Record, encode_record

PROPERTIES = {
    "a": "5",
    "b": "10",
    "f": "5.5",
    "s": "abc",
    "q": "it's",
    "t": "TRUE",
    "big": "3000000000",
}


def matches(expression):
    return compile_sql(expression).matches(PROPERTIES)


@pytest.mark.parametrize(
    "expression",
    [
        *("a = 5", "a = '5'", "a = 5.0", "a = 5L", "f > 5.0", "a < b", "a >= .5e1", "a <> 4"),
        *("a = 5 OR s > 1", "x = 1 OR a = 5", "1 <> x", "x IS NULL", "a is not null", "x = y"),
        *("a BETWEEN 5 AND 6", "a NOT BETWEEN 6 AND 5", "a > -1", "a = --5", "+a = 5", "TRUE"),
        *("s IN ('x', 'abc')", "s NOT IN ('x')", "q = 'it''s'", "t = TRUE", "s = FALSE"),
        *("big > 2999999999", "big > 1.0", "a > 0.0", "NOT (a = 4)", "(a = 5) = TRUE"),
        *("a = 5 -- five\n AND /* ten */ b = 10", "a = 5 -- five", "a=4 or a=5 and b=10"),
        "nota IS NULL AND android IS NULL",
    ],
)
def test_true_selects(expression):
    assert matches(expression)
    assert not matches(f"NOT ({expression}\n)".replace("--5", "5"))


@pytest.mark.parametrize(
    "expression",
    [
        *("x = 1", "x <> 1", "x NOT IN ('a')", "x NOT BETWEEN 1 AND 2", "-a < 0", "NULL", "x"),
        *("f > 5", "s = 1", "s <> 1", "s > 1 OR a = 5", "big > 1", "TRUE = t", "s < b"),
    ],
)
def test_neither_unknown_nor_an_error_selects_even_when_negated(expression):
    assert not matches(expression)
    assert not matches(f"NOT ({expression})")


@pytest.mark.parametrize("expression", ["NOT a = 5", "t", "a = '5.0'", "A IS NOT NULL", "1 = x"])
def test_false_does_not_select(expression):
    assert not matches(expression)
    assert matches(f"NOT ({expression})")


@pytest.mark.parametrize(
    ("text", "as_whole", "as_real"),
    [
        *[(text, True, True) for text in ("5", "+5", "005")],
        *[(text, False, True) for text in (" 5 ", "5.", "5d", "0.5e1", "0x1.4p2")],
        *[(text, False, False) for text in ("5_0", "five", "5L", "", "NaN", "9" * 5000)],
        ("٥", True, False),
    ],
)
def test_a_property_is_read_as_java_reads_numbers(text, as_whole, as_real):
    assert compile_sql("a = 5").matches({"a": text}) == as_whole
    assert compile_sql("a = 5.0").matches({"a": text}) == as_real


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("a = 5 garbage", "unexpected 'garbage' at character 7"),
        ("s LIKE 'a%'", "at character 3"),
        ("a + 1 = 6", "at character 3"),
        ("a != 4", "at character 3"),
        ("a == 5", "at character 4"),
        ("a IN (5)", "at character 7"),
        ("a.b = 1", "at character 2"),
        ("a = 'open", "at character 5"),
        ("", "ends too soon"),
        ("(a = 5", "ends too soon"),
        ("5", "a condition is needed"),
        ("s > 'a'", "only numbers and properties"),
        ("a = NULL", "use IS NULL"),
        ("a BETWEEN 6 AND 5", "lower bound first"),
        ("'a' IN ('a')", "needs a property"),
        ("a = 9223372036854775808", "64 bits"),
        ("a = 1e999", "too large"),
        ("(" * 5000 + "a = 1" + ")" * 5000, "nested more than 64 deep"),
        ("NOT " * 100 + "a", "nested more than 64 deep"),
        (" OR ".join(["a = 1"] * 1000), "more than 2000"),
        ("a = '" + "x" * 40_000 + "'", "longer than 32767"),
    ],
    ids=lambda value: value[:30],
)
def test_what_is_not_a_filter_is_refused_with_the_reason(expression, complaint):
    with pytest.raises(SqlError, match=complaint):
        compile_sql(expression)


def test_long_lists_and_chains_are_fine():
    assert matches("a IN (" + ",".join(f"'{n}'" for n in range(4000)) + ")")
    assert matches(" OR ".join(f"a = {n}" for n in range(500)))


WORDS = [
    "a",
    "s",
    "x",
    "5",
    "5.5",
    "'abc'",
    "(",
    ")",
    ",",
    "=",
    "<>",
    "<",
    ">=",
    "-",
    "+",
    "NOT",
    "AND",
    "OR",
    "IS",
    "NULL",
    "IN",
    "BETWEEN",
    "TRUE",
]


@given(st.lists(st.sampled_from(WORDS), max_size=7).map(" ".join) | st.text(max_size=9))
def test_any_text_is_a_filter_or_a_clear_error(expression):
    try:
        outcome = matches(expression)
    except SqlError as error:
        outcome = "is not an SQL92 filter" in str(error)
        assert outcome
    assert isinstance(outcome, bool)


def test_the_loops_turn_away_only_what_the_filter_would():
    chance = random.Random(0)
    texts = ["5", "05", "6", "0", "-5", "+5", "5.0", "٥", "abc", "999999999", "3000000000", ""]
    values = ["5", "0", "-5", "5.5", "'5'", "'abc'", "2147483647", "3000000000", "b", "TRUE"]

    def condition(depth):
        name = chance.choice("ab")
        if not depth:
            symbol = chance.choice(["=", "<>", "<", "<=", ">", ">="])
            others = [f"({name}) IN ('5', 'abc')", f"{name} BETWEEN 1 AND 5", f"{name} IS NULL"]
            return chance.choice([f"{name} {symbol} {chance.choice(values)}"] * 6 + others)
        one, other = condition(depth - 1), condition(chance.randrange(depth))
        forms = ["{} AND {}", "({}) AND ({})", "{} OR {}", "NOT ({}) AND {}", "({}) = ({})"]
        return chance.choice(forms).format(one, other)

    labels = [{n: t for n, t in zip("ab", two, strict=True) if t} for two in product(texts, texts)]
    records = [encode_record(Record("T", 0, b"", its, 0, 0, 0, NO_HOST, NO_HOST)) for its in labels]
    with_requirements = 0
    for _ in range(400):
        with suppress(SqlError):
            sql = compile_sql(condition(chance.randrange(3)))
            passed = loops.sift_records(b"".join(records), sql.test, len(records), 2**30)[0]
            expected = [its for its in labels if sql.matches(its)]
            assert [record.properties for record in loops.decode_records(passed)] == expected
            with_requirements += bool(sql.test.requirements)
    assert with_requirements > 100
