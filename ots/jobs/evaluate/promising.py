"""From the settings to the promise that is asked of one question."""

from collections.abc import Mapping

from ots.certify.promises import auto_miss
from ots.errors import OtsError
from ots.jobs.settings import Settings
from ots.questions import Score
from ots.rules.promises import Miss, Promise
from ots.tables.cells import label_key, listed
from ots.tables.examples import Task


def promise_for(task: Task, settings: Settings) -> Promise:
    tolerance = settings.tolerance if task.type == "score" else 0
    miss: Miss | None = None
    if isinstance(settings.miss, float):
        miss = settings.miss if settings.miss < 1 else None
    elif isinstance(settings.miss, dict) and _options_named(task, settings.miss):
        named = _options_named(task, settings.miss)
        miss = {
            option: settings.miss[key] for key, option in named.items() if settings.miss[key] < 1
        }
    elif has_classes(task):
        drawn = ~task.picked | task.picked.all()  # Only these show how common each class is.
        miss = auto_miss(tolerance, task.labels[drawn], task.groups[drawn])
    return Promise(risk=settings.risk, miss=miss or None, tolerance=tolerance)


def guards_classes(task: Task, settings: Settings, promise: Promise) -> bool:
    """Whether answers that swallow a class are held back. One number for `miss` settles it all."""
    by_default = not isinstance(settings.miss, float) and not isinstance(promise.miss, float)
    if task.part and isinstance(settings.miss, dict) and _options_named(task, settings.miss):
        return False  # So does one number for a label of a multi.
    return by_default and promise.risk < 1 and has_classes(task)


def has_classes(task: Task) -> bool:
    """Where each row has its own options, a position in the list is no class."""
    return task.only_question is not None or task.type == "noul"


def check_promises(tasks: Mapping[str, Task], settings: Settings) -> None:
    miss = settings.miss
    if isinstance(miss, dict):
        known = {key for task in tasks.values() for key in _options_named(task, miss)}
        if unknown := [key for key in miss if key not in known]:
            labels = [name for task in tasks.values() for name in _labels_of(task)]
            raise OtsError(
                f"miss names {listed(unknown)}, and the labels are {listed(labels)}.",
                "Name one of those in {miss}.",
            )
    for name, task in tasks.items():
        if not has_classes(task) and isinstance(miss, float) and miss < 1:
            raise OtsError(
                "miss needs the same options in every row, and these each have their own. Leave "
                "it at auto."
            )
        named = _options_named(task, miss) if isinstance(miss, dict) else miss != "auto"
        if settings.risk == 1 and not (named and promise_for(task, settings).miss):
            raise OtsError(
                f"A risk of 1 turns that promise off, and nothing else is promised for {name!r}.",
                "Give {miss} a share for one of its labels, or lower {risk}.",
            )


def _labels_of(task: Task) -> list[str]:
    return [task.part.label] if task.part else task.label_names or task.options[0]


def _options_named(task: Task, miss: Mapping[str, float]) -> dict[str, str]:
    """The keys of `miss` that are this question's, as the label column or the question has them."""
    if not has_classes(task):
        return {}
    options = task.options[0]
    spellings: list[list[object]] = [[*options]]
    if task.type == "noul":
        spellings += [["false", "true"]]
    if isinstance(task.only_question, Score):
        spellings += [[*task.only_question.criteria]]
    spellings += [[*(task.label_names or options)]]  # The last has the final say.
    option_of = {
        label_key(word): option
        for own in spellings
        for word, option in zip(own, options, strict=True)
    }
    if task.part:  # A label's own name stands for the rows that have it.
        option_of[label_key(task.part.label)] = "yes"
    return {key: option_of[label_key(key)] for key in miss if label_key(key) in option_of}
