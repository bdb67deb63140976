"""Any System One server as a model, through `typesafe-sdk`."""

import math
from typing import Any

import numpy as np
import typesafe_sdk as sdk

from ots.arrays import normalise
from ots.errors import OtsError
from ots.prompting.readout import Readout
from ots.prompting.rotations import as_shown, average_rotations
from ots.questions import Choice, Content, Question, option_names, question_fingerprint
from ots.sources.calls import CallError, ServerSource, Session
from ots.sources.rounding import MASS_ROUNDING, without_zeros
from ots.sources.source import Items

_QUESTIONS_AT_ONCE = 32


class HttpSource(ServerSource):
    key_variable = "TYPESAFE_API_KEY"

    @staticmethod
    def _base(url: str) -> str:
        return url.rstrip("/").removesuffix("/v1/systemone").removesuffix("/v1")

    def check(self, batch: Items) -> None:
        if any(item.preface for item in batch):
            raise OtsError(
                "A System One server writes its own prompt, so it cannot be shown examples.",
                "Set {examples=0}.",
                "A local model or an OpenAI-style server can be shown them.",
            )

    def _client(self, key: str) -> sdk.TypeSafeClient:
        try:
            return sdk.TypeSafeClient(
                base_url=self._url,
                api_key=key,
                model=self.title,
                timeout=self._server.timeout,
                retry=sdk.RetryPolicy(max_retries=0, timeout=None),
                compression=False,  # Not every compatible server reads zstd.
            )
        except sdk.TypeSafeError as error:
            raise OtsError(str(error), f"Check {self.key_variable}.") from None

    def _read_batch(self, session: Session, batch: Items) -> list[Readout]:
        views = [as_shown(item.question, item.orders) for item in batch]
        distinct = {_name(question): question for view in views for question in view.values()}
        names = list(distinct)
        answers: dict[str, Readout] = {}
        for start in range(0, len(names), _QUESTIONS_AT_ONCE):
            asked = {name: distinct[name] for name in names[start : start + _QUESTIONS_AT_ONCE]}
            answers |= _ask(session, batch[0].document, asked)
        readouts = []
        for item, view in zip(batch, views, strict=True):
            parts = [answers[_name(question)] for question in view.values()]
            if item.orders == "written" or not isinstance(item.question, Choice):
                readouts.append(parts[0])
                continue
            shown, orders = np.array([part.logprobs for part in parts]), list(view)
            logprobs, spread = average_rotations(without_zeros(shown), orders)
            aligned = np.take_along_axis(shown, np.argsort(orders), axis=1)
            logprobs[np.isinf(aligned).all(axis=0)] = -np.inf  # Still 0, and counted as rounded.
            averaged = normalise(logprobs).tolist()
            readouts.append(parts[0]._replace(logprobs=averaged, order_spread=spread))
        return readouts


def _ask(session: Session, state: Content, questions: dict[str, Question]) -> dict[str, Readout]:
    wire = {name: question.model_dump(exclude_none=True) for name, question in questions.items()}

    def request() -> Any:
        try:
            return session.client.system_one(state, wire).raw_http_response
        except sdk.TypeSafeAPIError as error:
            raise CallError(str(error), error.status, error.headers) from None
        except sdk.TypeSafeAPIConnectionError as error:
            raise CallError(str(error)) from None

    try:
        body = session.call(request).json()
        readouts = {name: _readout(question, body, name) for name, question in questions.items()}
        session.answered_by(body["model"])
    except KeyError as error:
        raise CallError(f"its answer lacks {error}") from None
    except (sdk.TypeSafeError, ValueError, TypeError) as error:
        raise CallError(str(error)) from None
    return readouts


def _name(question: Question) -> str:
    return "q" + question_fingerprint(question, "written")[:16]


def _readout(question: Question, body: dict[str, Any], name: str) -> Readout:
    answer = body["answers"][name]
    if question.type == "noul":
        shares = [1 - answer["noul"], answer["noul"]]
    else:
        shares = [answer["probabilities"][option] for option in option_names(question)]
    if not all(0 <= share <= 1 for share in shares) or not any(shares):
        raise ValueError("its probabilities are not between 0 and 1, or are all 0")
    mass, tokens = answer.get("raw_mass"), body["usage"].get("state_tokens")
    if not isinstance(mass, int | float):
        mass = None
    elif 0 <= mass <= 1 + MASS_ROUNDING:
        mass = min(float(mass), 1.0)
    else:
        raise ValueError(f"its raw_mass is {mass}, which is not between 0 and 1")
    return Readout(
        logprobs=[math.log(share) if share else -math.inf for share in shares],
        raw_mass=mass,
        state_tokens=tokens if isinstance(tokens, int) and 0 <= tokens < 2**63 else None,
    )
