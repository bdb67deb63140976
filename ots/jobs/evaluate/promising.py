"""From the settings to the promise that is asked of one question."""

from collections.abc import Mapping

from ots.certify.counting import auto_miss
from ots.errors import OtsError
from ots.questions import Score
from ots.rules.promises import Miss, Promise
from ots.settings import Settings
from ots.tables.cells import label_key, listed
from ots.tables.task import Task


def promise_for(task: Task, settings: Settings) -> Promise:
    tolerance = settings.tolerance if task.type == "score" else 0
    miss: Miss | None = None
    if isinstance(settings.miss, float):
        miss = settings.miss if settings.miss < 1 else None
    elif named := _limits_named(task, settings):
        miss = {option: limit for option, limit in named.values() if limit < 1}
    elif task.has_classes:
        drawn = ~task.picked | task.picked.all()  # Only these show how common each class is.
        miss = auto_miss(tolerance, task.labels[drawn], task.groups[drawn])
    return Promise(risk=settings.risk, miss=miss or None, tolerance=tolerance)


def guards_classes(task: Task, settings: Settings, promise: Promise) -> bool:
    """Whether answers that swallow a class are held back. One number for `miss` settles it all."""
    by_default = not isinstance(settings.miss, float) and not isinstance(promise.miss, float)
    if task.spec.part and _limits_named(task, settings):
        return False  # So does one number for a label of a multi.
    return by_default and promise.risk < 1 and task.has_classes


def check_promises(tasks: Mapping[str, Task], settings: Settings) -> None:
    miss = settings.miss
    if isinstance(miss, Mapping):
        known = {key for task in tasks.values() for key in _limits_named(task, settings)}
        if unknown := [key for key in miss if key not in known]:
            labels = [name for task in tasks.values() for name in _labels_of(task)]
            raise OtsError(
                f"miss names {listed(unknown)}, and the labels are {listed(labels)}.",
                "Name one of those in {miss}.",
            )
    for name, task in tasks.items():
        if not task.has_classes and isinstance(miss, float) and miss < 1:
            raise OtsError(
                "miss needs the same options in every row, and these each have their own. Leave "
                "it at auto."
            )
        named = _limits_named(task, settings) if isinstance(miss, Mapping) else miss != "auto"
        if settings.risk == 1 and not (named and promise_for(task, settings).miss):
            raise OtsError(
                f"A risk of 1 turns that promise off, and nothing else is promised for {name!r}.",
                "Give {miss} a share for one of its labels, or lower {risk}.",
            )


def _labels_of(task: Task) -> list[str]:
    return [task.spec.part.label] if task.spec.part else task.label_names or task.options[0]


def _limits_named(task: Task, settings: Settings) -> dict[object, tuple[str, float]]:
    """The keys of `miss` that name this question's labels, each with its option and its limit."""
    if not (isinstance(miss := settings.miss, Mapping) and task.has_classes):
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
    if task.spec.part:  # A label's own name stands for the rows that have it.
        option_of[label_key(task.spec.part.label)] = "yes"
    named = (key for key in miss if label_key(key) in option_of)
    return {key: (option_of[label_key(key)], miss[key]) for key in named}
