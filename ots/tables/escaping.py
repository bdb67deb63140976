"""Keep a spreadsheet from running the text in a CSV or TSV file, in a way that can be undone."""

import re

# Apostrophes that the text already has count too, or they could not be told from the added one.
_FORMULA = re.compile(r"'*\s*([-=+@].*)", re.DOTALL)
_NUMBER = re.compile(r"[-+][.,]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?%?\s*")


def escape_formula(text: str) -> str:
    """With an apostrophe in front if it starts with =, +, - or @ and is no plain number."""
    return f"'{text}" if _needs_escape(text) else text


def unescape_formula(text: str) -> str:
    """The text that `escape_formula` was given. Any other leading apostrophe stays."""
    return text[1:] if text.startswith("'") and _needs_escape(text) else text


def _needs_escape(text: str) -> bool:
    formula = _FORMULA.match(text)
    return formula is not None and not _NUMBER.fullmatch(formula[1])
