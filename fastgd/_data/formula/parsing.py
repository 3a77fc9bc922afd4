"""A formula's parts, from formulaic's parser."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import Factor, Token

from fastgd._base.columns import Absorbed


class Parts(NamedTuple):
    response: Any
    features: Any
    absorbed: Absorbed

    @property
    def has_intercept(self) -> bool:
        return any(term.degree == 0 for term in self.features)


class _Parser(DefaultFormulaParser):
    """After the bar, a^b means what a:b does."""

    def get_tokens_from_formula(self, formula: str, *, context: Any) -> Iterable[Token]:
        tokens, is_absorbed = [], False
        for token in super().get_tokens_from_formula(formula, context=context):
            symbol = token.token if token.kind is Token.Kind.OPERATOR else ""
            is_absorbed |= "|" in symbol
            tokens.append(token.copy_with_attrs(token=":") if is_absorbed and symbol == "^" else token)
        return tokens


@contextlib.contextmanager
def as_value_error() -> Iterator[None]:
    try:
        yield
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"the formula cannot be used: {error}") from error


@functools.lru_cache(maxsize=64)
@as_value_error()
def parse(text: str, dotted: tuple[str, ...]) -> Parts:
    """`dotted` are the columns that a "." may stand for."""
    formula = Formula(text, _parser=_Parser(), _context={"__formulaic_variables_available__": dotted})
    response, right = getattr(formula, "lhs", ()), getattr(formula, "rhs", ())
    features, *bars = right if isinstance(right, tuple) and right else (right,)
    if isinstance(response, tuple) or not len(response) or len(bars) > 1:
        raise ValueError(f"the formula must be 'response ~ terms' or 'response ~ terms | absorbed', not {text!r}")
    absorbed = [term.factors for bar in bars for term in bar if term.degree]
    if others := [each for factors in absorbed for each in factors if each.eval_method is not Factor.EvalMethod.LOOKUP]:
        raise ValueError(f"only columns can follow the bar, not {others[0]}: whatever their type, they are categories")
    return Parts(response, features, tuple(tuple(each.expr for each in factors) for factors in absorbed))


def term_name(name: str, text: str, dotted: tuple[str, ...]) -> str:
    """How the formula writes the term that has these factors, or "" if it has none."""
    with contextlib.suppress(FormulaicError, SyntaxError, ValueError):
        [wanted] = (term for term in Formula(name) if term.degree)
        return next(
            (str(term) for term in parse(text, dotted).features if set(term.factors) == set(wanted.factors)), ""
        )
    return ""
