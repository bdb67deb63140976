"""The report of a study of shares."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from ots.report.canvas import forest, plot
from ots.report.common import study_document
from ots.report.document import Block, Document, Plot, Plots, Table, Verdict, section
from ots.report.share_words import findings, methods_paragraph, more_to_halve
from ots.report.tables import Row, table_of
from ots.report.words import interval, rate, shorten
from ots.report.writing import as_csv, as_latex
from ots.results.shares import MEAN_LEVEL, QuestionShares, SharesResults, ThreeWays

_WAYS = {"corrected": "Corrected", "answers": "Counting answers", "labels": "Labels alone"}
_MOST_PLOTTED, _MOST_PANELS, _MOST_TAGS_PLOTTED, _MOST_TABLE_ROWS = 30, 6, 12, 60


class _Line(NamedTuple):
    """One share that the page shows."""

    title: str
    question: QuestionShares
    option: str


def build(results: SharesResults, folder: Path | None) -> Document:
    count, lines, methods = len(results.questions), _lines(results), methods_paragraph(results)
    overall = table_of(
        key_rows(results),
        "Report the corrected figure. It uses the model's answers to every row, and the labelled "
        "rows to remove the model's bias. The interval from counting answers ignores that bias, so "
        "it is narrow and may be far from the truth.",
    )
    blocks: list[Block] = [
        Verdict(findings(results)),
        *section("Shares of all the rows", overall, Plots([_overall_plot(lines)])),
    ]
    files = {"table.csv": as_csv(results.tidy_rows()), "table.tex": as_latex(overall)}
    if count > 1:
        rows = [
            {"Question": name, "Random labels": each.labelled, "Worth": each.worth}
            | {"More to halve the intervals": more_to_halve(each)}
            for name, each in results.questions.items()
        ]
        blocks += section("What the model was worth", table_of(rows))
    if (by_tag := _by_tag(lines)).rows:
        blocks += section(f"Shares by {results.tag}", Plots(_tag_plots(lines)), _cut(by_tag))
        files["by_tag.tex"] = as_latex(by_tag)
    if (differences := _differences(lines)).rows:
        blocks += section("Differences between tags", _cut(differences))
        files["differences.csv"] = as_csv(results.difference_rows())
        files["differences.tex"] = as_latex(differences)
    blocks += section("A methods paragraph for your paper", methods)
    title = f"Shares for {count} questions" if count > 1 else None
    document = study_document("Shares", results, blocks, overall, title)
    return replace(document, files=files | {"methods.txt": f"{methods}\n"}, questions=count)


def key_rows(results: SharesResults) -> list[Row]:
    lines = _lines(results)
    return [{"Option": title, **_cells(own.options, option)} for title, own, option in lines]


def _lines(results: SharesResults) -> list[_Line]:
    is_alone = len(results.questions) == 1
    return [
        _Line(option if is_alone and option != "yes" else f"{name}: {option}", each, option)
        for name, each in results.questions.items()
        for option in each.shown_options
    ]


def _cells(options: Mapping[str, ThreeWays], option: str, sign: str = "") -> Row:
    style = sign + (".2f" if option == MEAN_LEVEL else ".1%")
    return {name: interval(getattr(options[option], way), style) for way, name in _WAYS.items()}


def _by_tag(lines: list[_Line]) -> Table:
    rows = [
        {"Option": title, "Tag": tag, "Rows": own.rows, "Labelled": own.labelled}
        | _cells(own.options, option)
        for title, each, option in lines
        for tag, own in each.by_tag.items()
    ]
    caption = (
        "Each tag is corrected by its own labelled rows, because a model may err differently in "
        "each. A tag with few labels has wide intervals, and one with none has no estimate."
    )
    return table_of(rows, caption)


def _differences(lines: list[_Line]) -> Table:
    rows = [
        {"Option": title, "Tags": f"{pair.tag} minus {pair.minus}"}
        | _cells(pair.options, option, "+z")
        | {"Clear": "yes" if pair.options[option].corrected.side() else "no"}
        for title, each, option in lines
        for pair in each.differences
    ]
    caption = (
        "Shares differ by percentage points. A difference is clear if its corrected interval "
        "excludes 0. Where the tags are really alike, about one in twenty is clear by chance."
    )
    return table_of(rows, caption)


def _cut(table: Table) -> Table:
    if len(table.rows) <= _MOST_TABLE_ROWS:
        return table
    rest = f"These are the first {_MOST_TABLE_ROWS} of {len(table.rows):,}. The files have all."
    return replace(table, rows=table.rows[:_MOST_TABLE_ROWS], caption=f"{table.caption} {rest}")


def _largest(lines: Sequence[_Line], most: int) -> list[_Line]:
    """In their own order. A mean level is the largest, unless it is near 0."""
    sizes = [line.question.options[line.option].corrected.point for line in lines]
    return [lines[at] for at in sorted(np.argsort(sizes)[::-1][:most])]


def _overall_plot(lines: list[_Line]) -> Plot:
    shown = _largest([line for line in lines if line.option != MEAN_LEVEL], _MOST_PLOTTED)
    axes = _forest("", {title: each.options[option] for title, each, option in shown})
    return plot(axes, "shares", f"The shares of all the rows, up to the {_MOST_PLOTTED} largest.")


def _tag_plots(lines: list[_Line]) -> list[Plot]:
    plots = []
    for number, (title, each, option) in enumerate(_largest(lines, _MOST_PANELS), 1):
        tags = sorted(each.by_tag, key=lambda tag: -each.by_tag[tag].rows)[:_MOST_TAGS_PLOTTED]
        own = {tag: each.by_tag[tag].options[option] for tag in sorted(tags)}
        axes = _forest(shorten(title, 30), own, as_percent=option != MEAN_LEVEL)
        name = "shares_by_tag" if number == 1 else f"shares_by_tag_{number}"
        plots.append(plot(axes, name, f"{title}, in up to {_MOST_TAGS_PLOTTED} largest tags."))
    return plots


def _forest(title: str, rows: Mapping[str, ThreeWays], *, as_percent: bool = True) -> Axes:
    series = {name: [getattr(each, way) for each in rows.values()] for way, name in _WAYS.items()}
    axes = forest(title, list(rows), series)
    if as_percent:
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(lambda share, _: rate(share))
    return axes
