"""Recognise a model by what it computes.

A hash of the weights misses forward hooks, patched methods and changed code. A *signature* catches them: it holds a few
random projections of the model's states on the first examples of the corpus. Signatures are compared with a tolerance,
so that the rounding of another device or thread count is not a change.
"""

import hashlib
import platform
import warnings
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from repana._utils.errors import RepanaError, option
from repana._utils.files import overwrite_hint
from repana.corpus.sentence import Corpus
from repana.extraction.batching import Examples, FeaturizedBatch, FeaturizedExamples
from repana.extraction.devices import device_of, in_halves
from repana.extraction.network import Batch, Network, forward
from repana.extraction.tokenization.encoder import Encoder
from repana.modalities.featurizer import Featurizer
from repana.store.reader import Store
from repana.store.sites import FINAL, Layer

_PROBE_EXAMPLES = 8
_VERSION = 1  # Raise it whenever the probe changes. Signatures of different versions are not compared.
_MAX_PROBE_TOKENS = 128
_MAX_OUTPUT_TOKENS = 32
_PROJECTIONS = 12
_SAME_MACHINE_TOLERANCE = 1e-4
_FLOAT32_TOLERANCE = 5e-3  # A GPU may multiply in TF32, which keeps about three digits.
_ROUNDING_STEPS = 8
_LIBRARIES = ("torch", "transformers", "accelerate", "peft")  # they add hooks of their own, some only on first use


class Signature(TypedDict):
    """A summary of a model's outputs on the probe, as it is saved in JSON."""

    version: int
    machine: str | None
    """A hash of whatever decides how a CPU rounds, or None on other devices, whose results may vary between runs."""
    tolerance: float
    """The relative difference that rounding may cause on another machine."""
    projections: list[list[float]]
    hooks: NotRequired[list[str]]
    """The user's forward hooks, each as the module's name and the function's name."""


def probe_examples(corpus: Corpus, encoder: Encoder | Featurizer, stacks: int) -> list[Examples]:
    """Return each stack's inputs for the first examples of the corpus that have tokens, or nothing if none has."""
    encoded = ((sentence, encoder.read([sentence])[0]) for sentence in corpus.read())
    chosen = list(islice(((sentence, tokens) for sentence, tokens in encoded if tokens.tokens), _PROBE_EXAMPLES))
    if not chosen:
        return []
    sentences, sides = [sentence for sentence, _ in chosen], [[tokens for _, tokens in chosen]]
    if stacks > 1 and not isinstance(encoder, Featurizer):
        sides.append(encoder.targets([sentence.target or "" for sentence in sentences]))
    examples = [Examples.joined([np.array([token.id for token in row.tokens]) for row in side]) for side in sides]
    if isinstance(encoder, Featurizer):
        return [FeaturizedExamples(**vars(examples[0]), featurizer=encoder, examples=sentences)]
    return examples


def states_signature(network: Network, examples: Sequence[Examples]) -> Signature:
    """Return the signature of every layer's states. `examples` comes from `probe_examples`."""
    layers: dict[str, list[Layer]] = {stack.name: [*range(stack.depth + 1)] for stack in network.stacks}
    for stack in network.stacks:
        if stack.output is not None:
            layers[stack.name].append(FINAL)

    def project_example(indices: np.ndarray) -> np.ndarray:
        index, projections = int(indices[0]), {}

        def add(stack: str, layer: Layer, states: Tensor) -> None:
            projections[stack, str(layer)] = _project(states, seed=index)

        network.run(_probe_batch(examples, index, _MAX_PROBE_TOKENS), layers, add)
        return np.array([projections[name] for name in sorted(projections)])

    count = len(examples[0].lengths) if examples else 0
    # `in_halves` explains a lack of memory.
    parts = [part for index in range(count) for _, part in in_halves(project_example, np.array([index]))]
    return _signature(network, np.sum(parts, axis=0) / count**0.5 if parts else ())


def output_signature(network: Network, examples: Sequence[Examples]) -> Signature:
    """Return the signature of the model's own output, such as its logits, which also depends on its head."""
    try:
        output = forward(network.model, _probe_batch(examples, 0, _MAX_OUTPUT_TOKENS))
    except Exception:  # A wrapper may need more inputs after its blocks. No study can use its head then.
        output = None
    if isinstance(output, Mapping):
        output = list(output.values())
    parts = output if isinstance(output, list | tuple) else [output]
    tensors = [part for part in parts if isinstance(part, Tensor) and part.ndim]
    return _signature(network, (_project(tensor.reshape(-1, tensor.shape[-1]), 0) for tensor in tensors[:1]))


def behaves_differently(first: Signature | None, second: Signature | None) -> bool:
    """Return whether two signatures differ by more than rounding. An unknown signature differs from none."""
    if not first or not second or first["version"] != second["version"]:
        return False
    a, b = np.array(first["projections"]), np.array(second["projections"])
    if a.shape != b.shape:
        return True
    same_machine = first["machine"] and first["machine"] == second["machine"]
    tolerance = _SAME_MACHINE_TOLERANCE if same_machine else max(first["tolerance"], second["tolerance"])
    return any(np.sqrt(np.mean(difference**2)) > tolerance for difference in a - b)


def warn_if_hooks_differ(label: str, saved: Signature | None, current: Signature | None) -> None:
    """Warn if results are reused although the hooks have changed. A hook may affect only tokens outside the probe."""
    if saved and current and saved.get("hooks", []) != current.get("hooks", []):
        warnings.warn(
            f"{label} has other forward hooks than when its states were saved. They change no state of the first "
            f"{_PROBE_EXAMPLES} examples, so the saved states count as its own. If they change other examples, pass "
            f"{option('overwrite', True)}.",
            stacklevel=1,
        )


def contradicts_store(network: Network, examples: Sequence[Examples], store: Store) -> bool:
    """Return whether the model's states on the first example differ from those in a store that has no signature.

    A pooled or thin store lacks those states, and so contradicts no model.
    """
    if store.manifest["pooling"] or store.manifest.get("thin"):
        return False
    first, stack = np.array([0]), store.stack()
    _, states = next(network.states(examples, first, {stack.name: stack.layers}))
    tolerance = _tolerance(max(network.precision, store.manifest["precision"]))
    pairs = ((states[stack.name, layer], stack.rows(layer, examples[0].rows(first))) for layer in stack.layers)
    return any(np.sqrt(np.mean((_project(a, 0) - _project(b, 0)) ** 2)) > tolerance for a, b in pairs)


def changed_behaviour_error(folder: Path, kind: str, label: str) -> RepanaError:
    """Build the error for a model that no longer computes what a folder of this `kind` was made from."""
    return RepanaError(
        f"{folder}: holds another {kind}, which differs in: behaviour. {label} has the same weights but gives other "
        "states, for example because of a forward hook.",
        hint=overwrite_hint(),
    )


def _probe_batch(examples: Sequence[Examples], index: int, max_tokens: int) -> Batch:
    """Return one example as a batch. Token ids are truncated, so that a long document stays cheap."""
    batches = [stack_examples.take(np.array([index])) for stack_examples in examples]
    return [batch if isinstance(batch, FeaturizedBatch) else [batch[0][:max_tokens]] for batch in batches]


def _project(states: Tensor, seed: int) -> np.ndarray:
    """Reduce (tokens, width) states to a few numbers, whose root mean square change is the states' relative change.

    Each token's direction and log length enter separately, so that a few huge states cannot hide the others.
    """
    rows = states.detach().cpu().double().nan_to_num(0, 0, 0).numpy()
    lengths = np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-30)
    rows = np.hstack([rows / lengths, np.log(lengths)])
    random = np.random.RandomState(seed)  # Unlike a Generator, it gives the same numbers in every version of numpy.
    over_tokens, over_width = (random.standard_normal((size, _PROJECTIONS)) for size in rows.shape)
    return (rows @ over_width * over_tokens).sum(0) / len(rows) ** 0.5


def _signature(network: Network, projections: Iterable[np.ndarray]) -> Signature:
    """Build a signature from a network's projected states. On a CPU, it also records a hash of the machine's set-up."""
    machine = None
    if device_of(network.model).type == "cpu":
        parts = platform.node(), torch.get_num_threads(), torch.__version__, version("transformers")
        machine = hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
    return Signature(
        version=_VERSION,
        machine=machine,
        tolerance=_tolerance(network.precision),
        projections=[values.round(7).tolist() for values in projections],
        hooks=_user_hooks(network.model),
    )


def _user_hooks(model: nn.Module) -> list[str]:
    """Name each forward hook that no library added, with the module that it is on."""
    hooks = (
        (name, getattr(hook, "func", hook))
        for name, module in model.named_modules()
        for hook in (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
    )
    return [
        f"{name}: {getattr(hook, '__name__', type(hook).__name__)}"
        for name, hook in hooks
        if str(getattr(hook, "__module__", "")).partition(".")[0] not in _LIBRARIES
    ]


def _tolerance(precision: float) -> float:
    """Return the relative difference that rounding may cause in states whose rounding step is `precision`."""
    return max(_FLOAT32_TOLERANCE, _ROUNDING_STEPS * precision)
