"""Random SQL92 expressions, sound and damaged, and properties to try them on."""

import random

_NAMES = ("a", "b", "c", "A", "_x$1", "TAGS")
_INTEGERS = ("0", "1", "5", "5", "10", "5L", "1000", "2147483648", "9223372036854775807")
_FLOATS = ("5.0", "5.5", "5.", ".5", "1e3", "1E+3", "55e-1", "1.5e300", "9007199254740993.0")
_STRINGS = ("'5'", "'abc'", "''", "'it''s'", "'TRUE'", "' 5'", "'5.5'", "'订单'", "'a--b'", "'0.0'")
_BOOLEANS = ("TRUE", "FALSE")
_ODD_LITERALS = (
    *("NULL", "0.0", "0e0", ".0", "1e-400", "1e400", "007", "0L", "0x10"),
    *("9223372036854775808", "99999999999999999999"),
)
_PLAIN_VALUES = ("0", "1", "5", "5", "10", "-5", "1000", "5.5", "abc", "true", "false")
_ODD_VALUES = (
    *(" 5", "5 ", "+5", "05", "-0", "-0.0", "5.0", "5.", ".5", "1e3", "5d", "5f", "5L", "1_0"),
    *("NaN", "nan", "Infinity", "-Infinity", "inf", "0x10", "0x1p3", "５", "\t5\n"),
    *("2147483648", "9007199254740993", "9223372036854775807", "9223372036854775808"),
    *("99999999999999999999", "TRUE", "True", "", "it's", "订单", "null"),
)
_ORDERINGS = ("<", "<=", ">", ">=")
_GAPS = ("\t", "\n", "\r\n", "\f", "  ", " /* note */ ", "/***/", " -- note\n")
_STRAYS = (
    *("!=", "==", "(", ")", ",", "+", "-", "*", "'", '"', ";", ".", "/*", "é", "--", "-- note"),
    *("LIKE", "CONTAINS", "AND", "OR", "NOT", "IS", "IN", "BETWEEN", "NULL", "rubbish", "5"),
)

Tokens = list[str]


class SqlSamples:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def expression(self) -> str:
        tokens = self._condition(depth=self._random.randrange(4))
        if self._chance(0.2):
            self._damage(tokens)
        text = "".join(self._spelling(token) + self._gap() for token in tokens).rstrip(" ")
        return text + " -- note" if self._chance(0.02) else text

    def properties(self) -> dict[str, str]:
        return {
            name: self._pick(_ODD_VALUES if self._chance(0.4) else _PLAIN_VALUES)
            for name in _NAMES
            if self._chance(0.8)
        }

    def _condition(self, depth: int) -> Tokens:
        if depth == 0:
            return self._predicate()
        left = self._condition(depth - 1)
        right = self._condition(self._random.randrange(depth))
        return self._random.choice(
            [
                [*left, "AND", *right],
                [*left, "OR", *right],
                [*left, "OR", *right],
                ["(", *left, ")", self._pick(("AND", "OR", "=", "<>")), "(", *right, ")"],
                ["NOT", "(", *left, ")"],
                ["(", *left, ")", "IS", *self._maybe_not(), "NULL"],
            ]
        )

    def _predicate(self) -> Tokens:
        subject = [self._pick(_NAMES)] if self._chance(0.85) else self._operand()
        choices = [self._pick(_STRINGS), *[",", self._pick(_STRINGS)] * self._random.randrange(3)]
        return self._random.choice(
            [
                [*subject, "=", *self._operand()],
                [*subject, "<>", *self._operand()],
                [*self._operand(), self._pick(("=", "<>", *_ORDERINGS)), *subject],
                [*subject, self._pick(_ORDERINGS), *self._number()],
                [*subject, self._pick(_ORDERINGS), *self._operand()],
                [*subject, *self._maybe_not(), "BETWEEN", *self._number(), "AND", *self._number()],
                [*subject, *self._maybe_not(), "IN", "(", *choices, ")"],
                [*subject, "IS", *self._maybe_not(), "NULL"],
                [*self._maybe_not(), *subject],
            ]
        )

    def _operand(self) -> Tokens:
        if self._chance(0.4):
            return self._number()
        if self._chance(0.1):
            return [self._pick(("-", "+", "NOT")), *self._operand()]
        return [self._pick(self._random.choice([_NAMES, _STRINGS, _BOOLEANS]))]

    def _number(self) -> Tokens:
        sign = [self._pick(("-", "-", "+"))] if self._chance(0.15) else []
        [kind] = self._random.choices([_INTEGERS, _FLOATS, _NAMES, _ODD_LITERALS], [11, 6, 2, 1])
        return [*sign, self._pick(kind)]

    def _damage(self, tokens: Tokens) -> None:
        at = self._random.randint(0, len(tokens))
        removed = self._random.randrange(2)
        tokens[at : at + removed] = [self._pick(_STRAYS)] if self._chance(0.75) else []

    def _spelling(self, token: str) -> str:
        return token.lower() if token not in _NAMES and self._chance(0.2) else token

    def _gap(self) -> str:
        if self._chance(0.9):
            return " "
        return self._pick(_GAPS) if self._chance(0.7) else ""

    def _maybe_not(self) -> Tokens:
        return ["NOT"] if self._chance(0.4) else []

    def _pick(self, options: tuple[str, ...]) -> str:
        return self._random.choice(options)

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability
