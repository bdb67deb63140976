"""Typed questions to a local language model, answered from its logits.

The public interface is the names exported here and from `ots.evaluation`. All else is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ots.answers import ChoiceAnswer, NoulAnswer, Response, ScoreAnswer, Usage
    from ots.engine import Engine
    from ots.errors import OtsError
    from ots.questions import Choice, Multi, Noul, Score
    from ots.rules.file import Calibration

__all__ = [
    "Calibration",
    "Choice",
    "ChoiceAnswer",
    "Engine",
    "Multi",
    "Noul",
    "NoulAnswer",
    "OtsError",
    "Response",
    "Score",
    "ScoreAnswer",
    "Usage",
]
_HOMES = ("errors", "questions", "answers", "rules.file", "engine")


def __getattr__(name: str) -> object:
    """Import on first use, so that a command's --help does not wait for NumPy."""
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(f"ots.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module 'ots' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
