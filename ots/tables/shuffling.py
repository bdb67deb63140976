"""Rows whose right answer always stands in the same place, as TruthfulQA's stands first."""

import hashlib
from collections.abc import Sequence

from ots.prompting.rotations import orders_for
from ots.questions import Choice
from ots.tables.labels import Majority
from ots.tables.schema import LabelSchema

SHUFFLED = (
    "The right answer stands in the same place in every row, so each row's options were shuffled. "
    "Otherwise a position alone would score perfectly."
)


def shuffled_order(options: Sequence[str], row: str) -> list[int]:
    """It depends on the texts alone, so the store serves any seed. Equal ones keep their order."""
    ranks = [hashlib.sha256(ascii((row, option)).encode()).digest() for option in options]
    return sorted(range(len(options)), key=ranks.__getitem__)


def is_always_in_one_place(tally: Sequence[Majority]) -> bool:
    """Whether the right answers differ, and their positions do not."""
    right = {(row.label, row.schema.names[row.label]) for row in tally if row.label is not None}
    return len(right) > 1 and len(dict(right)) == 1


def shuffled(schema: LabelSchema) -> LabelSchema:
    """Options that refer to each other, such as "All of the above", stay where they are."""
    names = schema.names
    if orders_for(Choice.model_construct(criteria=dict.fromkeys(names)), "balanced") == "written":
        return schema
    return schema.reordered(shuffled_order(names, "\n".join(sorted(names))))
