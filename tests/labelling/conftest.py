import numpy as np
import pandas as pd
import pytest

from ots import Choice

TEAMS = ["billing", "shipping", "technical"]
TEAM = {"team": Choice(instructions="Which team?", criteria=dict.fromkeys(TEAMS))}
WORDS = {"billing": "pay", "shipping": "box", "technical": "bug", "legal": "law"}


def messages(count, shares=(0.5, 0.3, 0.2, 0), seed=0):
    """Rows that even the tiny encoder can tell apart, and their true teams."""
    truth = np.random.default_rng(seed).choice(list(WORDS), count, p=shares)
    texts = [f"{WORDS[team]} " * 5 + str(at) for at, team in enumerate(truth)]
    index = [f"row {at}" for at in range(count)]
    return pd.DataFrame({"text": texts}, index), pd.Series(truth, index)


class Teacher:
    def __init__(self, truth):
        self.truth, self.asked = truth, []

    def __call__(self, rows):
        self.asked += list(rows.index)
        return list(self.truth[rows.index])


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")
