"""Keep transformers from printing what is no news to anyone here."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def _filtered(logger_name: str, keep: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    logger = logging.getLogger(logger_name)
    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)


@contextmanager
def without_torch_notice() -> Iterator[None]:
    """Around the first import: tokenizers and configs need no PyTorch, and a Mac has none."""

    def is_news(record: logging.LogRecord) -> bool:
        return "PyTorch was not found" not in str(record.msg)

    with _filtered("transformers", is_news):
        yield


@contextmanager
def without_load_report() -> Iterator[None]:
    """For a caller that judges the missing weights itself."""

    def is_news(record: logging.LogRecord) -> bool:
        return record.funcName != "log_state_dict_report"

    with _filtered("transformers.modeling_utils", is_news):
        yield


@contextmanager
def without_progress_bars() -> Iterator[None]:
    from transformers.utils.logging import set_tqdm_hook

    before = set_tqdm_hook(lambda bar, values, named: bar(*values, **named | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(before)
