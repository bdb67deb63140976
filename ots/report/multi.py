"""The one summary of a column that holds several labels a row."""

from pathlib import Path

from ots.report.canvas import forest, plot
from ots.report.common import study_document
from ots.report.decision import offer
from ots.report.document import Block, Decision, Document, Plots, Table, section
from ots.report.next_step import Step, predict_command
from ots.report.tables import Row, readings_section, table_of
from ots.report.words import in_words, interval, method_name, percent, rate, share
from ots.report.writing import as_csv, as_latex
from ots.results.multi import Found, LabelResult, MultiResults

_MOST_PLOTTED = 40
_MOST_ROWS = 0.5


def build(results: MultiResults, folder: Path | None) -> Document:
    table, name, labels = label_table(results), results.task.label, _commonest_first(results)
    shown = list(labels)[:_MOST_PLOTTED]
    scores = forest("F1 of each label", shown, {"F1": [labels[each].f1 for each in shown]})
    tags = [{"Tag": tag, "Rows": each.rows, **_found(each)} for tag, each in results.by_tag.items()]
    cutoffs = (
        "A label is given where its probability reaches its cut-off, which was chosen to find rare "
        "labels as well as common ones. Under 0.5 it is only a suggestion, and is never automated."
    )
    blocks: list[Block] = [
        outcome(results).then(*next_step(results, folder)),
        table,
        cutoffs,
        Plots([plot(scores, "label_f1", "The commonest labels come first.")]),
        *_refusals(labels),
        *section("Each label's promise", _promises(labels)),
        *section("By tag", table_of(tags, "Micro averages.")),
        *readings_section({label: each.readings for label, each in labels.items()}),
    ]
    columns = (
        f"{name}_answer is the list of labels that apply. {name}_unsure lists the labels that "
        f"a person should check, and {name}_needs_person is true if there is any. "
        f"{name}_reason says why, and {name}_probability is the probability of the row's least "
        f"certain yes or no. If the file has the column {name}, then {name}_final holds the "
        "person's labels where there are some, and otherwise a fully automated answer."
    )
    blocks += section("What ots-predict adds to your file", columns)
    document = study_document("Multi-label", results, blocks, table)
    document.files = {"table.csv": as_csv(results.tidy_rows()), "table.tex": as_latex(table)}
    return document


def key_rows(results: MultiResults) -> list[Row]:
    whole, count = results.all_labels, len(results.labels)
    row = {f"Micro {score}": cell for score, cell in _found(whole).items()}
    row["Macro F1"] = interval(whole.macro_f1, ".2f")
    row["Labels certified"] = f"{count - len(results.uncertified)} of {count}"
    return [row | {"Rows automated": share(whole.automated.value or 0)}]


def overview(results: MultiResults) -> list[Block]:
    return [label_table(results)]


def outcome(results: MultiResults) -> Decision:
    """It leads with the rows that nobody need read, since only those save much work."""
    count, refused, whole = len(results.labels), results.uncertified, results.all_labels
    micro, macro = interval(whole.f1, ".2f"), interval(whole.macro_f1, ".2f")
    scores = f"Micro F1 is {micro}, and macro F1 {macro}."
    headline = "No work is saved: a person must still read every row."
    if len(refused) == count:
        return Decision(headline, f"No label's promise could be certified. {scores}", tone="bad")
    threshold = next(iter(results.labels.values())).threshold
    promise = "few of the rows that have it are missed"
    if threshold.risk < 1:
        promise = f"at most {rate(threshold.risk)} of its automated answers are wrong"
    told = [
        f"Each label has its own promise: with {threshold.confidence:.0%} confidence, {promise}."
    ]
    if whole.automated.value:
        headline = f"{share(whole.automated.point)} of rows need no person."
        told.append(
            f"No promise covers a whole list, and {percent(whole.automated_wrong)} of those rows "
            "had a wrong or missing label."
        )
    else:
        unsure = count - sum(each.automated.point for each in results.labels.values())
        counts = [each.threshold.by_class["yes"] for each in results.labels.values()]
        found = sum(c.automated - c.missed for c in counts) / max(sum(c.rows for c in counts), 1)
        told.append(
            f"On an average row, {unsure:.1f} of the {count} labels are left to check, and "
            f"{share(found)} of the labels that apply are given with no check."
        )
    if costly := _costly(results):
        told.append(f"The rules still miss most of the rows that have {in_words(costly, 'or')}.")
    if refused:
        told.append(f"On every row, a person must still check {in_words(refused)}.")
    detail = " ".join([*told, scores])
    if not whole.automated.value:
        return Decision(headline, detail, tone="bad")
    is_good = whole.automated.point >= _MOST_ROWS and not costly
    return Decision(headline, detail, tone="good" if is_good else "warn")


def next_step(results: MultiResults, folder: Path | None) -> Step:
    if results.all_labels.automated.value:
        return "Next, answer your unlabelled rows.", predict_command(results, folder)
    forecasts = [each.threshold.labels_needed for each in results.labels.values()]
    more = max(results.task.rows, min(filter(None, forecasts), default=0) - results.task.rows)
    advice = (
        "Next, keep only the labels that you need, or merge similar ones. Or label about "
        f"{more:,} more rows, drawn at random, and run again."
    )
    return advice, predict_command(results, folder, pick=more)


def label_table(results: MultiResults) -> Table:
    whole = results.all_labels
    rows: list[Row] = []
    for name, each in _commonest_first(results).items():
        row = {"Label": name, "Rows": each.rows, "Cut-off": f"{each.cutoff:.2f}", **_found(each)}
        row["Automated"] = share(each.automated.point) if each.threshold.exported else "none"
        if each.threshold.exported:
            count = each.threshold.by_class["yes"]
            row["Missed"] = f"{count.missed:,} of {count.rows:,}"
        rows.append(row)
    automated = share(whole.automated.value or 0)
    rows.append({"Label": "All labels", **_found(whole), "Automated": automated})
    caption = (
        "Precision, recall and F1 are of all the held-out answers, automated or not. Automated is "
        "the share of all rows on which the label's yes or no needs no person. The last line has "
        "micro averages, and the share of rows with every label automated."
    )
    return table_of(rows, caption, highlight=len(rows) - 1)


def _commonest_first(results: MultiResults) -> dict[str, LabelResult]:
    return dict(sorted(results.labels.items(), key=lambda pair: -pair[1].rows))


def _found(found: Found) -> Row:
    scores = {"Precision": found.precision, "Recall": found.recall, "F1": found.f1}
    return {name: interval(each, ".2f") for name, each in scores.items()}


def _costly(results: MultiResults) -> list[str]:
    """Certified labels that are automated as no on most of their rows, or that no row has."""
    counts = {name: each.threshold.by_class["yes"] for name, each in results.labels.items()}
    return [
        name
        for name, count in counts.items()
        if name not in results.uncertified and (2 * count.missed > count.rows or not count.rows)
    ]


def _refusals(labels: dict[str, LabelResult]) -> list[Block]:
    text = (
        "These labels still get an answer, but it is never automated. A rare label is guarded: "
        "always saying no would keep its error low, so it must also be shown that few of its rows "
        "are missed. If you can afford to miss a label, give it the value 1 in the setting miss."
    )
    rows = [
        {"Label": name, "Why": _why(each), "Instead": offer(each.threshold) or None}
        for name, each in labels.items()
        if not each.threshold.exported
    ]
    return section("Labels that cannot be automated", text, table_of(rows, wrap=True))


def _why(label: LabelResult) -> str | None:
    if not label.rows:
        return "No labelled row has it, so nothing could be learnt about it."
    if more := label.threshold.more_of_class.get("yes"):
        return f"Too few rows have it to show that few are missed. That needs about {more:,} more."
    return label.threshold.reason


def _promises(labels: dict[str, LabelResult]) -> Table:
    rows = [
        {
            "Label": name,
            "Wrong": f"{each.threshold.errors:,} of {each.threshold.automated:,}",
            "Wrong, at most": _limit(each.threshold.risk),
            "Missed, at most": _limit(each.threshold.miss_limits(["no", "yes"])[1]),
            "Method": method_name(each.method),
        }
        for name, each in labels.items()
        if each.threshold.exported
    ]
    caption = (
        "Wrong counts the errors among the automated answers. Each promise holds with its own "
        "confidence, so among many labels a few may fail. They cover new rows like the labelled "
        "ones: to check them later, label a random sample of new rows and run ots-audit."
    )
    return table_of(rows, caption)


def _limit(limit: float) -> str:
    return rate(limit) if limit < 1 else "no promise"
