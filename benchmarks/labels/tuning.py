"""SetFit's contrastive tuning of the encoder. It takes minutes, so its vectors are kept."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import Memory

from ots.arrays import Floats

PAIRS_A_STEP = 16


class Tuning(NamedTuple):
    """Every other setting is SetFit's default."""

    encoder: str
    steps: int
    mixed_precision: bool  # With bfloat16, which takes two fifths less time where it is native.


def _tune_and_encode(
    tuning: Tuning, texts: list[str], labels: list[int], others: list[str]
) -> Floats:
    import torch
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(tuning.encoder)
    # Cached casts of the weights would be stale after the first step.
    mixed = torch.autocast("cpu", enabled=tuning.mixed_precision, cache_enabled=False)
    with tempfile.TemporaryDirectory() as folder, mixed:
        arguments = TrainingArguments(
            output_dir=folder,
            batch_size=PAIRS_A_STEP,
            max_steps=tuning.steps,
            save_strategy="no",
            report_to="none",
            show_progress_bar=False,
        )
        Trainer(model=model, args=arguments).train_embeddings(texts, labels)
    return np.asarray(model.model_body.encode(texts + others))


def tuned_vectors(
    tuning: Tuning, texts: list[str], labels: list[int], others: list[str], cache_dir: str
) -> Floats:
    """Those of `texts`, and then those of `others`."""
    kept = Memory(Path(cache_dir, "setfit"), verbose=0).cache(_tune_and_encode)
    return np.asarray(kept(tuning, texts, labels, others))
