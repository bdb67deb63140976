"""What the tables' terms mean, so that a report can be read without the manual."""

from ots.report.document import Block, Heading, Table

_MEANINGS = {
    "Precision": "Of the answers that name a class, the share that are right.",
    "Recall": "Of the rows labelled with a class, the share that get that answer.",
    "F1": "The harmonic mean of precision and recall.",
    "AUC": "The area under the ROC curve: how well the probabilities rank a class's rows above "
    "the others. Chance gives 0.5, and a perfect ranking gives 1.",
    "ECE": "Expected calibration error: the mean gap between a stated probability and how often "
    "it comes true. Lower is better.",
    "ECE floor": "The ECE that perfectly calibrated probabilities would get on this many rows, "
    "from sampling noise alone.",
    "Log loss": "The mean of minus the logarithm of the probability given to the right answer. "
    "Lower is better, and confident errors cost the most.",
    "Brier": "The mean squared error of the probabilities. Lower is better.",
    "MAE": "The mean absolute error of the expected level, in levels. Lower is better.",
    "RPS": "The ranked probability score: like the Brier score, but a near miss costs less than "
    "a far one. Lower is better.",
    "Flip rate": "The share of rows whose answer is not the same in every order of the options.",
    "Spread": "How far the order can move an option's probability: the widest range for any one "
    "option, averaged over the rows.",
    "Winner stability": "The share of orders that give a row's commonest answer.",
    "Confident flips": "The chance that another order changes an answer that was given with high "
    "confidence.",
    "Separation": "The mean log-odds on the rows whose right answer is yes, minus that on the "
    "other rows. At 0, the answers do not tell them apart.",
    "Majority": "A baseline that ignores the row and always gives the commonest label.",
    "Raw": "The probabilities as they came, before anything is fitted to the labels.",
    "Content-free": "The probabilities divided by those for an empty document. It uses no labels.",
    "Temperature": "Temperature scaling: one fitted number makes every answer more or less sure.",
    "Platt": "Platt scaling: a fitted slope and intercept on the log-odds.",
    "Temperature and bias": "Temperature scaling, with a fitted bias for each option.",
    "Isotonic": "Isotonic regression: a fitted, rising curve from each probability to a new one.",
    "Hidden states alone": "A small classifier, trained on the labels, that reads only the "
    "language model's hidden states.",
    "Encoder alone": "A small classifier, trained on the labels, that reads only a sentence "
    "encoder's embedding of the document.",
    "Head": "A small classifier, trained on the labels, that reads every source of features in "
    "this run.",
    "Combination": "A weighing of the given answers, with weights that are fitted to the labels.",
    "TF-IDF": "A baseline that only counts words: logistic regression on TF-IDF features.",
}


def glossary(blocks: list[Block]) -> list[Block]:
    """The terms that stand in these blocks' tables of figures."""
    used = set()
    for block in blocks:
        if isinstance(block, Table) and not block.wrap:
            used |= {*block.header, *(cell for row in block.rows for cell in row)}
    rows = [[term, meaning] for term, meaning in _MEANINGS.items() if term in used]
    if not rows:
        return []
    return [Heading("What the terms mean"), Table(["Term", "Meaning"], rows, wrap=True)]
