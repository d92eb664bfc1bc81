"""Derived features such as `cpu / traffic`. A formula is parsed and walked, never executed."""

import ast
import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches

import numpy as np

from nightmill.lib.core.errors import ConfigError
from nightmill.lib.detect.features import Floats

LONGEST = 300
OPERATORS: dict[type, Callable[..., Floats]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
FUNCTIONS: dict[str, Callable[..., Floats]] = {"abs": np.abs, "log": np.log, "log1p": np.log1p, "sqrt": np.sqrt}
SIGNS = {"^": "**", "²": "**2", "³": "**3", "×": "*", "−": "-"}


def evaluate(formula: str, columns: Mapping[str, Floats]) -> Floats:
    """The formula's value per row: infinite after a division by zero, NaN where it is undefined."""
    if formula in columns:
        return columns[formula]
    if len(formula) > LONGEST:
        raise ConfigError(f"A feature has {len(formula)} characters, and the limit is {LONGEST}.")
    not_arithmetic = ConfigError(
        f"The feature '{formula}' is neither a numeric column nor a formula. A formula has numbers, columns "
        f"(in quotes if the name has spaces or signs), + - * / ^, brackets and {', '.join(FUNCTIONS)}."
    )

    def walk(node: ast.expr) -> Floats:
        match node:
            case ast.Name(id=name) | ast.Constant(value=str(name)):
                return _column(name, formula, columns)
            case ast.Constant(value=int(number) | float(number)):
                return np.asarray(float(number))
            case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
                return OPERATORS[type(operator)](walk(left), walk(right))
            case ast.UnaryOp(sign, operand) if type(sign) in OPERATORS:
                return OPERATORS[type(sign)](walk(operand))
            case ast.Call(ast.Name(id=function), [argument], []) if function in FUNCTIONS:
                return FUNCTIONS[function](walk(argument))
        raise not_arithmetic

    # A quoted name is matched as a whole, so that the signs in it stay.
    text = re.sub(r"""'[^']*'|"[^"]*"|.""", lambda found: SIGNS.get(found[0], found[0]), formula.strip())
    try:
        with np.errstate(all="ignore"):
            values = walk(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, OverflowError):
        raise not_arithmetic from None
    if values.ndim == 0:
        raise ConfigError(f"The feature '{formula}' uses no column, so it is the same for every row.")
    return values


def _column(name: str, formula: str, columns: Mapping[str, Floats]) -> Floats:
    spellings = {column.lower(): column for column in columns}
    if name.lower() in spellings:
        return columns[spellings[name.lower()]]
    near = get_close_matches(name, columns, n=1)
    hint = f"Did you mean '{near[0]}'?" if near else f"The numeric columns are: {', '.join(columns) or 'none'}."
    raise ConfigError(f"The feature '{formula}' needs a numeric column '{name}', and there is none. {hint}")
