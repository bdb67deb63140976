"""The settings that would make a long run several times shorter."""

from collections.abc import Sequence

from ots.reading.readout import Item
from ots.sources.work import work
from ots.tables.examples import Task

_SEVERALFOLD = 2.5
_COSTED_ROWS = 200


def shortcuts(tasks: Sequence[Task], lists: Sequence[list[Item]], *, has_states: bool) -> list[str]:
    """As remedies. `lists` hold each task's items."""
    items = [item for own in lists for item in own[:_COSTED_ROWS]]
    is_fixed = all(task.only_question and task.has_documents for task in tasks)

    def gain(changed: list[Item]) -> float:
        return work(items) / max(work(changed), 1)

    found = []
    skipping = gain([item._replace(wants="states") for item in items])
    in_one_order = gain([item._replace(orders="written") for item in items])
    if is_fixed and has_states and skipping >= _SEVERALFOLD:
        found.append(
            f"With {{head=only}}, the model skips the options and is about {skipping:.0f} times as "
            "fast, but its raw answers are not measured."
        )
    elif in_one_order >= _SEVERALFOLD:
        found.append(
            f"With {{orders=written}}, it reads the options in one order and is about "
            f"{in_one_order:.0f} times as fast, but that order may sway its answers."
        )
    if is_fixed:
        found.append(
            "With {model=none}, a sentence encoder answers alone. That is many times as fast, and "
            "often as good where the classes are topics."
        )
    else:
        found.append("To measure a random sample of the rows, set {limit}.")
    return found
