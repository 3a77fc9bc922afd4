"""A formula's parts, from formulaic's parser."""

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import Factor, Token

from fastgd._base.columns import Absorbed

_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")  # a string, or else a name in backticks


class Parts(NamedTuple):
    response: Any
    features: Any
    absorbed: Absorbed

    @property
    def has_intercept(self) -> bool:
        return any(term.degree == 0 for term in self.features)


def unquoted(code: str) -> tuple[str, dict[str, str]]:
    """With an alias for each name in backticks, and the name of each alias.

    Formulaic's own aliases can be one for two names, or change between calls, and it stores knots and centres by them.
    """
    aliases = {}

    def alias(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        aliases[made := f"_quoted_{match[2].encode().hex()}_"] = match[2]
        return made

    return _QUOTED.sub(alias, code), aliases


class _Parser(DefaultFormulaParser):
    """After the bar, a^b means what a:b does."""

    def get_tokens_from_formula(self, formula: str, *, context: Any) -> Iterable[Token]:
        tokens, is_absorbed, (formula, aliases) = [], False, unquoted(formula)
        for token in super().get_tokens_from_formula(formula, context=context):
            symbol = token.token if token.kind is Token.Kind.OPERATOR else ""
            is_absorbed |= "|" in symbol
            text = ":" if is_absorbed and symbol == "^" else token.token
            for alias, name in aliases.items():
                text = text.replace(alias, name if token.kind is Token.Kind.NAME else f"`{name}`")
            tokens.append(token.copy_with_attrs(token=text))
        if "1" in aliases.values() or "1" in context["__formulaic_variables_available__"]:
            raise ValueError("a formula cannot tell a column named '1' from the intercept: rename it")
        # Formulaic leaves these out of ".", but misses some. `dotted` has none of them.
        context["__formulaic_variables_used_lhs__"] = []
        return tokens


@contextlib.contextmanager
def as_value_error() -> Iterator[None]:
    try:
        yield
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"the formula cannot be used: {error}") from error


def _formula(text: str, dotted: tuple[str, ...]) -> Any:
    return Formula(text, _parser=_Parser(), _context={"__formulaic_variables_available__": dotted})


def has_dot(text: str) -> bool:
    probe = "`"  # which no name in a formula can be
    return any(each.expr == probe for term in parse(text, (probe,)).features for each in term.factors)


@functools.lru_cache(maxsize=64)
@as_value_error()
def parse(text: str, dotted: tuple[str, ...]) -> Parts:
    """`dotted` are the columns that a "." may stand for."""
    formula = _formula(text, dotted)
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
        [wanted] = (term for term in _formula(name, ()) if term.degree)
        terms = parse(text, dotted).features
        return next((str(term) for term in terms if set(term.factors) == set(wanted.factors)), "")
    return ""
