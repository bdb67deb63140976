"""The report of a study of shares."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ots.report.canvas import BLUE, GREY, ORANGE, plot, values_of
from ots.report.common import study_document
from ots.report.document import Block, Document, Heading, Paragraph, Plot, Plots, Table, Verdict
from ots.report.share_words import findings, methods_paragraph, shown_options
from ots.report.words import interval, percent, rate, shorten
from ots.report.writing import as_csv, as_latex
from ots.results.shares import MEAN_LEVEL, QuestionShares, SharesResults, ThreeWays

_WAYS = {
    "corrected": ("Corrected", BLUE, "o"),
    "labels": ("Labels alone", GREY, "s"),
    "answers": ("Counting answers", ORANGE, "x"),
}
_HEADINGS = [heading for heading, *_ in _WAYS.values()]
_MOST_PLOTTED, _MOST_PANELS, _MOST_TAGS_PLOTTED, _MOST_TABLE_ROWS = 30, 6, 12, 60


class _Line(NamedTuple):
    """One share that the page shows."""

    title: str
    question: QuestionShares
    option: str


def build(results: SharesResults) -> Document:
    several = len(results.questions) > 1
    lines = _lines(results)
    overall, methods = _overall(lines), methods_paragraph(results)
    blocks: list[Block] = [
        Verdict(findings(results)),
        Heading("Shares of all the rows"),
        overall,
        Plots([_overall_plot(lines)]),
    ]
    files = {
        "table.csv": as_csv(results.share_rows()),
        "table.tex": as_latex(overall),
        "methods.txt": f"{methods}\n",
    }
    if several:
        blocks += [Heading("What the model was worth"), _worth(results)]
    if (by_tag := _by_tag(lines)).rows:
        blocks += [Heading(f"Shares by {results.tag}"), Plots([_tag_plot(lines)]), _cut(by_tag)]
        files["by_tag.tex"] = as_latex(by_tag)
    if (differences := _differences(lines)).rows:
        blocks += [Heading("Differences between tags"), _cut(differences)]
        files["differences.csv"] = as_csv(results.difference_rows())
        files["differences.tex"] = as_latex(differences)
    blocks += [
        Heading("A methods paragraph for your paper"),
        Paragraph(methods),
        Paragraph(f"These files are beside this report: {', '.join(files)}, and plots/."),
    ]
    title = f"Shares for {len(results.questions)} questions" if several else None
    return study_document("Shares", results, blocks, files, title=title)


def shares_of_runs(runs: Mapping[str, SharesResults]) -> Table:
    """For a comparison."""
    rows = [
        [name, title, *_cells(each.options[option], option), f"{each.worth:,}"]
        for name, results in runs.items()
        for title, each, option in _lines(results)
    ]
    return Table(["Run", "Option", *_HEADINGS, "Worth, in labels"], rows)


def _lines(results: SharesResults) -> list[_Line]:
    def title(name: str, question: QuestionShares, option: str) -> str:
        if question.type == "noul" and option == "yes":
            return f"{name}: yes"
        return option if len(results.questions) == 1 else f"{name}: {option}"

    return [
        _Line(title(name, each, option), each, option)
        for name, each in results.questions.items()
        for option in shown_options(each)
    ]


def _cells(ways: ThreeWays, option: str) -> list[str]:
    estimates = [getattr(ways, method) for method in _WAYS]
    return [interval(each, ".2f") if option == MEAN_LEVEL else percent(each) for each in estimates]


def _overall(lines: list[_Line]) -> Table:
    return Table(
        ["Option", *_HEADINGS],
        [[title, *_cells(each.options[option], option)] for title, each, option in lines],
        "Report the corrected figure. It uses the model's answers to every row, and the labelled "
        "rows to remove the model's bias. The interval from counting answers ignores that bias, so "
        "it is narrow and may be far from the truth.",
    )


def _worth(results: SharesResults) -> Table:
    return Table(
        ["Question", "Random labels", "Worth, with the model", "More to halve the intervals"],
        [
            [
                name,
                f"{each.labelled:,}",
                f"{each.worth:,}",
                f"{each.more_to_halve:,}"
                if each.more_to_halve
                else f"{3 * each.labelled:,}, with four times the rows",
            ]
            for name, each in results.questions.items()
        ],
        "The worth is the number of labels that would give the same intervals with no model.",
    )


def _by_tag(lines: list[_Line]) -> Table:
    return Table(
        ["Option", "Tag", "Rows", "Labelled", *_HEADINGS],
        [
            [title, tag, f"{own.rows:,}", f"{own.labelled:,}", *_cells(own.options[option], option)]
            for title, each, option in lines
            for tag, own in each.by_tag.items()
        ],
        "Each tag is corrected by its own labelled rows, because a model may err differently in "
        "each. A tag with few labels has wide intervals, and one with none has no estimate.",
    )


def _differences(lines: list[_Line]) -> Table:
    rows = []
    for title, each, option in lines:
        style = "+z.2f" if option == MEAN_LEVEL else "+z.1%"
        for pair in each.differences:
            ways = pair.options[option]
            cells = [interval(getattr(ways, method), style) for method in _WAYS]
            is_clear = "yes" if ways.corrected.side() else "no"
            rows.append([title, f"{pair.tag} minus {pair.minus}", *cells, is_clear])
    return Table(
        ["Option", "Tags", *_HEADINGS, "Clear"],
        rows,
        "Shares differ by percentage points. A difference is clear if its corrected interval "
        "excludes 0. Where the tags are really alike, about one in twenty is clear by chance.",
    )


def _cut(table: Table) -> Table:
    if len(table.rows) <= _MOST_TABLE_ROWS:
        return table
    rest = (
        f"These are the first {_MOST_TABLE_ROWS} of {len(table.rows):,} rows. The files have all."
    )
    return replace(table, rows=table.rows[:_MOST_TABLE_ROWS], caption=f"{table.caption} {rest}")


def _largest(lines: Sequence[_Line], most: int) -> list[_Line]:
    """In their own order. A mean level is the largest, unless it is near 0."""
    sizes = [line.question.options[line.option].corrected.point for line in lines]
    return [lines[at] for at in sorted(np.argsort(sizes)[::-1][:most])]


def _overall_plot(lines: list[_Line]) -> Plot:
    shares = [line for line in lines if line.option != MEAN_LEVEL]
    shown = _largest(shares, _MOST_PLOTTED)
    axes = Figure((6.5, 1.3 + 0.5 * len(shown)), layout="constrained").subplots()
    _draw(axes, {title: each.options[option] for title, each, option in shown})
    axes.set_xlabel("Share of all the rows")
    caption = "Each share with its 95% interval."
    if len(shown) < len(shares):
        caption += f" Only the {len(shown)} largest are drawn."
    return _with_legend(axes, "shares", caption)


def _tag_plot(lines: list[_Line]) -> Plot:
    shown = _largest(lines, _MOST_PANELS)
    by_size = sorted(shown[0].question.by_tag.items(), key=lambda pair: -pair[1].rows)
    tags = sorted(tag for tag, _ in by_size[:_MOST_TAGS_PLOTTED])
    columns = min(len(shown), 3 if len(shown) != 4 else 2)
    rows = -(-len(shown) // columns)
    size = max(6.5, 1 + 3 * columns), 0.4 + rows * (1 + 0.45 * len(tags))
    figure = Figure(size, layout="constrained")
    for at, (title, each, option) in enumerate(shown):
        axes = figure.add_subplot(rows, columns, at + 1, title=shorten(title, 30))
        own = {tag: each.by_tag[tag].options[option] for tag in tags if tag in each.by_tag}
        _draw(axes, own, as_percent=option != MEAN_LEVEL)
    caption = "Each tag's figure with its 95% interval."
    if len(shown) < len(lines) or len(tags) < len(by_size):
        caption += " Only the largest options and tags are drawn."
    return _with_legend(axes, "shares_by_tag", caption)


def _draw(axes: Axes, rows: Mapping[str, ThreeWays], *, as_percent: bool = True) -> None:
    heights = np.arange(len(rows))
    for at, (method, (heading, colour, marker)) in enumerate(_WAYS.items()):
        value, low, high = values_of([getattr(ways, method) for ways in rows.values()])
        margins = np.maximum([value - low, high - value], 0)
        height = heights + 0.22 * (at - 1)
        axes.errorbar(value, height, xerr=margins, fmt=marker, color=colour, ms=4, label=heading)
    axes.set_yticks(heights, [shorten(name, 32) for name in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(axis="x", alpha=0.25)
    if as_percent:
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(lambda share, _: rate(share))
        axes.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])


def _with_legend(axes: Axes, name: str, caption: str) -> Plot:
    drawn = plot(axes, name, caption)
    drawn.figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return drawn
