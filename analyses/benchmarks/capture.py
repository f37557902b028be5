"""Time `repana.capture` against a typical `output_hidden_states` loop."""

import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

import repana
from analyses.benchmarks.timing import in_turn, require
from repana.measures.kernels.products import inner

BATCH = 32
TOLERANCE = 1e-4
PRODUCTS, _SIDE = 40, 2048


def load(name: str) -> tuple[Any, Any]:
    """Load a float32 model and a tokenizer that can pad."""
    model, tokenizer = AutoModel.from_pretrained(name, dtype=torch.float32).eval(), AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return model, tokenizer


def hidden_states_loop(model: Any, tokenizer: Any, texts: Sequence[str]) -> list[Tensor]:
    """Collect every layer's non-padding states in memory, batch by batch, as a typical script does."""
    batches = []
    with torch.inference_mode():
        for start in range(0, len(texts), BATCH):
            inputs = tokenizer(texts[start : start + BATCH], padding=True, truncation=True, return_tensors="pt")
            real = inputs["attention_mask"].bool()
            batches.append([states[real] for states in model(**inputs, output_hidden_states=True).hidden_states])
    return [torch.cat(layer) for layer in zip(*batches, strict=True)]


def measure(name: str, texts: Sequence[str], repeats: int) -> dict[str, str]:
    """Return one table row that compares repana with the loop, unsorted and sorted by length.

    All start from a loaded model and strings. repana's time includes hashing, building tables and writing to disk.
    """
    model, tokenizer = load(name)
    with tempfile.TemporaryDirectory() as folder:
        contenders: dict[str, Callable[[Sequence[str]], Any]] = {
            "usual": lambda batch: hidden_states_loop(model, tokenizer, batch),
            "sorted": lambda batch: hidden_states_loop(
                model, tokenizer, sorted(batch, key=lambda text: len(tokenizer(text).input_ids))
            ),
            "repana": lambda batch: repana.capture(model, batch, folder, tokenizer=tokenizer, overwrite=True),
            "products": lambda _: large_products(),
        }
        timed = in_turn(contenders, repeats, given=texts, warm_up=texts[: 2 * BATCH])
        difference = _largest_difference(timed.answers["repana"], timed.answers["usual"])
    require(difference < TOLERANCE, f"{name}: repana's states differ from the loop's by {difference:.1e}.")
    usual, by_length, ours, products = timed.medians.values()
    tokens = len(timed.answers["usual"][0])
    weights = sum(
        weight.numel()
        for name, weight in model.named_parameters()
        if weight.ndim == 2 and name not in _embedding_weight_names(model)
    )
    rate = 2 * PRODUCTS * _SIDE**3 / products
    return {
        "Model": name,
        "Tokens": f"{tokens:,}",
        "Usual loop": f"{usual:.1f} s",
        "The same, sorted by length": f"{by_length:.1f} s",
        "repana": f"{ours:.1f} s",
        "Speed-up (range)": timed.speed_up("usual"),
        "Share of the matrix rate": f"{2 * weights * tokens / ours / rate:.0%} of {rate / 1e9:.0f} GFLOP/s",
        "Largest relative difference": f"{difference:.0e}",
    }


def large_products() -> None:
    """Run large matrix products, to measure the machine's peak rate under the same load as the benchmark."""
    a, b = torch.randn(2, _SIDE, _SIDE)
    for _ in range(PRODUCTS):
        inner(a, b)


def _embedding_weight_names(model: Any) -> set[str]:
    """Return the names of the embedding tables, which take no matrix product."""
    return {f"{name}.weight" for name, module in model.named_modules() if isinstance(module, torch.nn.Embedding)}


def _largest_difference(store: Any, expected: list[Tensor]) -> float:
    """Return the largest relative difference between any state in `store` and its expected value."""
    layers = [*range(store.num_layers - 1), "final"]
    pairs = zip(map(store.layer, layers), expected, strict=True)
    return max(float(((ours - theirs).norm(dim=1) / theirs.norm(dim=1)).max()) for ours, theirs in pairs)
