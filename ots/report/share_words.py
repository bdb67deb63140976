"""What a study of shares found, and how, in sentences."""

from ots.report.document import Finding
from ots.report.words import in_words, interval, method_phrase, percent, span, whose_answers
from ots.results.shares import MEAN_LEVEL, QuestionShares, SharesResults
from ots.sources.source import kind_of

_MOST_FINDINGS = 3  # Questions. Of more, the tables tell.


def findings(results: SharesResults) -> list[Finding]:
    questions = results.questions
    largest = [_largest_share(*pair) for pair in questions.items()]
    worth = _worth(list(questions.values()))
    if len(questions) > 1:
        return [*largest, worth] if len(questions) <= _MOST_FINDINGS else [worth]
    (only,) = questions.values()
    detail = "Draw them at random from this file. It takes fewer if the model improves with them."
    if only.more_to_halve is None:
        detail = f"Labelling all {only.rows:,} would not be enough, since they are a sample too."
    asked = "How many more labels would halve the intervals?"
    return [*largest, worth, Finding(asked, f"About {more_to_halve(only)}", detail)]


def more_to_halve(question: QuestionShares) -> str:
    if question.more_to_halve is None:
        return f"{3 * question.labelled:,}, with four times the rows"
    return f"{question.more_to_halve:,}"


def _largest_share(name: str, question: QuestionShares) -> Finding:
    shares = {each: question.options[each] for each in question.shown_options if each != MEAN_LEVEL}
    largest = max(shares, key=lambda each: shares[each].corrected.point)
    share, details = percent(shares[largest].corrected), []
    asked, answer = f"Which option of {name!r} has the largest share?", f"{largest!r}, {share}"
    if question.type == "noul":
        asked, answer = f"How many rows would be labelled {largest!r} in {name!r}?", share
    if (first := question.first_level) is not None:
        mean = interval(question.options[MEAN_LEVEL].corrected, ".2f")
        details.append(f"The mean level, from {first} to {first + len(shares) - 1}, is {mean}.")
    if question.unanswered < question.rows:
        bias = {at: abs(each.answers.point - each.corrected.point) for at, each in shares.items()}
        worst = max(bias, key=bias.__getitem__)
        counted = shares[worst].answers.point
        details.append(f"Counting the model's answers would give {counted:.1%} for {worst!r}.")
    return Finding(asked, answer, " ".join(details))


def _worth(questions: list[QuestionShares]) -> Finding:
    asked, labelled = "What was the model worth?", span(each.labelled for each in questions)
    if all(each.labelled == each.rows for each in questions):
        detail = "Every row has a label. If you have unlabelled rows too, add them to the file."
        return Finding(asked, "Nothing", detail)
    if all(each.worth < 1.05 * each.labelled for each in questions):
        detail = f"The intervals are about those of your {labelled} random labels alone."
        return Finding(asked, "Little or nothing", detail)
    detail = (
        f"With it, your {labelled} random labels give intervals as narrow as "
        f"{span(each.worth for each in questions)} would give alone."
    )
    gain = span(each.worth - each.labelled for each in questions)
    return Finding(asked, f"About {gain} labels", detail, "good")


def _sources(results: SharesResults) -> str:
    questions, model, sources = results.questions.values(), results.model, []
    if kind_of(model) == "columns":
        sources.append(whose_answers(model) if len(questions) == 1 else "the answers in the file")
    elif kind_of(model) != "encoder" and any(each.reads_model for each in questions):
        sources.append(f"the language model {results.model.citation}")
    encoders = dict.fromkeys(each.encoder for each in questions if each.encoder)
    return " and ".join([*sources, *(f"the sentence encoder {name}" for name in encoders)])


def methods_paragraph(results: SharesResults) -> str:
    questions = list(results.questions.values())

    def count(field: str) -> str:
        return span(getattr(each, field) for each in questions)

    text = (
        f"We estimated the share of each category of {in_words(list(results.questions))} among "
        f"{count('rows')} items, of which a random sample of {count('labelled')} were labelled."
    )
    if methods := list(dict.fromkeys(each.method for each in questions if each.method)):
        used = " or ".join(map(method_phrase, methods))
        text += f" We predicted each item from {_sources(results)}, using {used}."
        if methods != ["none"]:
            text += " The labelled items were cross-validated, so none was fitted to its own label."
    if any(each.fit_only for each in questions):
        text += f" A further {count('fit_only')} labelled items served only to fit the model."
    if any(each.method and each.unanswered for each in questions):
        text += f" The {count('unanswered')} items without a prediction were given the mean one."
    weights = [share.weight for each in questions for share in each.options.values()]
    text += (
        " We corrected for the model's errors by prediction-powered inference with power tuning "
        "(PPI++; Angelopoulos, Duchi and Zrnic, 2023), which gave the predictions a weight of "
        f"{span(weights, '.2f')}, where 0 uses the labels alone, and scaled the shares to sum to "
        "one. The 95% confidence intervals have an Agresti-Coull adjustment for small samples, and "
        "treat the items as a sample from a larger population."
    )
    if any(each.labelled_groups < each.labelled for each in questions):
        text += f" Variances are cluster-robust, with {count('labelled_groups')} labelled clusters."
    if any(each.differences for each in questions):
        text += (
            f" Shares were estimated separately for each value of {results.tag!r}. Differences "
            "have Newcombe's intervals, with no adjustment for multiple comparisons."
        )
    return (
        f"{text} The {count('labelled')} labels were as informative as about {count('worth')} "
        f"would have been alone. We used ots {results.provenance.versions['ots']}."
    )
