"""SQL92 filters over a message's properties, with Apache's rules for types and for NULL."""

from collections.abc import Mapping
from functools import cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Final

from txrocket.filter import sql_terms as terms
from txrocket.filter.sql_terms import SqlError, Term
from txrocket.filter.sql_values import Incomparable
from txrocket.wire.errors import quoted
from txrocket.wire.property_tests import PropertyTest

if TYPE_CHECKING:
    from lark import Lark

__all__ = ["SqlError", "SqlFilter", "compile_sql"]

MAX_LENGTH: Final = 32767

# NOT binds tighter than =, so `NOT a = 5` is `(NOT a) = 5`, as on Apache.
_GRAMMAR: Final = r"""
?any_of: all_of ("OR"i all_of)*
?all_of: equality ("AND"i equality)*
?equality: ordering
    | equality "=" ordering -> equal
    | equality "<>" ordering -> unequal
    | equality "IS"i "NULL"i -> is_null
    | equality "IS"i "NOT"i "NULL"i -> is_not_null
?ordering: operand
    | ordering ORDER operand -> ordered
    | ordering "BETWEEN"i operand "AND"i operand -> between
    | ordering "NOT"i "BETWEEN"i operand "AND"i operand -> outside
    | ordering "IN"i _texts -> among
    | ordering "NOT"i "IN"i _texts -> not_among
_texts: "(" TEXT ("," TEXT)* ")"
?operand: "+" operand -> bracketed
    | "-" operand -> minus
    | "NOT"i operand -> negated
    | "(" any_of ")" -> bracketed
    | NAME -> property_named
    | TEXT -> text
    | WHOLE -> whole
    | REAL -> real
    | "TRUE"i -> true
    | "FALSE"i -> false
    | "NULL"i -> null

ORDER: /<=|>=|<(?!>)|>/
NAME: /[a-z_$][a-z0-9_$]*/i
TEXT: /'[^']*(''[^']*)*'/
WHOLE: /0|[1-9][0-9]*[lL]?/
REAL.2: /([0-9]+\.[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|[0-9]+[eE][+-]?[0-9]+/
COMMENT.2: /--[^\r\n]*[\r\n]/ | /\/\*.*?\*\//s
%ignore COMMENT
%ignore /[ \t\n\r\f]+/
"""

_BUILDERS: Final = SimpleNamespace(
    any_of=lambda parts: terms.any_of(*parts),
    all_of=lambda parts: terms.all_of(*parts),
    equal=lambda parts: terms.equal(*parts),
    unequal=lambda parts: terms.negated(terms.equal(*parts)),
    is_null=lambda parts: terms.is_null(*parts),
    is_not_null=lambda parts: terms.negated(terms.is_null(*parts)),
    ordered=lambda parts: terms.ordered(*parts),
    between=lambda parts: terms.between(*parts),
    outside=lambda parts: terms.outside(*parts),
    among=lambda parts: terms.among(*parts),
    not_among=lambda parts: terms.negated(terms.among(*parts)),
    bracketed=lambda parts: terms.bracketed(*parts),
    minus=lambda parts: terms.minus(*parts),
    negated=lambda parts: terms.negated(*parts),
    property_named=lambda parts: terms.property_named(*parts),
    text=lambda parts: terms.literal(terms.unquote(*parts)),
    whole=lambda parts: terms.whole(*parts),
    real=lambda parts: terms.real(*parts),
    true=lambda _: terms.literal(True),
    false=lambda _: terms.literal(False),
    null=lambda _: terms.literal(None),
)


class SqlFilter:
    def __init__(self, term: Term) -> None:
        self._evaluate = term.evaluate
        self.test = PropertyTest(self.matches, tuple(sorted(term.names)), term.requirements)
        self.size = term.size  # operators and operands, as a measure of what matching costs

    def matches(self, properties: Mapping[str, str]) -> bool:
        """Only true selects: unknown does not, nor does a property that is not a number."""
        try:
            return self._evaluate(properties) is True
        except Incomparable:
            return False


def compile_sql(expression: str) -> SqlFilter:
    try:
        if len(expression) > MAX_LENGTH:
            raise SqlError(f"it is longer than {MAX_LENGTH} characters")
        try:
            term = _parse(expression)
        except SqlError:
            if "--" not in expression:
                raise
            # Only second, as without a line break Apache reads `--5` as five.
            term = _parse(expression + "\n")
        return SqlFilter(terms.condition(term))
    except SqlError as error:
        raise SqlError(f"{quoted(expression)} is not an SQL92 filter: {error}") from None


def _parse(expression: str) -> Term:
    from lark import UnexpectedInput

    try:
        term: Term = _parser().parse(expression)  # type: ignore[assignment]
    except UnexpectedInput as error:
        if getattr(getattr(error, "token", None), "type", None) == "$END":
            raise SqlError("it ends too soon") from None
        at = error.pos_in_stream or 0
        raise SqlError(f"unexpected {quoted(expression[at:], 20)} at character {at + 1}") from None
    return term


@cache
def _parser() -> "Lark":
    from lark import Lark  # late, as most brokers never see a filter

    return Lark(_GRAMMAR, start="any_of", parser="lalr", lexer="basic", transformer=_BUILDERS)
