"""The one summary of a column that holds several labels a row."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from ots.report.canvas import BLUE, GREEN, ORANGE, new_axes, plot, values_of
from ots.report.common import study_document
from ots.report.document import Block, Decision, Document, Heading, Paragraph, Plot, Plots, Table
from ots.report.next_step import Step, predict_command
from ots.report.readings import readings_by_label
from ots.report.words import in_words, interval, method_name, percent, rate, share, shorten
from ots.report.writing import as_csv, as_latex, as_plain_text
from ots.results.calibration import ThresholdResult
from ots.results.multi import Found, LabelResult, MultiResults
from ots.results.tidy import tidy_rows

_SCORES = ["Precision", "Recall", "F1"]
_MOST_PLOTTED = 40


def build(results: MultiResults, folder: Path | None) -> Document:
    decision, (step, command) = outcome(results), next_step(results, folder)
    table, name = label_table(results), results.task.label
    blocks: list[Block] = [
        decision._replace(detail=f"{decision.detail} {step}", command=command),
        table,
        Paragraph(
            "A label is answered yes only where it is likelier to apply than not, so a rare or "
            "hard label can have a recall near 0. It may still be automated on many rows: those "
            "where it clearly does not apply."
        ),
        Paragraph(
            "The promises cover new rows like the labelled ones. To check them later, label a "
            "random sample of new rows and run ots-audit."
        ),
        Plots([_scores_plot(results), _automated_plot(results)]),
        *_refusals(results),
        *_promises(results),
        *_tags(results),
        *readings_by_label({label: each.readings for label, each in results.labels.items()}),
        Heading("What ots-predict adds to your file"),
        Paragraph(
            f"{name}_answer is the list of labels that apply. {name}_unsure lists the labels that "
            f"a person should check, and {name}_needs_person is true if there is any. "
            f"{name}_reason says why, and {name}_probability is the probability of the row's least "
            f"certain yes or no. If the file has the column {name}, then {name}_final holds the "
            "person's labels where there are some, and otherwise a fully automated answer."
        ),
    ]
    files = {"table.csv": as_csv(tidy_rows(results)), "table.tex": as_latex(table)}
    return study_document("Multi-label", results, blocks, files)


def outcome(results: MultiResults) -> Decision:
    """The decision without its next step."""
    count, refused, whole = len(results.labels), results.uncertified, results.all_labels
    if len(refused) == count:
        headline = "No label can be automated."
        detail = "Each label has its own promise, and none could be certified."
        return Decision(headline, f"{detail} {_scores(results)}", "", "bad")
    headline = (
        f"{share(_answers_automated(results))} of the yes/no answers can be automated, with a "
        f"promise for {count - len(refused)} of the {count} labels."
    )
    sentences = [
        "Each label has its own promise, and no promise covers a row's whole list of labels.",
        _risk(results),
    ]
    if refused:
        sentences.append(f"On every row, a person must still check {in_words(refused)}.")
    elif whole.automated.value:
        sentences.append(
            f"On {share(whole.automated.point)} of rows every label is automated, and "
            f"{percent(whole.automated_wrong)} of those lists had a wrong or missing label."
        )
    else:
        sentences.append("On no row was every label automated.")
    detail = " ".join([*sentences, _scores(results)])
    return Decision(headline, detail, "", "warn" if refused or _costly(results) else "good")


def next_step(results: MultiResults, folder: Path | None) -> Step:
    if len(results.uncertified) == len(results.labels):
        forecasts = [each.threshold.labels_needed for each in results.labels.values()]
        rows = results.task.rows
        more = max(rows, min(filter(None, forecasts), default=0) - rows)
        return (
            f"Next, label about {more:,} more rows, drawn at random, and run again.",
            predict_command(results, folder, pick=more),
        )
    return "Next, answer your unlabelled rows.", predict_command(results, folder)


def summary_text(results: MultiResults) -> str:
    """The page's opening and its table, as plain text."""
    decision, (step, command) = outcome(results), next_step(results, None)
    table = as_plain_text(label_table(results))
    return f"{decision.headline} {decision.detail} {step}\n  {command}\n\n{table}"


def label_table(results: MultiResults) -> Table:
    rows = [
        [
            name,
            f"{each.rows:,}",
            *_found(each),
            share(each.automated.point) if each.threshold.exported else "none",
            _missed(each.threshold),
        ]
        for name, each in _commonest_first(results).items()
    ]
    whole = results.all_labels
    rows.append(["All labels", "", *_found(whole), share(whole.automated.value or 0), ""])
    return Table(
        ["Label", "Rows", *_SCORES, "Automated", "Missed"],
        rows,
        "Rows counts those that have the label. Precision, recall and F1 are of all the held-out "
        "answers, automated or not. Automated is the share of all rows on which the label's yes or "
        "no needs no person. Missed counts the rows that have the label and were automated as no. "
        "The last line has micro averages, and the share of rows with every label automated.",
        highlight=len(rows) - 1,
    )


def comparison_table(runs: Mapping[str, MultiResults]) -> Table:
    rows = [
        [
            name,
            *_found(each.all_labels),
            interval(each.all_labels.macro_f1, ".2f"),
            f"{len(each.labels) - len(each.uncertified)} of {len(each.labels)}",
            share(_answers_automated(each)),
        ]
        for name, each in runs.items()
    ]
    header = ["Run", *_SCORES, "Macro F1", "Labels certified", "Answers automated"]
    return Table(header, rows, "Precision, recall and F1 are micro averages, and are not paired.")


def _answers_automated(results: MultiResults) -> float:
    return float(np.mean([each.automated.point for each in results.labels.values()]))


def _commonest_first(results: MultiResults) -> dict[str, LabelResult]:
    return dict(sorted(results.labels.items(), key=lambda pair: -pair[1].rows))


def _found(found: Found) -> list[str]:
    return [interval(each, ".2f") for each in (found.precision, found.recall, found.f1)]


def _missed(threshold: ThresholdResult) -> str:
    count = threshold.by_class["yes"]
    return f"{count.missed:,} of {count.rows:,}" if threshold.exported else ""


def _scores(results: MultiResults) -> str:
    whole = results.all_labels
    return (
        f"Micro F1 is {interval(whole.f1, '.2f')}, and macro F1 {interval(whole.macro_f1, '.2f')}."
    )


def _risk(results: MultiResults) -> str:
    threshold = next(iter(results.labels.values())).threshold
    if threshold.risk == 1:
        return "Each promise limits only how many of the rows that have the label are missed."
    text = (
        f"With {threshold.confidence:.0%} confidence, at most {rate(threshold.risk)} of a label's "
        "automated answers are wrong."
    )
    if any(_yes_limit(each.threshold) < 1 for each in results.labels.values()):
        text += " Some labels also promise that few of the rows that have them are missed."
    if costly := _costly(results):
        text += f" The rules still miss most of the rows that have {in_words(costly, 'or')}."
    return text


def _yes_limit(threshold: ThresholdResult) -> float:
    """The share of the rows that have the label which may be automated as no."""
    return float(threshold.miss_limits(["no", "yes"])[1])


def _costly(results: MultiResults) -> list[str]:
    """Certified labels that are automated as no on most of their rows, or that no row has."""
    counts = {name: each.threshold.by_class["yes"] for name, each in results.labels.items()}
    return [
        name
        for name, count in counts.items()
        if name not in results.uncertified and (2 * count.missed > count.rows or not count.rows)
    ]


def _refusals(results: MultiResults) -> list[Block]:
    refused = {
        name: each
        for name, each in _commonest_first(results).items()
        if not each.threshold.exported
    }
    if not refused:
        return []
    text = (
        "These labels still get an answer, but it is never automated. A rare label is guarded: "
        "always saying no would keep its error low, so it must also be shown that few of its rows "
        "are missed. If you can afford to miss a label, give it the value 1 in the setting miss."
    )
    rows = [[name, _why(each)] for name, each in refused.items()]
    table = Table(["Label", "Why"], rows, wrap=True)
    return [Heading("Labels that cannot be automated"), Paragraph(text), table]


def _why(label: LabelResult) -> str:
    if not label.rows:
        return "No labelled row has it, so nothing could be learnt about it."
    threshold = label.threshold
    if more := threshold.more_of_class.get("yes"):
        return (
            f"Too few rows have it to show that at most {rate(_yes_limit(threshold))} of them "
            f"would be missed. That needs about {more:,} more with this label."
        )
    if (risk := threshold.attainable_risk) and threshold.cause != "no_signal":
        offer = f"At {rate(risk)} error, {share(threshold.attainable_coverage or 0)} of its answers"
        return f"{threshold.reason} {offer} could be automated."
    return threshold.reason or ""


def _promises(results: MultiResults) -> list[Block]:
    rows = []
    for name, each in _commonest_first(results).items():
        if not (threshold := each.threshold).exported:
            continue
        yes_limit = _yes_limit(threshold)
        rows.append(
            [
                name,
                rate(threshold.risk) if threshold.risk < 1 else "no promise",
                f"{threshold.errors:,} of {threshold.automated:,}",
                rate(yes_limit) if yes_limit < 1 else "no promise",
                _missed(threshold),
                method_name(each.method),
            ]
        )
    if not rows:
        return []
    header = ["Label", "Wrong, at most", "Wrong", "Missed, at most", "Missed", "Method"]
    caption = (
        "Wrong counts the errors among the label's automated answers. Missed counts the rows that "
        "have the label and were automated as no. "
        "Each label's promise holds with its own confidence, so among many labels a few may fail."
    )
    return [Heading("Each label's promise"), Table(header, rows, caption)]


def _tags(results: MultiResults) -> list[Block]:
    rows = [[tag, f"{each.rows:,}", *_found(each)] for tag, each in results.by_tag.items()]
    if not rows:
        return []
    return [Heading("By tag"), Table(["Tag", "Rows", *_SCORES], rows, "Micro averages.")]


def _plotted(results: MultiResults, title: str) -> tuple[list[LabelResult], Axes]:
    shown = dict(list(_commonest_first(results).items())[:_MOST_PLOTTED])
    axes = new_axes(title, "", "", (5, 1.4 + 0.22 * len(shown)))
    axes.set_yticks(range(len(shown)), [shorten(name, 24) for name in shown])
    axes.set(xlim=(0, 1), ylim=(len(shown) - 0.5, -0.5))
    return list(shown.values()), axes


def _scores_plot(results: MultiResults) -> Plot:
    labels, axes = _plotted(results, "F1 of each label")
    value, low, high = values_of([each.f1 for each in labels])
    spread = [value - low, high - value]
    axes.errorbar(value, range(len(labels)), xerr=spread, fmt="o", markersize=4, color=BLUE)
    axes.set_xlim(-0.02, 1.02)
    caption = "The commonest labels come first. The lines are 95% intervals."
    return plot(axes, "label_f1", caption)


def _automated_plot(results: MultiResults) -> Plot:
    labels, axes = _plotted(results, "Share of rows automated")
    shares, places = np.array([each.automated.point for each in labels]), range(len(labels))
    axes.barh(places, shares, color=GREEN, label="Automated")
    axes.barh(places, 1 - shares, left=shares, color=ORANGE, alpha=0.25, label="For a person")
    axes.figure.legend(loc="outside lower center", ncols=2)
    return plot(axes, "label_automated", "An automated answer may be a yes or a no.")
