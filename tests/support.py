"""Tiny models, a scripted server and other things that several test files need."""

import csv
import socket
import time
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from tests.sources.servers import json_server

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
FIXTURES = ROOT / "tests" / "fixtures"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BACKENDS = ["torch", "mlx"]

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)

QUESTIONS = {
    "refund": {"type": "noul", "instructions": "Does the customer want a refund?"},
    "team": {
        "type": "choice",
        "instructions": "Which team?",
        "criteria": {"shipping": "parcels", "billing": None, "technical": {"about": "bugs"}},
    },
    "urgency": {"type": "score", "instructions": "How urgent?", "criteria": ["low", "mid", "high"]},
}
STATE = "I was charged twice for my order. Please refund one payment today."


def save_tokenizer(folder, template=CHATML, adds_bos=False):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=1000,
        special_tokens=["<s>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train([str(ROOT / "data" / "filler.txt")], trainer)
    core.add_tokens(["<think>", "</think>"])
    if adds_bos:
        core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="<|im_end|>"
    )
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return folder


def save_model(folder, model_type="llama", seed=0, **changes):
    """Random weights, large enough that every token of the prompt moves the answer."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    shape = {
        "vocab_size": 1024,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 16384,
        "initializer_range": 0.15,
        "tie_word_embeddings": True,
    }
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **shape | changes))
    with torch.no_grad():  # Biases start at 0 and norms at 1, which would hide their omission.
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    if not (folder / "tokenizer.json").exists():
        save_tokenizer(folder)
    return folder


def save_encoder(folder):
    """A random sentence encoder of width 32, which reads 32 tokens at a time."""
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers import AutoTokenizer, BertConfig, BertModel

    torch.manual_seed(0)
    shape = {"num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 32}
    bert = save_tokenizer(folder / "bert", None, adds_bos=True)
    AutoTokenizer.from_pretrained(bert, pad_token="<|im_end|>").save_pretrained(bert)
    config = BertConfig(vocab_size=1024, hidden_size=32, intermediate_size=32, **shape)
    BertModel(config).save_pretrained(bert)
    SentenceTransformer(str(bert)).save(str(folder / "encoder"), create_model_card=False)
    return folder / "encoder"


def forward_pass_scores(folder, queries):
    """The outside reference: one plain transformers pass for each whole prompt."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    passes, scores = {}, []
    for prefix, suffix, label in queries:
        tokens = prefix + suffix + label[:-1]
        if tokens not in passes:
            with torch.no_grad():
                passes[tokens] = (
                    model(torch.tensor([tokens])).logits[0, -len(label) :].log_softmax(-1)
                )
        scores.append(float(passes[tokens][-len(label) :][range(len(label)), label].sum()))
    return np.array(scores)


def forward_pass_states(folder, probes, depths):
    """The blocks of states from transformers' own `hidden_states`, without the final norm."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    for name in ("norm", "ln_f", "norm_f", "embedding_norm"):
        if hasattr(model.base_model, name):
            setattr(model.base_model, name, torch.nn.Identity())
    found = []
    for prefix, suffixes, document, _ in probes:
        with torch.no_grad():
            passes = [
                model(torch.tensor([prefix + suffix]), output_hidden_states=True).hidden_states
                for suffix in suffixes
            ]
        blocks = [sum(states[depth][0, -1] for states in passes) for depth in depths]
        blocks += [passes[0][depth][0, list(document)].sum(0) for depth in depths[:-1]]
        found.append([(x / x.square().mean().sqrt()).nan_to_num().numpy() for x in blocks])
    return np.array(found)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def memory_peaks(peaks):
    """Appends the block's. Tracing that a failure left on would give the next test a false peak."""
    tracemalloc.start()
    try:
        yield
        peaks.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


@contextmanager
def scripted_server(shares_for):
    """A System One server on loopback. `shares_for(state, question)` may return an HTTP status."""

    def reply(request):
        status, answers = 200, {}
        for name, question in request["questions"].items():
            shares = shares_for(request["state"], question)
            if isinstance(shares, int):
                status = shares
            else:
                answers[name] = _answer(question, [float(share) for share in shares])
        usage = {"input_tokens": 1, "output_tokens": 0}
        body = {"model": server.model, "answers": answers, "usage": usage}
        return status, body, {"retry-after-ms": "1"}

    with json_server(reply) as server:
        server.model = "scripted"
        yield server


def _answer(question, shares):
    kind = question["type"]
    if kind == "noul":
        return {"type": kind, "noul": shares[1]}
    names = list(question["criteria"]) if kind == "choice" else list(map(str, range(len(shares))))
    answer = {
        "type": kind,
        "confidence": 0.5,
        "probabilities": dict(zip(names, shares, strict=True)),
    }
    if kind == "choice":
        return answer | {"choice": names[int(np.argmax(shares))]}
    return answer | {"score": 0.0, "legend": dict(zip(names, question["criteria"], strict=True))}


def from_gaps(gaps):
    return -np.logaddexp(0, np.column_stack([gaps, -gaps]))


def noul_sample(groups, seed, scale=1.0, shift=0.0, copies=1):
    """A model that is right 89% of the time and calibrated, until `scale` and `shift` spoil it."""
    from ots.stats.metrics import Sample

    random, separation = np.random.default_rng(seed), 1.2265
    labels = random.integers(2, size=groups)
    gaps = 2 * separation * random.normal(separation * (2 * labels - 1))
    rows = np.arange(groups).repeat(copies)
    return Sample(from_gaps(scale * gaps + shift)[rows], labels[rows], rows)


def write_rows(folder, texts, labels):
    """Save a task, and return the overrides that run it."""
    with (folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *zip(texts, labels, strict=True)])
    return ["task=file", "task.path=rows.csv", "task.question=Really", "transfer.tasks=[]"]


def dataset(sample, kind=None, **features):
    """Made-up rows, whose options are named by their numbers."""
    from ots import Choice, Noul, Score
    from ots.learn.dataset import Dataset
    from ots.rules.head import StatesUsed

    names = [f"{at:03}" for at in range(sample.logprobs.shape[1])]
    kind = kind or ("noul" if len(names) == 2 else "choice")
    question = {
        "noul": Noul,
        "choice": lambda: Choice(criteria=dict.fromkeys(names)),
        "score": lambda: Score(criteria=names),
    }[kind]()
    used = StatesUsed(wants="both", digest="", backend="torch", dtype="float32")
    return Dataset(
        kind,
        question,
        {"logits": sample.logprobs, **features},
        sample.labels,
        sample.groups,
        np.isfinite(sample.logprobs),
        states=used if "states" in features else None,
    )


def certify_on_split(learners, rows, split, promise, seed):
    from ots.certify.thresholds import Certificate, certify
    from ots.certify.trials import best_fit, split_trial
    from ots.rules.rule import Rule

    trial = split_trial(best_fit(learners, rows.take(split.fit_rows), seed), rows, split)
    rule = Rule.raw(rows.question).model_copy(
        update=dict(trial.scorer) | {"question": rows.question}
    )
    blank = Certificate(rule, trial, np.zeros(len(rows.labels), bool))
    return certify(blank, rows, promise, guard=False)
