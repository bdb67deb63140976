"""Which columns hold an audit's labels, where several people may have given them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ots.errors import OtsError
from ots.jobs.backlog.subjects import Subject
from ots.tables.cells import header_key, is_blank, listed
from ots.tables.columns import Column, named
from ots.tables.fields import Names, as_list
from ots.tables.rows import Rows

# By label column. A lone question needs no naming.
GivenRaters = Mapping[str, Names] | Names


def with_raters(subjects: Sequence[Subject], raters: GivenRaters) -> list[Subject]:
    names = [each.name for each in subjects]
    if not isinstance(raters, Mapping):
        if raters is not None and len(subjects) > 1:
            raise OtsError(
                f"The calibration has the questions {listed(names)}, and the raters can be those "
                "of only one.",
                "Choose it with {label}.",
            )
        raters = {names[0]: raters}
    given = {header_key(name): tuple(as_list(columns)) for name, columns in raters.items()}
    if given.keys() - set(map(header_key, names)):
        raise OtsError(
            f"There are raters for {listed(list(raters))}, and the questions are {listed(names)}.",
            "In {raters}, map a question's label column to its raters' columns.",
        )
    return [replace(each, raters=given.get(header_key(each.name), ())) for each in subjects]


def remembered_raters(subject: Subject) -> list[Column]:
    """Those of the labelled rows, unless others were named. This table may lack them."""
    if subject.raters or not subject.origin:
        return []
    return [named("raters", name) for name in subject.origin.raters or ()]


def with_raters_found(subject: Subject, rows: Rows) -> Subject:
    """Remembered columns that are filled in come before the label column."""
    filled = [
        column.names[0]
        for column in filter(rows.has, remembered_raters(subject))
        if not all(is_blank(row.values.get(column)) for row in rows)
    ]
    return replace(subject, raters=tuple(filled)) if filled else subject
