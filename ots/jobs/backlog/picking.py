"""Choose rows for a person to label: a random sample that may certify, and picks that only fit."""

import heapq
import logging
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from ots.batch import PICKED, RANDOM, Mark
from ots.certify.counting import fewest_rows
from ots.errors import OtsError
from ots.jobs.backlog.backlog import Backlog, in_chunks
from ots.jobs.backlog.questions import GivenOptions
from ots.jobs.picks import PickStore, document_key, key_of, name_key, probability_keys
from ots.questions import as_text
from ots.rules.gate import is_junk
from ots.settings import Settings
from ots.stats.picking import CANDIDATES, doubt, pick_rows, word_vectors
from ots.stats.shares import Z
from ots.tables.cells import as_typed, cell_text, header_key, is_blank, listed
from ots.tables.columns import ROW_COLUMN, SAMPLE_COLUMN, Fields, Names, as_list
from ots.tables.groups import same_text
from ots.tables.labels import NO_VALUE
from ots.tables.rows import Row, Rows
from ots.tables.write import Destination, write_rows

if TYPE_CHECKING:
    import pandas as pd

_log = logging.getLogger(__name__)
RANDOM_SHARE = 1.0  # In benchmarks/picking.py, picks raise accuracy and lower the share automated.
_NAME_DIGITS = 12
# From the figures in docs/performance.md, where these automate most rows of two public sets.
_USUAL_LABELS, _LABELS_AN_OPTION = 300, 10


@dataclass(frozen=True)
class Draw:
    count: int | None
    random_share: float = RANDOM_SHARE
    seed: int = 0

    def __post_init__(self) -> None:
        if self.count is None:
            raise OtsError(
                "Answering rows takes a calibration, and none was given.",
                "Give the calibration.json that a run wrote.",
                "If you have no labels yet, draw rows to label with {pick=300} and {label}.",
            )
        if not isinstance(self.count, int | np.integer) or self.count < 1 or self.seed < 0:
            raise OtsError("pick is a number of rows, 1 or more, and seed is 0 or more.")
        if not 0 <= self.random_share <= 1:
            raise OtsError(f"The random share is {self.random_share}. Give a number from 0 to 1.")

    @property
    def at_random(self) -> int:
        return math.ceil(round((self.count or 0) * self.random_share, 6))


class Chosen(NamedTuple):
    row: Row
    name: str  # From its cells, so that it is known again without a document.
    mark: Mark = RANDOM


class Picker:
    """`labels` has each label column's options, if known. A first sample has no `backlog`."""

    def __init__(
        self, rows: Rows, labels: Mapping[str, Sequence[str]], draw: Draw, backlog: Backlog | None
    ) -> None:
        self._rows, self.labels, self._draw, self._backlog = rows, labels, draw, backlog
        self._count = int(draw.count or 0)
        self._own = [ROW_COLUMN] if backlog and not rows.document_at else []
        self._own.append(SAMPLE_COLUMN)
        self._found = {name: rows.find(name) for name in [*labels, *self._own]}
        self._added = [name for name, at in self._found.items() if at is None]
        if backlog:
            self._store = PickStore(backlog.options.get("cache_dir", Settings.cache_dir))
            self._fitted_on = key_of(*(e.saved_rule.fitted_on.data_sha256 for e in backlog.specs))

    @classmethod
    def first(
        cls, data: Any, fields: Fields, label: Names, options: GivenOptions, draw: Draw
    ) -> Self:
        if draw.random_share != 1:
            raise OtsError(
                "Without a calibration, no row is known to be uncertain.",
                "Leave out {random_share}, and all the rows are drawn at random.",
            )
        labels = _options_by_label(as_list(label), options)
        usual = Fields().document_at if fields.state is None else []
        fields = replace(fields, state=Fields.state) if usual else fields
        return cls(Rows(data, fields, optional=usual, whole=True), labels, draw, None)

    @classmethod
    def further(cls, backlog: Backlog, draw: Draw) -> Self:
        return cls(backlog.rows, backlog.label_options, draw, backlog)

    def choose(self) -> list[Chosen]:
        """In random order, so that a labeller who stops early still leaves a random sample.

        With the same seed, a larger sample starts with a smaller one's rows.
        """
        # Even with another store, a new calibration draws anew.
        seeds = [self._draw.seed, int(self._fitted_on, 16)] if self._backlog else self._draw.seed
        random = np.random.default_rng(seeds)
        keyed = ((random.random(), each) for each in self._named())
        open_rows = ((key, each) for key, each in keyed if each)
        chosen = [each for _, each in heapq.nsmallest(self._count, open_rows, itemgetter(0))]
        if not chosen:
            raise OtsError(
                f"{self._rows.name} has no row to draw: each is blank, or is labelled already in "
                f"{listed(list(self.labels))}.",
                "Give a file of new rows, or name a new column with {label}.",
            )
        if len(chosen) < self._count:
            _log.warning("Only %s rows are unlabelled, so all are taken.", f"{len(chosen):,}")
        elif self._backlog and self._draw.at_random < self._count:
            chosen = self._with_picks(self._backlog, chosen)
            chosen = [chosen[at] for at in random.permutation(len(chosen))]
        if self._backlog:
            self._store.remember(_keyed(chosen, self._backlog), self._fitted_on)
        return chosen

    def _named(self) -> Iterator[Chosen | None]:
        """For every row, None unless it is still to be labelled. A labelled text's copy is."""
        copies, ours = Counter[str](), self._found.values()
        for rows in in_chunks(self._rows, 1):
            if not self._backlog:
                yield from (Chosen(row, "") if self._is_open(row) else None for row in rows)
                continue
            names = []
            for row in rows:  # Equal rows are counted, so that sorting changes nothing.
                cells = key_of(*(cell_text(c) for at, c in enumerate(row.cells) if at not in ours))
                copies[cells] += 1
                names.append(f"row-{key_of(cells, copies[cells])[:_NAME_DIGITS]}")
            earlier = self._store.recall(map(name_key, names))
            examples = zip(*(each.examples for each in self._backlog.batches(rows)), strict=True)
            for row, name, own in zip(rows, names, examples, strict=True):
                rounds = {each.fitted_on for each in earlier.get(name_key(name), ())}
                is_open = rounds <= {self._fitted_on} and not any(each.problem for each in own)
                yield Chosen(row, name) if is_open and self._is_open(row) else None

    def _is_open(self, row: Row) -> bool:
        is_empty = not row.document if self._rows.document_at else all(map(is_blank, row.cells))
        is_labelled = all(self._has_label(row, name) for name in self.labels)
        return not (row.aside or (is_empty and not self._backlog) or is_labelled)

    def _has_label(self, row: Row, column: str) -> bool:
        text = "" if (at := self._found[column]) is None else as_typed(row.cells[at])
        return bool(text) and (text in self.labels[column] or text not in NO_VALUE)

    def _with_picks(self, backlog: Backlog, drawn: list[Chosen]) -> list[Chosen]:
        """The random rows, and then those that would teach most. Only this needs the model."""
        kept, named = drawn[: self._draw.at_random], self._named()
        wanted, taken = self._count - len(kept), {_identity(each.row) for each in kept}
        origins = (spec.saved_rule.origin for spec in backlog.specs)
        seen = [each.row_marks if each and each.state else None for each in origins]
        doubtful: dict[str | int, tuple[float, Chosen]] = {}
        for rows, answered in backlog.answered():
            doubts = np.mean([doubt(found.decisions.probabilities) for _, found in answered], 0)
            for at, each in enumerate(islice(named, len(rows))):
                if not each or any(at in found.unread for _, found in answered):
                    continue
                key, text = _identity(each.row), as_text(each.row.document)
                is_known = all(marks and marks.holds([text])[0] for marks in seen)
                if not (key in taken or is_known or (text and is_junk(text))):
                    doubtful.setdefault(key, (doubts[at], each))
            ranked = sorted(doubtful.items(), key=lambda pair: -pair[1][0])
            doubtful = dict(ranked[: CANDIDATES * wanted])
        rest = [each for _, each in doubtful.values()]
        texts = [as_text(each.row.document) for each in rest]
        vectors = word_vectors(texts) if any(texts) else None
        doubts = np.array([own for own, _ in doubtful.values()])
        places = pick_rows(np.arange(len(rest)), doubts, vectors, wanted)
        # What is left after picking is no random sample either.
        picks = {e.row.position: e for e in [*(rest[at] for at in places), *drawn[len(kept) :]]}
        return kept + [each._replace(mark=PICKED) for each in list(picks.values())[:wanted]]

    def write(self, output: Destination) -> list[Mark]:
        """Returns the rows' marks. The output is checked before any work is done."""
        added, count = dict.fromkeys(self._added, str), min(self._count, self._rows.count)
        with write_rows(output, self._rows, added, count, self.labels) as write:
            for each in (chosen := self.choose()):
                own = {name: each.name if name == ROW_COLUMN else each.mark for name in self._own}
                placed = {self._found[name]: cell for name, cell in own.items()}
                cells = (placed.get(at, cell) for at, cell in enumerate(each.row.cells))
                write([*cells, *map(own.get, added)])
        return [each.mark for each in chosen]

    def frame(self, chosen: list[Chosen], data: object) -> "pd.DataFrame":
        """What `write` would write, under the index that the rows have in `data`."""
        import pandas as pd

        positions = [each.row.position for each in chosen]
        if isinstance(data, pd.DataFrame):
            frame = data.iloc[positions].copy()
        else:
            frame = pd.DataFrame([each.row.cells for each in chosen], positions, self._rows.header)
        for name in self._added:
            frame[name] = None
        for name in self._own:
            heading = name if (at := self._found[name]) is None else frame.columns[at]
            frame[heading] = [each.name if name == ROW_COLUMN else each.mark for each in chosen]
        return frame

    def outlook(self, drawn: int) -> str:
        """How many labels to expect to need."""
        options = max(map(len, self.labels.values()))
        usual = max(_USUAL_LABELS, _LABELS_AN_OPTION * options)
        margin = 100 * Z / (2 * np.sqrt(drawn + Z**2))
        return (
            f"To automate most rows at 5% error, expect to need about {usual:,} labels, and at "
            f"least {_LABELS_AN_OPTION} for each option. Even a perfect model needs "
            f"{fewest_rows(0.05, 'cross')}, and a rare class needs more. To estimate shares, "
            f"{drawn:,} labels alone give about ±{margin:.0f} percentage points, which a good "
            "model narrows."
        )


def _identity(row: Row) -> str | int:
    return same_text(as_text(row.document)) or row.position


def _keyed(chosen: list[Chosen], backlog: Backlog) -> Iterator[tuple[str, Mark]]:
    """By everything that may be left to know a row by."""
    marks, rows = [each.mark for each in chosen], [each.row for each in chosen]
    keys = [[document_key(row.document or "") for row in rows], [name_key(e.name) for e in chosen]]
    for spec, batch in zip(backlog.specs, backlog.batches(rows), strict=True):
        keys.append(probability_keys(spec.given, [row.given for row in batch.examples]))
    return (pair for own in keys for pair in zip(own, marks, strict=True))


def _options_by_label(labels: list[str], options: GivenOptions) -> dict[str, Sequence[str]]:
    keys = list(map(header_key, [*labels, SAMPLE_COLUMN]))
    if not labels or "" in keys or len(set(keys)) < len(keys):
        raise OtsError(
            "Without a calibration, each column for the labels needs a name of its own.",
            "Give it with {label=NAME}.",
        )
    given = options if isinstance(options, Mapping) else dict.fromkeys(labels, options or ())
    if given.keys() - set(labels) or any(isinstance(each, str) for each in given.values()):
        raise OtsError(
            f"The options are no lists for the label columns {listed(labels)}.",
            "Give {noul_labels} a list of options, or map each label column to one.",
        )
    return {name: list(dict.fromkeys(map(as_typed, given.get(name, ())))) for name in labels}
