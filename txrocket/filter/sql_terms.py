"""Builds a filter out of closures, one for each operator, as the parser meets them."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Final, Literal, NamedTuple

from txrocket._errors import RocketError
from txrocket.filter.sql_values import INT32, INT64, Long, Value, compare
from txrocket.wire.property_tests import Requirement

MAX_DEPTH: Final = 64
MAX_TERMS: Final = 2000

Evaluate = Callable[[Mapping[str, str]], Value]

_ORDERINGS: Final = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


class SqlError(RocketError):
    """An expression that is not a filter."""


class Term(NamedTuple):
    evaluate: Evaluate
    kind: Literal["literal", "property", "condition", "negation"]
    depth: int = 1
    size: int = 1
    names: frozenset[str] = frozenset()  # of the properties that it reads
    requirements: tuple[Requirement, ...] = ()  # without which it is not true

    @property
    def value(self) -> Value:
        return self.evaluate({})

    @property
    def is_boolean(self) -> bool:
        return self.kind == "condition" or (
            self.kind == "literal" and isinstance(self.value, bool | None)
        )


def _over(
    operands: tuple[Term, ...],
    evaluate: Evaluate,
    kind: Literal["literal", "property", "condition", "negation"] = "condition",
) -> Term:
    depth = 1 + max(operand.depth for operand in operands)
    size = 1 + sum(operand.size for operand in operands)
    if depth > MAX_DEPTH:
        raise SqlError(f"it is nested more than {MAX_DEPTH} deep")
    if size > MAX_TERMS:
        raise SqlError(f"it has more than {MAX_TERMS} operators and operands; IN takes a long list")
    return Term(evaluate, kind, depth, size, frozenset().union(*[each.names for each in operands]))


def literal(value: Value) -> Term:
    return Term(lambda _: value, "literal")


def whole(text: str) -> Term:
    digits = text.rstrip("lL")
    if len(digits) > 19 or (number := int(digits)) not in INT64:
        raise SqlError("a whole number is larger than 64 bits")
    return literal(number if number in INT32 else Long(number))


def real(text: str) -> Term:
    if math.isinf(number := float(text)):
        raise SqlError("a number is too large")
    return literal(number)


def unquote(text: str) -> str:
    return text[1:-1].replace("''", "'")


def property_named(name: str) -> Term:
    name = str(name)
    return Term(lambda properties: properties.get(name), "property", names=frozenset({name}))


def bracketed(term: Term) -> Term:
    return _over((term,), term.evaluate, term.kind)._replace(requirements=term.requirements)


def condition(term: Term) -> Term:
    if term.is_boolean:
        return term
    if term.kind != "property":
        raise SqlError("a number or a text stands where a condition is needed")
    get = term.evaluate  # text is never true, whatever it spells
    return _over((term,), lambda properties: None if get(properties) is None else False)


def minus(term: Term) -> Term:
    get = term.evaluate

    def evaluate(properties: Mapping[str, str]) -> Value:
        value = get(properties)
        # Properties are text, so theirs is unknown too.
        return None if isinstance(value, str | bool | None) else type(value)(-value)

    return _over((term,), evaluate, "negation")


def negated(term: Term) -> Term:
    get = condition(term).evaluate
    return _over((term,), lambda properties: None if (v := get(properties)) is None else not v)


def _junction(deciding: bool, terms: tuple[Term, ...]) -> Term:
    tests = [condition(term).evaluate for term in terms]

    def evaluate(properties: Mapping[str, str]) -> Value:
        verdict: Value = not deciding
        for test in tests:
            if (value := test(properties)) is deciding:
                return deciding
            if value is None:
                verdict = None
        return verdict

    return _over(terms, evaluate)


def any_of(*terms: Term) -> Term:
    return _junction(True, terms)


def all_of(*terms: Term) -> Term:
    requirements = tuple(each for term in terms for each in term.requirements)
    return _junction(False, terms)._replace(requirements=requirements)


def is_null(term: Term) -> Term:
    get = term.evaluate
    return _over((term,), lambda properties: get(properties) is None)


def equal(left: Term, right: Term) -> Term:
    if any(term.kind == "literal" and term.value is None for term in (left, right)):
        raise SqlError("nothing equals NULL; use IS NULL")
    if left.kind == right.kind == "literal" and left.is_boolean and not right.is_boolean:
        raise SqlError("TRUE and FALSE cannot be compared with a number or a text")
    get_left, get_right = left.evaluate, right.evaluate

    def evaluate(properties: Mapping[str, str]) -> Value:
        one, other = get_left(properties), get_right(properties)
        # Lopsided, as on Apache: an absent right side is false, or true if both are absent.
        if other is None:
            return one is None
        if one is None:
            return None
        if isinstance(one, str) and isinstance(other, str):
            return one == other
        return compare(one, other) == 0

    return _comparison(left, "=", right, evaluate)


def _comparison(left: Term, symbol: str, right: Term, evaluate: Evaluate) -> Term:
    term = _over((left, right), evaluate)
    if left.kind != "property" or right.kind != "literal":
        return term
    (name,), value = left.names, right.value
    if isinstance(value, str):
        return term._replace(requirements=((name, frozenset({value})),))
    if type(value) is not int:
        return term
    start = {">": value + 1, ">=": value, "=": value}.get(symbol, INT32.start)
    stop = {"<": value, "<=": value + 1, "=": value + 1}.get(symbol, INT32.stop)
    return term._replace(requirements=((name, range(start, stop)),))


def ordered(left: Term, symbol: str, right: Term) -> Term:
    for term in (left, right):
        if term.is_boolean or (term.kind == "literal" and isinstance(term.value, str)):
            raise SqlError("only numbers and properties can be compared by size")
    get_left, get_right, holds = left.evaluate, right.evaluate, _ORDERINGS[symbol]

    def evaluate(properties: Mapping[str, str]) -> Value:
        one, other = get_left(properties), get_right(properties)
        return None if one is None or other is None else bool(holds(compare(one, other), 0))

    return _comparison(left, symbol, right, evaluate)


def between(term: Term, low: Term, high: Term) -> Term:
    inside = all_of(ordered(term, ">=", low), ordered(term, "<=", high))
    if low.kind == high.kind == "literal" and compare(high.value, low.value) < 0:
        raise SqlError("BETWEEN needs its lower bound first")
    return inside


def outside(term: Term, low: Term, high: Term) -> Term:
    return any_of(ordered(term, "<", low), ordered(term, ">", high))


def among(term: Term, *quoted_texts: str) -> Term:
    if term.kind != "property":
        raise SqlError("IN needs a property on its left")
    get, texts = term.evaluate, frozenset(map(unquote, quoted_texts))
    test = _over((term,), lambda properties: None if (v := get(properties)) is None else v in texts)
    return test._replace(requirements=tuple((name, texts) for name in term.names))
