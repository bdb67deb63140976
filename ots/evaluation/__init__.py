"""Measure, correct and certify a model's answers on labelled rows, then apply that to new ones."""

from ots.jobs.backlog.audit_result import Audit
from ots.jobs.backlog.auditing import audit
from ots.jobs.backlog.predicting import predict
from ots.jobs.evaluate.api import evaluate
from ots.jobs.evaluate.result import Evaluation

__all__ = ["Audit", "Evaluation", "audit", "evaluate", "predict"]
