"""What a paper needs of a calibration study: the answer, the tables by tag, and the methods."""

from pathlib import Path

from ots.learn.dataset import FOLDS
from ots.report.document import Decision, Table
from ots.report.next_step import Step, serve
from ots.report.tables import Row, grouped, metric_cells, table_of
from ots.report.verdict import correction_finding, raw_calibration
from ots.report.words import (
    change,
    method_name,
    method_phrase,
    percent,
    rows_source,
    sentence_case,
    whose_answers,
)
from ots.results.calibration import CalibrationResults, Scores, TagScores
from ots.sources.source import COLUMNS, kind_of
from ots.tables.task import BEYOND_LIMIT


def outcome(results: CalibrationResults) -> Decision:
    """How accurate the model is, how its confidence errs, and what corrects that."""
    assert results.fault
    state, detail, tone = raw_calibration(results, results.fault)
    raw, guess = results.methods["raw"], results.methods["majority"]
    model = "The model" if results.model.name == COLUMNS else results.model.name
    headline = f"{model} is right on {raw.metrics['accuracy'].point:.1%} of the rows, and "
    headline += f"its probabilities are {state}." if state else _UNTOLD
    norm = f", and acc_norm is {percent(raw.acc_norm)}" if raw.acc_norm else ""
    verb = {-1: "beats", 0: "is no clear gain on", 1: "is worse than"}
    told = [
        f"Accuracy is {percent(raw.metrics['accuracy'])}{norm}. That "
        f"{verb[guess.minus_raw['accuracy'].side()]} always giving the commonest "
        f"{'label' if results.task.has_classes else 'position'}, at "
        f"{guess.metrics['accuracy'].point:.1%}.",
        detail,
    ]
    if mended := correction_finding(results):
        told += [] if mended.tone == "good" else ["No correction clearly helps."]
        told.append(mended.detail)
    return Decision(headline, " ".join(told), tone=tone)


_UNTOLD = "these rows cannot tell whether its probabilities are calibrated."


def next_step(results: CalibrationResults, folder: Path | None) -> Step:
    advice = "Next, take table.tex and methods.txt into your paper"
    if results.task.benchmark or not results.shipped or results.shipped.method == "none":
        return f"{advice}.", ""
    return f"{advice}, or put the recalibrated probabilities to use.", serve(results, folder)


def tag_tables(results: CalibrationResults) -> list[Table]:
    """Raw beside corrected, whether that carries over, and the saved method if it is neither."""
    tags = [*results.by_tag.items(), *([("Macro mean", results.macro)] if results.macro else [])]
    if len(results.by_tag) < 2:
        return []
    corrected, saved = method_name(results.standard), method_name(results.chosen)

    def table(rows: list[Row], caption: str) -> Table:
        named = [
            {"Tag": tag, "Rows": each.rows, **row}
            for (tag, each), row in zip(tags, rows, strict=True)
        ]
        return table_of(named, caption, highlight=len(tags) - 1 if results.macro else None)

    macro = "The macro mean counts every tag alike. Noise alone gives a small tag a high ECE."
    tables, has_raw = [], tags[0][1].raw is not None
    if has_raw:
        rows = [
            grouped("Raw", _cells(each.raw))
            | grouped(corrected, _cells(each.corrected) | {"ECE floor": each.ece_floor})
            for _, each in tags
        ]
        tables.append(table(rows, f"One correction was cross-fitted on all the tags. {macro}"))
    if any(each.from_other_tags for _, each in tags):
        caption = (
            f"{sentence_case(method_phrase(results.standard))} was fitted on the other tags alone. "
            "These are paired differences in its log loss. It carries over if it clearly beats the "
            "raw probabilities, and only partly if a fit on the tag's own rows clearly beats it."
        )
        tables.append(table([_carry_over(each) for _, each in tags], caption))
    if not has_raw or results.chosen not in ("raw", results.standard):
        floors = [None if has_raw else each.ece_floor for _, each in tags]
        rows = [
            grouped(saved, _cells(each) | {"ECE floor": floor})
            for (_, each), floor in zip(tags, floors, strict=True)
        ]
        caption = f"The saved method. A promise covers all the tags together, not each one. {macro}"
        tables.append(table(rows, caption))
    return tables


def _cells(scores: Scores | None) -> Row:
    return metric_cells({name: getattr(scores, name, None) for name in Scores.model_fields})


def _carry_over(tag: TagScores) -> Row:
    answer, found = "Too few rows to tell", tag.from_other_tags
    if found and found.minus_own:
        answer = {-1: "Yes", 0: "No clear change", 1: "No, it harms"}[found.minus_raw.side()]
        if found.minus_own.side() > 0 and found.minus_raw.side() <= 0:
            answer = "Partly" if found.minus_raw.side() else "No"
    return {
        "Minus raw": found and change(found.minus_raw),
        "Minus the tag's own fit": found and found.minus_own and change(found.minus_own),
        "Does a correction from the other tags carry over?": answer,
    }


def methods_paragraph(results: CalibrationResults) -> str:
    task, model, origin = results.task, results.model, results.provenance
    whose = f"{model.citation}, in {model.dtype}," if model.is_local else whose_answers(model)
    rows = f"{task.rows:,} rows"
    if unused := task.left_out.get(BEYOND_LIMIT):
        rows = f"a random sample of {task.rows:,} of the {task.rows + unused:,} rows"
    told = [f"We evaluated {whose} on {rows} of {rows_source(task)}."]
    if task.benchmark:
        told.append(
            "The prompts are lm-eval's, and an option's probability is the softmax, over a row's "
            "options, of the summed log-likelihood of its tokens."
        )
    elif kind_of(model) in ("local", "server") and results.fault:
        orders = (
            ", and averaged over rotations of the options" if origin.orders == "balanced" else ""
        )
        told.append(
            f"An option's probability is that of the model's reply naming it, normalised over the "
            f"options{orders if task.type == 'choice' else ''}."
        )
    whole = "groups of related rows" if task.groups < task.rows else "rows"
    fitted = dict.fromkeys([results.standard if results.fault else "raw", results.chosen])
    methods = " and ".join(method_phrase(name) for name in fitted if name != "raw")
    told.append(
        f"We scored {methods} by cross-validation over {whole}, so that no row was answered by a "
        f"fit that saw it{f' ({FOLDS} folds for a correction)' if results.fault else ''}. The "
        f"expected calibration error (ECE) has {origin.ece_bins} bins of equal width, on the "
        f"probability of {'yes' if task.type == 'noul' else 'the top answer'}, and its floor is "
        "the mean ECE of outcomes drawn from the probabilities themselves."
    )
    if "aurc" in results.methods[results.chosen].metrics:
        told.append(
            "AURC, AUGRC (Traub et al., 2024) and the error AUC rank the rows by their answer's "
            "probability, and are averaged over the orders of tied rows."
        )
    if len(results.by_tag) > 1 and results.macro:
        told.append(f"A macro mean counts each of the {len(results.by_tag)} tags alike.")
    told.append(
        f"Intervals are 95% percentile bootstrap intervals over {whole}, with that of accuracy at "
        "least as wide as Wilson's. Differences are paired on the same resamples. We used ots "
        f"{origin.versions['ots']}, with the seed {origin.seed}."
    )
    return " ".join(told)
