"""What a paper needs of a calibration study: the answer, the tables by tag, and the methods."""

from collections.abc import Callable

from ots.learn.dataset import FOLDS
from ots.report.document import Decision, Table
from ots.report.tables import Row, grouped, metric_cells, table_of
from ots.report.verdict import correction_finding, raw_calibration
from ots.report.words import change, method_name, method_phrase, model_name, percent, whose_answers
from ots.results.calibration import CalibrationResults, Scores, TagScores
from ots.sources.source import kind_of
from ots.tables.task import BEYOND_LIMIT


def outcome(results: CalibrationResults) -> Decision:
    """How accurate the model is, how its confidence errs, and what corrects that."""
    assert results.fault
    state, detail, tone = raw_calibration(results, results.fault)
    raw, guess = results.methods["raw"], results.methods["majority"]
    accuracy = raw.metrics["accuracy"]
    unclear = "these rows cannot tell whether it is calibrated"
    found = f"its probabilities are {state}" if state else unclear
    headline = f"The accuracy of {model_name(results)} is {accuracy.point:.1%}, and {found}."
    verb = {-1: "beats", 0: "is no clear gain on", 1: "is worse than"}
    told = [
        f"At {percent(accuracy)}, it {verb[guess.minus_raw['accuracy'].side()]} always giving the "
        f"commonest {'label' if results.task.has_classes else 'position'}, which gets "
        f"{guess.metrics['accuracy'].point:.1%}."
    ]
    if raw.acc_norm:
        told.append(f"Its acc_norm is {percent(raw.acc_norm)}.")
    told.append(detail)
    if mended := correction_finding(results):
        told += [] if mended.tone == "good" else ["No correction clearly helps."]
        told.append(mended.detail)
    return Decision(headline, " ".join(told), tone=tone)


def tag_word(results: CalibrationResults) -> str:
    return "subject" if results.task.benchmark else "tag"


def tag_tables(results: CalibrationResults) -> list[Table]:
    """Raw beside corrected, whether that carries over, and the saved method if it is neither."""
    tags, word, tables = list(results.by_tag.items()), tag_word(results), []
    if len(tags) < 2:
        return []
    tags += [("Macro mean", results.macro)] if results.macro else []

    def add(cells: Callable[[TagScores], Row], caption: str) -> None:
        rows = [{word.capitalize(): tag, "Rows": each.rows, **cells(each)} for tag, each in tags]
        tables.append(table_of(rows, caption, highlight=len(tags) - 1 if results.macro else None))

    def before_and_after(tag: TagScores) -> Row:
        after = _cells(tag.corrected) | {"ECE floor": tag.ece_floor}
        return grouped("Raw", _cells(tag.raw)) | grouped(method_name(results.standard), after)

    def saved(tag: TagScores) -> Row:
        own = _cells(tag) | {"ECE floor": None if tag.raw else tag.ece_floor}
        return grouped(method_name(results.chosen), own)

    noise = f"Noise alone gives a small {word} a high ECE, so read it beside its floor."
    if has_raw := any(each.raw for _, each in tags):
        add(before_and_after, f"One correction was cross-fitted on all the rows. {noise}")
    if any(each.from_other_tags for _, each in tags):
        caption = (
            f"For each {word}, {method_phrase(results.standard)} was fitted on the others alone. "
            "It carries over if its log loss is clearly below that of the raw probabilities, and "
            f"only partly if a fit on the {word}'s own rows is clearly better still."
        )
        add(lambda tag: grouped(f"Fitted on the other {word}s", _carry_over(tag)), caption)
    if not has_raw or results.chosen not in ("raw", results.standard):
        add(saved, f"The saved method. A promise covers all the rows, not each {word}. {noise}")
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
        "Log loss minus raw": found and change(found.minus_raw),
        "Minus its own fit": found and found.minus_own and change(found.minus_own),
        "Carries over?": answer,
    }


def methods_paragraph(results: CalibrationResults) -> str:
    task, model, origin = results.task, results.model, results.provenance
    whose = model_name(results) if task.benchmark else whose_answers(model)
    if model.is_local:
        whose = f"{model.citation}, in {model.dtype},"
    rows = f"{task.rows:,} rows"
    if unused := task.left_out.get(BEYOND_LIMIT):
        rows = f"a random sample of {task.rows:,} of the {task.rows + unused:,} rows"
    told = [f"We evaluated {whose} on {rows} of {task.citation}."]
    if task.benchmark:
        told.append(
            "The prompts are lm-eval's, and an option's probability is the softmax, over a row's "
            "options, of the summed log-likelihood of its tokens."
        )
    elif kind_of(model) in ("local", "server") and results.fault:
        is_averaged = origin.orders == "balanced" and task.type == "choice"
        told.append(
            "An option's probability is that of a reply that names it, normalised over the "
            f"options{', and averaged over rotations of the options' if is_averaged else ''}."
        )
    whole = "groups of related rows" if task.groups < task.rows else "rows"
    if results.fault:
        told.append(
            f"We corrected the probabilities by {method_phrase(results.standard)}, scored by "
            f"{FOLDS}-fold cross-validation over {whole}."
        )
    if results.chosen not in ("raw", results.standard):
        kept = method_phrase(results.chosen)
        told.append(f"The method that we kept, {kept}, was cross-validated.")
    told.append(
        f"The expected calibration error (ECE) has {origin.ece_bins} bins of equal width, on the "
        f"probability of {'yes' if task.type == 'noul' else 'the top answer'}, and its floor is "
        "the mean ECE of outcomes drawn from the probabilities themselves."
    )
    if "aurc" in results.methods[results.chosen].metrics:
        told.append(
            "AURC, AUGRC (Traub et al., 2024) and the error AUC rank the rows by their answer's "
            "probability, and are averaged over the orders of tied rows."
        )
    if (tags := len(results.by_tag)) > 1 and results.macro:
        told.append(f"A macro mean counts each of the {tags} {tag_word(results)}s alike.")
    told.append(
        f"Intervals are 95% percentile bootstrap intervals over {whole}, widened to hold the "
        "estimate, and for accuracy to Wilson's interval. Differences are paired on the same "
        f"resamples. We used ots {origin.versions['ots']}, with the seed {origin.seed}."
    )
    return " ".join(told)
