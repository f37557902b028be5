"""Capture against the loop that people usually write."""

import tempfile
import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

import repana

BATCH = 32
TOLERANCE = 1e-4


def hidden_states_loop(model: Any, tokenizer: Any, texts: Sequence[str]) -> list[Tensor]:
    """Every layer's states without padding, kept in memory."""
    batches = []
    with torch.inference_mode():
        for start in range(0, len(texts), BATCH):
            inputs = tokenizer(texts[start : start + BATCH], padding=True, truncation=True, return_tensors="pt")
            real = inputs["attention_mask"].bool()
            batches.append([states[real] for states in model(**inputs, output_hidden_states=True).hidden_states])
    return [torch.cat(layer) for layer in zip(*batches, strict=True)]


def measure(name: str, texts: Sequence[str], repeats: int) -> dict[str, str]:
    """Both sides start from a loaded model and strings. repana's time includes hashing, tables and the disk."""
    model, tokenizer = AutoModel.from_pretrained(name, dtype=torch.float32).eval(), AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    with tempfile.TemporaryDirectory() as folder:
        contenders: dict[str, Callable[[Sequence[str]], Any]] = {
            "usual": lambda some: hidden_states_loop(model, tokenizer, some),
            "sorted": lambda some: hidden_states_loop(
                model, tokenizer, sorted(some, key=lambda text: len(tokenizer(text).input_ids))
            ),
            "repana": lambda some: repana.capture(model, some, folder, tokenizer=tokenizer, overwrite=True),
        }
        seconds: dict[str, list[float]] = {contender: [] for contender in contenders}
        answers = {contender: work(texts[: 2 * BATCH]) for contender, work in contenders.items()}  # the warm-up
        for _ in range(repeats):  # in turn, so that a slow spell of the machine hits all alike
            for contender, work in contenders.items():
                start = time.perf_counter()
                answers[contender] = work(texts)
                seconds[contender].append(time.perf_counter() - start)
        difference = _largest_difference(answers["repana"], answers["usual"])
    if not difference < TOLERANCE:
        raise SystemExit(f"{name}: repana's states differ from the loop's by {difference:.1e}.")
    usual, by_length, ours = (median(seconds[contender]) for contender in contenders)
    ratios = [theirs / own for theirs, own in zip(seconds["usual"], seconds["repana"], strict=True)]
    return {
        "Model": name,
        "Tokens": f"{len(answers['usual'][0]):,}",
        "Usual loop": f"{usual:.1f} s",
        "The same, sorted by length": f"{by_length:.1f} s",
        "repana": f"{ours:.1f} s",
        "Speed-up (range)": f"{usual / ours:.1f} ({min(ratios):.1f} to {max(ratios):.1f})",
        "Largest relative difference": f"{difference:.0e}",
    }


def _largest_difference(store: Any, expected: list[Tensor]) -> float:
    layers = [*range(store.num_layers - 1), "final"]
    pairs = zip(map(store.layer, layers), expected, strict=True)
    return max(float(((ours - theirs).norm(dim=1) / theirs.norm(dim=1)).max()) for ours, theirs in pairs)
