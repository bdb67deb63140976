"""Measure, correct and certify a model's answers on labelled rows, then apply that to new ones."""

from ots.jobs.backlog.auditing import Audit, audit
from ots.jobs.backlog.predicting import predict
from ots.jobs.estimate.api import Estimation, estimate
from ots.jobs.evaluate.api import evaluate
from ots.jobs.evaluate.result import Evaluation
from ots.jobs.label.api import Labelling, label
from ots.prompting.budget import Budget
from ots.sources.choosing import Server
from ots.sources.cluster import Cluster

__all__ = [
    "Audit",
    "Budget",
    "Cluster",
    "Estimation",
    "Evaluation",
    "Labelling",
    "Server",
    "audit",
    "estimate",
    "evaluate",
    "label",
    "predict",
]
