"""The benchmark's results, and their report."""

from pathlib import Path

from matplotlib.axes import Axes

from benchmarks.labels.scoring import OURS, RISK, Scored
from benchmarks.labels.sets import TEST_ROWS
from ots.records import Record
from ots.report.canvas import BLUE, GREEN, GREY, ORANGE, new_axes, plot, plot_style, whiskers
from ots.report.document import Block, Code, Document, Heading, Paragraph, Plots, Table
from ots.report.words import interval, percent
from ots.report.writing import write_document
from ots.results.files import write_json

_LOOKS = {
    "Corrected logits": (GREY, "x:"),
    "TF-IDF": (GREY, "s--"),
    "Encoder": (GREEN, "^--"),
    "SetFit": (ORANGE, "D--"),
    "Head": (BLUE, "v:"),
    OURS: (BLUE, "o-"),
}
_HEADER = [
    "Labels",
    "Method",
    "Fitted on",
    "Accuracy",
    f"Minus {OURS.lower()}",
    "Automated",
    "Of those, wrong",
    "Seconds to learn",
    "ms a new row",
]


class SetResults(Record):
    title: str
    credit: str
    scores: list[Scored]


class LabelResults(Record):
    hardware: str
    model: str
    dtype: str
    encoder: str
    setfit_version: str | None
    setfit_steps: int
    sets: dict[str, SetResults]


def _table(results: SetResults) -> Table:
    rows = [
        [
            f"{each.labels:,}",
            each.method,
            f"{each.fitted_rows:,}",
            interval(each.accuracy),
            "" if each.method == OURS else interval(each.against_ours, "+.3f"),
            percent(each.automated) if each.automated.value else "none",
            "" if each.wrong_when_automated is None else f"{each.wrong_when_automated:.1%}",
            f"{each.learning_seconds:,.1f}",
            f"{1000 * each.row_seconds:,.{0 if each.row_seconds > 0.001 else 2}f}",
        ]
        for each in results.scores
    ]
    return Table(_HEADER, rows, results.credit)


def _curves(results: SetResults, measure: str, name: str) -> Axes:
    axes = new_axes(results.title, "Labels", name, (5, 4.4))
    for place, (method, (colour, style)) in enumerate(_LOOKS.items()):
        if own := [each for each in results.scores if each.method == method]:
            apart = 1 + 0.015 * (place - len(_LOOKS) / 2)  # So that the whiskers do not overlap.
            values = [getattr(each, measure) for each in own]
            x = [each.labels * apart for each in own]
            whiskers(axes, x, values, colour, fmt=style, label=method, elinewidth=0.6)
    sizes = sorted({each.labels for each in results.scores})
    axes.set_xscale("log")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.minorticks_off()
    axes.legend(ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.17), fontsize=8)
    return axes


def _method(results: LabelResults) -> list[str]:
    told = [
        f"Every method gets the same labelled rows, in one draw, and is scored on {TEST_ROWS} "
        "others. It is fitted on a part of the labels, and the rest certify a threshold for "
        f"{RISK:.0%} error, with miss=auto. Automated is the share of test rows above it. Testing "
        "stops at the first failure, so another draw can move that share far beyond its interval.",
        f"Corrected logits and the head read {results.model} in {results.dtype}. With 77 options "
        "the head skips the logits (head=only), which are read for the smallest size alone. "
        f"Encoder is {results.encoder} with logistic regression, its penalty cross-validated. "
        "The rivals plan their thresholds on the test rows, a favour that ours do not get. "
        "Seconds to learn counts the fit, and each labelled row at the time of a new one.",
    ]
    if results.setfit_steps:
        told.append(
            f"SetFit {results.setfit_version} tunes the same encoder for {results.setfit_steps} "
            "steps of 16 pairs. Its default is every pair once, which takes far longer and may "
            "score higher. Its logistic regression keeps the default penalty, which is strong for "
            "so few rows a class, and is not corrected."
        )
    return told


def publish(results: LabelResults, folder: Path) -> Document:
    blocks: list[Block] = [*map(Paragraph, _method(results))]
    with plot_style():
        for name, each in results.sets.items():
            accuracy = _curves(each, "accuracy", "Test accuracy")
            automated = _curves(each, "automated", "Share of test rows automated")
            automated.set_ylim(-0.03, 1.03)
            plots = [
                plot(accuracy, f"{name}_accuracy", "Accuracy of the rule that was tested."),
                plot(automated, f"{name}_automated", f"Certified at {RISK:.0%} error."),
            ]
            blocks += [Heading(each.title), Plots(plots), _table(each)]
    command = (
        'pip install ".[setfit]"\n'
        f"python -m benchmarks.labels DATA --setfit-steps {results.setfit_steps}"
    )
    blocks += [Heading("To repeat it"), Code(command)]
    subtitle = f"{results.hardware}. Brackets and whiskers hold 95% intervals over the test rows."
    document = Document("What labels buy", subtitle, blocks)
    write_document(document, folder)
    write_json(results.model_dump(), folder / "bench.json")
    return document
