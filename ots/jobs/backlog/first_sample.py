"""Draw the first rows to label, before there is any calibration."""

import heapq
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ots.certify.promises import fewest_rows
from ots.errors import OtsError
from ots.jobs.backlog.handout import Chosen, Handout, check_draw
from ots.jobs.backlog.subjects import GivenOptions
from ots.stats.shares import Z
from ots.tables.cells import header_key, is_blank, label_text, listed
from ots.tables.fields import Fields, Names, as_list
from ots.tables.rows import Row, Rows
from ots.tables.samples import RANDOM, SAMPLE_COLUMN

# From the figures in docs/backlog.md, where these automate most rows of two public sets.
_USUAL_LABELS, _LABELS_AN_OPTION = 300, 10

_log = logging.getLogger(__name__)


class FirstSample:
    """No model is read. Where `fields` names a document, rows without one are not drawn."""

    def __init__(
        self,
        data: Any,
        fields: Fields,
        label: Names,
        options: GivenOptions,
        count: int | None,
        random_share: float,
        seed: int,
    ) -> None:
        if count is None:
            raise OtsError(
                "Answering rows takes a calibration, and none was given.",
                "Give the calibration.json that a run wrote.",
                "If you have no labels yet, draw rows to label with {pick=300} and {label}.",
            )
        check_draw(count, random_share, seed)
        if random_share != 1:
            raise OtsError(
                "Without a calibration, no row is known to be uncertain.",
                "Leave out {random_share}, and all the rows are drawn at random.",
            )
        labels = _options_by_label(as_list(label), options)
        usual = Fields().document_at if fields.document is None else []
        fields = fields._replace(document=Fields().document) if usual else fields
        rows = Rows(data, fields, optional=usual, whole=True)
        self.handout, self._seed = Handout(rows, count, labels, [SAMPLE_COLUMN]), seed

    def choose(self) -> list[Chosen]:
        """In random order. With the same seed, a larger sample starts with a smaller one's rows."""
        drawn = heapq.nsmallest(self.handout.count, self._lots(), key=lambda pair: pair[0])
        if not drawn:
            raise OtsError(
                f"{self.handout.rows.name} has no row to draw: each is blank, or already has a "
                f"value in {listed(list(self.handout.labels))}.",
                "Give a file of new rows, or name a new column with {label}.",
            )
        if len(drawn) < self.handout.count:
            _log.warning("Only %s rows are unlabelled, so all are taken.", f"{len(drawn):,}")
        return [Chosen(row, {SAMPLE_COLUMN: RANDOM}) for _, row in drawn]

    def outlook(self, drawn: int) -> str:
        """How many labels to expect to need."""
        options = max(map(len, self.handout.labels.values()))
        usual = max(_USUAL_LABELS, _LABELS_AN_OPTION * options)
        margin = 100 * Z / (2 * np.sqrt(drawn + Z**2))
        return (
            f"To automate most rows at 5% error, expect to need about {usual:,} labels, and at "
            f"least {_LABELS_AN_OPTION} for each option. Even a perfect model needs "
            f"{fewest_rows(0.05, 'cross')}, and a rare class needs more. To estimate shares, "
            f"{drawn:,} labels alone give about ±{margin:.0f} percentage points, which a good "
            "model narrows."
        )

    def _lots(self) -> Iterator[tuple[float, Row]]:
        rows, random = self.handout.rows, np.random.default_rng(self._seed)
        places = [self.handout.found[name] for name in self.handout.labels]
        for row in rows:
            lot = random.random()
            is_empty = not row.document if rows.document_at else all(map(is_blank, row.cells))
            is_labelled = all(at is not None and not is_blank(row.cells[at]) for at in places)
            if not (row.aside or is_empty or is_labelled):
                yield lot, row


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
    return {name: list(dict.fromkeys(map(label_text, given.get(name, ())))) for name in labels}
