"""The benchmark's results, and their report."""

import re
from pathlib import Path

from matplotlib.axes import Axes

from benchmarks.labels.scoring import BOTH, ENCODER, LOGITS, Automation, Scored
from ots.records import Record
from ots.report.canvas import BLUE, GREEN, GREY, ORANGE, new_axes, plot, plot_style, whiskers
from ots.report.document import Block, Code, Document, Heading, Paragraph, Plots, Table
from ots.report.words import interval
from ots.report.writing import write_document
from ots.results.files import write_json
from ots.stats.records import Estimate

TFIDF, REGRESSION, SETFIT = "TF-IDF", "Encoder and regression", "SetFit"
_LOOKS = {
    TFIDF: (GREY, "s--"),
    REGRESSION: (GREEN, "^--"),
    SETFIT: (ORANGE, "D--"),
    LOGITS: (GREY, "x:"),
    ENCODER: (ORANGE, "v-"),
    BOTH: (BLUE, "o-"),
}
AUTOMATION_HEADER = ["Automated", "Of those, wrong", "Draws refused"]


class SetResults(Record):
    title: str
    credit: str
    pool_rows: int
    test_rows: int
    scores: list[Scored]


class LabelResults(Record):
    hardware: str
    model: str
    encoder: str
    draws: int
    setfit_steps: int
    sets: list[SetResults]


def automation_cells(automation: Automation) -> list[str]:
    wrong = "" if automation.wrong is None else f"{automation.wrong:.1%}"
    return [interval(automation.share, ".0%"), wrong, str(automation.refused)]


def _table(results: SetResults) -> Table:
    header = ["Labels", "Method", "Accuracy", "Lead", *AUTOMATION_HEADER, "With split"]
    rows = []
    for each in results.scores:
        cells = [f"{each.labels:,}", each.method, interval(each.accuracy)]
        if each.automation:
            cells += [interval(each.lead, "+.3f"), *automation_cells(each.automation["cross"])]
            cells += [f"{each.automation['split'].share.point:.0%}"]
        rows.append(cells + [""] * (len(header) - len(cells)))
    sizes = f"Labels are drawn from {results.pool_rows:,} rows, and {results.test_rows:,} test."
    return Table(header, rows, f"{sizes} {results.credit}")


def _curves(title: str, measure: str, points: list[tuple[Scored, Estimate]]) -> Axes:
    axes = new_axes(title, "Labels", measure, (5, 4.4))
    for place, (method, (colour, style)) in enumerate(_LOOKS.items()):
        if own := {each.labels: value for each, value in points if each.method == method}:
            apart = 1 + 0.015 * (place - len(_LOOKS) / 2)  # So that the whiskers do not overlap.
            x = [labels * apart for labels in own]
            whiskers(axes, x, list(own.values()), colour, fmt=style, label=method, elinewidth=0.6)
    sizes = sorted({each.labels for each, _ in points})
    axes.set_xscale("log")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.minorticks_off()
    axes.legend(ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.17), fontsize=8)
    return axes


def _plots(results: SetResults) -> Plots:
    title, scores = results.title, results.scores
    accuracy = _curves(title, "Test accuracy", [(each, each.accuracy) for each in scores])
    shares = [(each, each.automation["cross"].share) for each in scores if each.automation]
    automated = _curves(title, "Share of test rows automated", shares)
    automated.set_ylim(-0.03, 1.03)
    name = re.sub(r"\W+", "_", title.lower())
    return Plots(
        [
            plot(accuracy, f"{name}_accuracy", "Accuracy, with its 95% interval."),
            plot(automated, f"{name}_automated", "At 5% error, from the worst draw to the best."),
        ]
    )


def _method(results: LabelResults) -> list[str]:
    setfit = "SetFit was not run. --setfit-steps adds it."
    if results.setfit_steps:
        setfit = (
            f"SetFit tunes the encoder for {results.setfit_steps} steps of 16 pairs. Its default "
            "is every pair once, which takes far longer and may score higher."
        )
    return [
        f"Each figure is the mean of {results.draws} draws of labels, scored on test rows that no "
        "draw holds. Every method is fitted on all of the same labels. The rules of ots are "
        "certified with the defaults (certify=cross, 5% error), saved, loaded and then asked.",
        f"The model is {results.model} and the encoder {results.encoder}. With 77 options the "
        "logits are not read (head=only). The rivals are logistic regressions, on TF-IDF and on "
        "the encoder, the latter with its penalty cross-validated. They certify nothing, and do "
        f"not use the options' names, which ots takes as one more example each. {setfit}",
        "Lead is accuracy less that of the best rival, paired. Its brackets and those of accuracy "
        "hold 95% intervals over the test rows. Those of Automated hold the worst and the best "
        "draw, and a refused draw counts as 0%. With split is the share that certify=split "
        "automates. The draws share many rows, so they differ less than fresh labels would.",
    ]


def publish(results: LabelResults, folder: Path) -> Document:
    blocks: list[Block] = [*map(Paragraph, _method(results))]
    with plot_style():
        for each in results.sets:
            blocks += [Heading(each.title), _plots(each), _table(each)]
    options = f"--draws {results.draws} --setfit-steps {results.setfit_steps}"
    blocks += [Heading("To repeat it"), Code(f"python -m benchmarks.labels DATA {options}")]
    document = Document("What labels buy", results.hardware, blocks)
    write_document(document, folder)
    write_json(results.model_dump(), folder / "bench.json")
    return document
