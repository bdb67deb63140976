"""All that a calibration study reads of its labelled rows."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ots.arrays import Features, Floats
from ots.batch import Batch, Example
from ots.errors import Message, NoStatesError, OtsError
from ots.jobs.evaluate.describe import Answered
from ots.jobs.evaluate.job import AUTO_ENCODER, Job, check_head
from ots.jobs.evaluate.languages import MULTILINGUAL_ENCODER, need_for_other_languages
from ots.learn.dataset import Dataset
from ots.prompting.prompt import CONTENT_FREE_STATE, is_long_list, option_lines, states_digest
from ots.prompting.readout import EARLY_STOPS, ENCODER_ALONE, Extent, Item
from ots.questions import Choice, Noul, Question
from ots.rules.boilerplate import Boilerplate
from ots.rules.featurizer import Featurizer, Recipe, find_encoder
from ots.rules.head import EncoderUsed, StatesUsed
from ots.settings import Settings
from ots.sources.rounding import floored, without_zeros
from ots.sources.source import kind_of
from ots.sources.work import Pace, work
from ots.stats.metrics import Sample
from ots.tables.groups import originals, same_text
from ots.tables.task import Task

_log = logging.getLogger(__name__)
_OPTIONS = "the options' names"
_SEVERALFOLD, _COSTED_ROWS = 2.5, 200


@dataclass
class Evidence:
    """What is known of one question's rows."""

    task: Task
    answered: Answered
    dataset: Dataset
    log_zero: float | None = None  # What a 0 counts as. A local model never gives one.
    rows_without_states: int = 0
    # A choice's states from its first rotation alone: the rows', and those of its options' names.
    unrotated: dict[Extent, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    encoder_pace: Pace | None = None
    other_tasks: dict[str, Sample] = field(default_factory=dict)
    other_models: dict[str, Floats] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, task: Task, answered: Answered, read: Features) -> Self:
        features, log_zero = dict(read), None
        if "logits" in features:
            if kind_of(answered.identity) in ("server", "columns"):
                log_zero = float(without_zeros(np.append(features["logits"], -np.inf))[-1])
            features["logits"] = floored(features["logits"], task.offered)
        rows = Dataset(
            task.type,
            task.only_question,
            features,
            task.labels,
            task.groups,
            task.offered,
            named_groups=task.group_column is not None,
        )
        return cls(task, answered, rows, log_zero, notes=list(task.notes))

    @property
    def recipe(self) -> Recipe:
        return self.answered.recipe

    @property
    def first(self) -> Item:
        return self.recipe.item(self.task.examples[0])

    @property
    def has_logits(self) -> bool:
        return "logits" in self.dataset.features

    @property
    def raw(self) -> Sample:
        """The source's own answers, where it gave logits."""
        return self.dataset.answered(self.dataset.features["logits"])


def gather(job: Job, tasks: Mapping[str, Task], featurizer: Featurizer) -> dict[str, Evidence]:
    """Every model is found before any works, and only one is in memory at a time."""
    settings = job.settings
    name, notes = choose_encoder(job, tasks.values()) if job.encoder else (None, [])
    encoder = find_encoder(name, settings.encoder_prefix) if name else None
    others = [] if settings.head == "only" else [each() for each in job.transfer_models]
    if featurizer.model:
        check_head(job, has_states="states" in featurizer.model.gives)
        gathered = from_model(tasks, featurizer, settings)
    else:
        recipe = Recipe(settings.orders or "balanced")
        gathered = {
            key: Evidence.of(task, Answered.by_columns(task, recipe), task.given)
            for key, task in tasks.items()
        }
    with_logits = [each for each in gathered.values() if each.has_logits]
    for evidence in with_logits if featurizer.model else ():
        _add_other_tasks(evidence, job.transfer_tasks, featurizer)
    featurizer.close()
    requests = [(each.task, each.recipe) for each in with_logits]
    for other in others:
        with Featurizer(other, settings.cache_dir) as theirs:
            read = theirs.read(requests, other.title)
        for each, found in zip(with_logits, read, strict=True):
            each.other_models[other.title] = floored(found.features["logits"], each.task.offered)
    if encoder:
        add_encoder(list(gathered.values()), featurizer, encoder, is_alone=job.model == "none")
        for each in gathered.values():
            each.notes += notes
    elif settings.encoder == "auto" and settings.head != "never":
        _try_auto_encoder(job, gathered.values(), featurizer)
    featurizer.close()
    return gathered


def from_model(
    tasks: Mapping[str, Task], featurizer: Featurizer, settings: Settings
) -> dict[str, Evidence]:
    model = featurizer.model
    assert model
    head, has_states = settings.head, "states" in model.gives
    asked = Recipe(settings.orders or "balanced", "states" if head == "only" else "logits")
    requests = [
        (task, asked._replace(preface=task.preface, bare=not task.has_documents))
        for task in tasks.values()
    ]
    has_choice = has_states and settings.effort == "auto" and head != "never"
    partials = [_first_rotations(*each) if has_choice else [] for each in requests]
    # Beside the full reading of a row, its first rotation costs nothing.
    beside = [
        (task.take(np.flatnonzero(model.unstored(list(map(recipe.item, task.examples))))), each)
        for (task, recipe), own in zip(requests, partials, strict=True)
        for each in own
    ]
    try:
        read = featurizer.read(
            requests + beside,
            requests[0][0].name,
            states="always" if head == "only" else head,
            faster=shortcuts(requests, has_states=has_states),
        )
    except NoStatesError:
        if head != "auto":
            raise
        _log.warning("The hidden states of %s cannot be read, so it gets no head.", model.title)
        return from_model(tasks, featurizer, replace(settings, head="never"))
    gathered = {}
    for key, (task, recipe), own, found in zip(tasks, requests, partials, read, strict=False):
        features, _, collected = found
        assert collected
        evidence = Evidence.of(task, Answered.by(model, collected, recipe), features)
        gathered[key] = evidence
        if evidence.has_logits:
            _add_content_free(evidence, featurizer)
        if "states" in features:
            _add_states(evidence, featurizer, own)
        elif has_states and head == "auto":
            evidence.rows_without_states = collected.rows_without_states
    return gathered


def _first_rotations(task: Task, recipe: Recipe) -> list[Recipe]:
    """The readings whose states are not the full one's, which sums over a choice's rotations."""
    question, first = task.only_question, recipe.item(task.examples[0])
    rotates = isinstance(question, Choice) and not is_long_list(question)
    if not (rotates and first.orders == "balanced" and first.wants != "states"):
        return []
    stops = (extent for extent in EARLY_STOPS if extent.reading == "partial")
    return [recipe._replace(wants="both", extent=extent) for extent in stops]


def _option_features(question: Question | None, recipe: Recipe, featurizer: Featurizer) -> Features:
    """Those of each option's name, read as a document."""
    if not isinstance(question, Choice):
        return {}
    return _name_features(option_lines(question), question, recipe, featurizer)


def _name_features(
    lines: Iterable[str], question: Question, recipe: Recipe, featurizer: Featurizer
) -> Features:
    names = [Example(line, question, f"the option {line!r}") for line in lines]
    read = featurizer.read([(Batch(names), recipe)], _OPTIONS, progress=False, states="always")
    return {name: each for name, each in read[0].features.items() if name != "logits"}


def _add_states(evidence: Evidence, featurizer: Featurizer, partials: list[Recipe]) -> None:
    model = featurizer.model
    assert model
    task, recipe, summary = evidence.task, evidence.recipe, evidence.answered.summary
    used = StatesUsed(
        wants="states" if recipe.wants == "states" else "both",
        digest=states_digest(),
        backend=model.identity.backend,
        dtype=model.identity.dtype,
    )
    of_options = _option_features(task.only_question, recipe, featurizer)
    evidence.dataset = replace(evidence.dataset, states=used, option_features=of_options)
    for each in partials:
        ((features, _, collected),) = featurizer.read([(task, each)], task.name)
        of_options = _option_features(task.only_question, each, featurizer)
        evidence.unrotated[each.extent] = features["states"], of_options["states"]
        if collected and collected.computed:  # The store had these rows' full reading alone.
            computed = min(summary.rows_computed + collected.computed, len(task))
            seconds = round(summary.readout_seconds + collected.seconds, 3)
            counts = {"rows_computed": computed, "rows_cached": len(task) - computed}
            summary = summary.model_copy(update=counts | {"readout_seconds": seconds})
        evidence.answered = evidence.answered._replace(pace=model.pace, summary=summary)


def _logits(batch: Batch, recipe: Recipe, featurizer: Featurizer, what: str) -> Floats:
    (found,) = featurizer.read([(batch, recipe)], what, progress=len(batch) > 1)
    return floored(found.features["logits"], batch.offered)


def _add_content_free(evidence: Evidence, featurizer: Featurizer) -> None:
    question, what = evidence.task.only_question, "an empty document"
    if not question or is_long_list(question):  # A long list's reading has this built in.
        return
    try:
        empty = Batch([Example(CONTENT_FREE_STATE, question, what)])
        (logits,) = _logits(empty, evidence.recipe, featurizer, what)
        evidence.dataset = replace(evidence.dataset, content_free=logits)
    except OtsError:
        if kind_of(evidence.answered.identity) != "server":
            raise
        evidence.notes.append(f"The server did not answer for {what}: no content-free row.")


def _add_other_tasks(evidence: Evidence, others: Sequence[Task], featurizer: Featurizer) -> None:
    """Their answers, to fit a correction on that is then scored here."""
    task = evidence.task
    ours = set(map(same_text, task.texts)) if others else set()
    for other in (each for each in others if each.type == task.type):
        rest = other.take(at for at, text in enumerate(other.texts) if same_text(text) not in ours)
        if shared := len(other) - len(rest):
            if other.name == task.name:  # A task is no transfer to itself.
                continue
            evidence.notes.append(
                f"{shared:,} of the {len(other):,} rows of {other.name} have a document that this "
                "task has too, and were dropped from the transfer."
            )
        if len(set(rest.labels.tolist())) < 2:
            note = f"{other.name} has too few rows of its own, so no transfer is scored."
            evidence.notes.append(note)
            continue
        recipe = Recipe(evidence.recipe.orders, bare=not rest.has_documents)
        logits = _logits(rest, recipe, featurizer, rest.name)
        evidence.other_tasks[other.name] = Sample(logits, rest.labels, rest.groups, rest.type)


def add_encoder(
    gathered: Sequence[Evidence], featurizer: Featurizer, used: EncoderUsed, *, is_alone: bool
) -> None:
    texts = list(dict.fromkeys(text for each in gathered for text in each.task.texts))
    distinct = dict(zip(originals(texts), texts, strict=True)).values()
    used = used.model_copy(update={"boilerplate": Boilerplate.found_in(list(distinct))})
    recipe, collector = Recipe(extent=ENCODER_ALONE, encoder=used), featurizer.encoder(used)
    read = featurizer.read([(each.task, recipe) for each in gathered], gathered[0].task.name)
    for evidence, (features, _, collected) in zip(gathered, read, strict=True):
        rows = evidence.dataset
        of_options = _option_features(rows.question, recipe, featurizer)
        if part := evidence.task.spec.part:  # No is like any label, and yes is like its own.
            names = _name_features(part.written, Noul(), recipe, featurizer)["encoder"]
            own = names[list(part.written).index(part.label)]
            of_options = {"encoder": np.array([names.mean(axis=0), own])}
        evidence.dataset = replace(
            rows,
            features={**rows.features, "encoder": features["encoder"]},
            option_features={**rows.option_features, **of_options},
            encoder=used,
        )
        evidence.encoder_pace = collector.pace
        if is_alone and collected:
            evidence.answered = Answered.by(collector, collected, evidence.recipe)


def choose_encoder(job: Job, tasks: Iterable[Task]) -> tuple[str, list[str]]:
    """Its name, with the reason, if it is not the one that was named or the usual one."""
    name, why = job.encoder or AUTO_ENCODER, None
    documents = (row.document for task in tasks for row in task.examples)
    if job.settings.encoder in ("auto", None) and (why := need_for_other_languages(documents)):
        _log.warning("%s", why)
        name = MULTILINGUAL_ENCODER
    return name, [why] if why else []


def _try_auto_encoder(job: Job, gathered: Iterable[Evidence], featurizer: Featurizer) -> None:
    """It joins a local model on a fixed question. Nobody asked for it, so it stops no run."""
    suited = [
        each
        for each in gathered
        if kind_of(each.answered.identity) == "local"
        and each.task.only_question
        and each.task.has_documents
    ]
    if not suited:
        return
    try:
        name, notes = choose_encoder(job, [each.task for each in suited])
        encoder = find_encoder(name, job.settings.encoder_prefix)
        add_encoder(suited, featurizer, encoder, is_alone=False)
    except OtsError as error:
        notes = ["The sentence encoder could not be used, so the run went on without it."]
        _log.warning(Message(f"{notes[0]} {error.cause}", "To skip it, set {encoder=null}."))
    for each in suited:
        each.notes += notes


def shortcuts(requests: Sequence[tuple[Task, Recipe]], *, has_states: bool) -> list[str]:
    """The settings that would make a long run several times shorter, as remedies."""
    items = [recipe.item(row) for task, recipe in requests for row in task.examples[:_COSTED_ROWS]]
    is_fixed = all(task.only_question and task.has_documents for task, _ in requests)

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
