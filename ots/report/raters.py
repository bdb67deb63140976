"""The section of a report about several raters: their agreement, and the model beside them."""

from ots.report.document import Block, Heading, Paragraph, Table
from ots.report.words import difference, interval, percent
from ots.results.calibration import AgainstOthers, CalibrationResults, RatersResult

RELIABLE_ALPHA = 0.8


def raters_section(results: CalibrationResults) -> list[Block]:
    if not (found := results.raters):
        return []
    blocks: list[Block] = [Heading("How far the raters agree"), Paragraph(_agreement(found))]
    if found.overall:
        model = "combination" if results.systems else "model"
        blocks += [Paragraph(_ceiling(found.overall, model)), _table(found, found.overall, model)]
    return blocks


def _agreement(found: RatersResult) -> str:
    if not found.rows_with_several:
        return "No row has labels from two raters, so their agreement cannot be measured."
    told = [
        f"There are {found.count:,} raters, and a row's label is the one that most of them gave.",
        f"They are unanimous on {found.unanimous:,} of the {found.rows_with_several:,} rows that "
        "at least two of them labelled.",
    ]
    if found.ties:
        told.append(
            f"On {found.ties:,} they tie. Those rows count in this section, and are left out of "
            "the rest of the report and of the promise."
        )
    if found.alpha.value is not None:
        told.append(
            f"Krippendorff's alpha ({'ordinal' if found.ordinal else 'nominal'}) is "
            f"{interval(found.alpha)}, where 1 is full agreement and 0 is chance. By convention, "
            f"{RELIABLE_ALPHA} or more is reliable, and under 0.667 is not."
        )
    return " ".join(told)


def _ceiling(overall: AgainstOthers, model: str) -> str:
    compared = {
        1: "better than a rater",
        0: "not clearly different from a rater",
        -1: "worse than a rater",
    }[overall.model_minus_rater.side()]
    return (
        f"A rater agrees with the other raters' majority {overall.rater.point:.1%} of the time. "
        "That is the ceiling: a model which reaches it is as good as a person. The "
        f"{model} agrees with the same majorities {overall.model.point:.1%} of the time, which is "
        f"{compared}."
    )


def _table(found: RatersResult, overall: AgainstOthers, model: str) -> Table:
    rows = [
        [
            name,
            f"{each.rows:,}",
            *map(percent, [each.rater, *each.systems.values(), each.model]),
            difference(each.model_minus_rater, "accuracy"),
        ]
        for name, each in [*found.by_rater.items(), ("All raters", overall)]
    ]
    title = model.capitalize()
    header = ["Rater", "Rows", "The rater", *overall.systems, title, f"{title} minus rater"]
    caption = (
        "Each line takes the rows that one rater labelled and on which the other raters have a "
        "majority, and scores everybody against that majority. The last line pools all raters."
    )
    if len(found.by_rater) < found.count:
        caption += f" The {len(found.by_rater)} raters with the most such rows are shown."
    return Table(header, rows, caption)
