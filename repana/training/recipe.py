"""A validated training recipe, and the settings derived from it. This module does not import torch."""

import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from repana._utils.errors import RepanaError, option
from repana.specs import depth_width_law
from repana.specs.norm_variants import Variant
from repana.specs.quantization_config import SCHEMES, Scheme
from repana.training.keys import DOMAINS, KEYS, Keys, keys_in_section

_ANCHOR_KEYS = ("anchors", "retriever", "neighbours", "least_cosine", "anchor_share")
NEW_MODEL_KEYS = (
    "params",
    "vocabulary",
    "layers",
    "width",
    "heads",
    "feed_forward",
    "pre_norm",
    "positions",
    "norm",
    "embedding_rank",
)
_TOKEN_OBJECTIVES = ("mt", "lm", "mlm")
_MUON_RATE_FACTOR = 2.5
_OBJECTIVES_USING = {
    ("vocabulary", "batch_tokens", "label_smoothing", "token_dropout", "positions"): _TOKEN_OBJECTIVES,
    ("mask_rate",): ("mlm",),
    ("max_length",): (*_TOKEN_OBJECTIVES, "simcse", "simcse-supervised"),
    ("layers", "width", "heads", "feed_forward", "pre_norm"): (*_TOKEN_OBJECTIVES, "mae", "property"),
    ("decoder_layers",): ("mt", "mae"),
    ("batch_size",): ("simcse", "simcse-supervised", "mae", "property"),
    ("image_size", "patch_size", "mask_ratio"): ("mae",),
    ("gentle",): ("simcse", "simcse-supervised"),
}


@dataclass(frozen=True, kw_only=True)
class Recipe(Keys):
    """All settings of a training run. `Keys` checks each value, and this class checks their combinations."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.params:
            object.__setattr__(self, "width", depth_width_law.width_for(self.params, self.layers, self.heads))
        if self.width % self.heads:
            raise RepanaError(
                f"{option('heads', self.heads)}: does not divide {option('width', self.width)}.",
                hint="Change one of them.",
            )
        if self.positions == "rotary" and self.predicts_tokens and self.width // self.heads % 2:
            raise RepanaError(
                f"{option('positions', 'rotary')}: turns pairs of dimensions, but a head has "
                f"{self.width // self.heads}.",
                hint=f"Make {option('width')} a multiple of twice {option('heads')}.",
            )
        if self.optimizer != "muon":
            self._reject_if_set(["muon_rate"], f"needs {option('optimizer', 'muon')}.", "Add that option.")
        self._check_objective()
        self._check_variant()
        self._check_design()

    def _reject_if_set(self, names: Iterable[str], problem: str, hint: str) -> None:
        """Raise an error if any of these keys differs from its default."""
        if changed := self._non_default_keys(names):
            raise RepanaError(f"{option(changed[0])}: {problem}", hint=hint)

    def _non_default_keys(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` whose value differs from the default."""
        return [name for name in names if getattr(self, name) != KEYS[name].default]

    @property
    def unused_keys(self) -> list[str]:
        """The keys that are set but that this objective ignores. They are allowed, so recipes can be shared."""
        return self._non_default_keys(
            name for names, users in _OBJECTIVES_USING.items() if self.objective not in users for name in names
        )

    def _check_design(self) -> None:
        """Validate the pretraining-design keys, and default to masking by senses when `senses` is set."""
        if self.objective != "mlm":
            self._reject_if_set(
                ("masking", "senses", "wordnet"),
                f"needs {option('objective', 'mlm')}.",
                "Remove it, or change the objective.",
            )
        if not self.pretrains:
            self._reject_if_set(
                ("examples", "embedding_rank"), "needs the objective lm or mlm.", "Remove it, or change the objective."
            )
        elif self.init is not None:
            self._reject_if_set(NEW_MODEL_KEYS, f"is determined by the {option('init')} model.", "Remove it.")
        if self.params:
            self._reject_if_set(
                ["feed_forward"],
                f"cannot be set with {option('params')}, which assumes four times the width.",
                "Remove one of them.",
            )
        if not self.has_anchors:
            self._reject_if_set(
                _ANCHOR_KEYS, "applies only to examples built from anchors.", f"Add {option('examples', 'neighbours')}."
            )
        if not 0 < self.anchor_share <= 1:
            self._reject_if_set(["anchor_share"], "out of range.", "Give a number above 0 and at most 1.")
        if (self.embedding_rank or 0) > self.width:
            self._reject_if_set(
                ["embedding_rank"], f"is above the width of {self.width}, which already limits the rank.", "Lower it."
            )
        if self.senses in ("loss", "both") and self.masking == "token":
            self._reject_if_set(
                ["masking"], "'token' can mask part of a word, but the sense loss needs whole words.", "Remove it."
            )
        if self.senses and self.masking is None:
            object.__setattr__(self, "masking", "senses")

    @property
    def pretrains(self) -> bool:
        """Whether the objective is lm or mlm, to which the pretraining-design keys apply."""
        return self.objective in ("lm", "mlm")

    @property
    def has_anchors(self) -> bool:
        """Whether examples are built from anchor sentences and their retrieved neighbours."""
        return self.examples not in ("sentences", "passages")

    @property
    def needs_wordnet(self) -> bool:
        """Whether supersense embeddings or masking by senses are used."""
        return bool(self.senses) or self.masking == "senses"

    def _check_variant(self) -> None:
        """Validate the quantization keys, and switch on `pre_norm`, which all variants use."""
        if self.variant is None:
            self._reject_if_set(
                keys_in_section("Quantization"),
                "changes a variant, but none is set.",
                f"Add one, such as {option('variant', 'bmt-1')}.",
            )
            return
        if self.objective != "mt":
            raise RepanaError(
                f"{option('variant', self.variant)}: is a translation model.", hint=f"Use {option('objective', 'mt')}."
            )
        if not re.fullmatch(r"[0-9]{1,9}(:[1-9][0-9]{0,8}){2}", self.stages) or len(set(self.stage_ends) - {0}) < 3:
            raise RepanaError(
                f"{option('stages', self.stages)}: does not divide {self.steps} steps into three stages.",
                hint="Write it like 2:4:4.",
            )
        if self.scheme and self.scheme.scale and self.scheme.remedy != "scale":
            raise RepanaError(f"{option('scale')}: needs {option('remedy', 'scale')}.", hint="Add that option.")
        if self.scheme and self.bits and not self.scheme.weights:
            raise RepanaError(
                f"{option('bits', self.bits)}: {self.variant} quantizes no weights.",
                hint=f"List some with {option('binary_weights')}.",
            )
        object.__setattr__(self, "pre_norm", True)

    @property
    def scheme(self) -> Scheme | None:
        """The variant's quantization scheme with the recipe's overrides applied, or None without a variant."""
        if self.variant is None:
            return None
        overrides = {name: getattr(self, name) for name in ("bits", "bound", "remedy", "scale", "shortcut")}
        return SCHEMES[self.variant].changed(
            self.binary_weights, self.binary_inputs, centres_attention=self.centre_attention, **overrides
        )

    @property
    def stage_ends(self) -> list[int]:
        """The last step of each training stage. Without a variant there is a single stage."""
        totals = list(accumulate(map(int, self.stages.split(":")))) if self.variant else [1]
        return [self.steps * total // totals[-1] for total in totals]

    def stage(self, step: int) -> int:
        """Return the training stage (from 1) that `step` belongs to."""
        return 1 + sum(step > end for end in self.stage_ends[:-1])

    def float_stage_recipe(self) -> "Recipe":
        """Return the float recipe that trains this recipe's first stage into the `float_stage` folder."""
        assert self.scheme is not None
        changes: dict[str, Any] = dict.fromkeys(keys_in_section("Quantization"))
        changes |= {"variant": "float" if self.scheme.extra_norms else "float-plain", "stages": self.stages}
        changes["shortcut"] = self.scheme.shortcut
        if (self.scheme.remedy == "ln") != self.scheme.extra_norms:  # reproduce where this scheme puts its norms
            changes["remedy"] = "none" if self.scheme.extra_norms else "ln"
            changes["binary_weights"] = ",".join(self.scheme.quantized_projections)
        return replace(self, out=self.float_stage, keep_every=0, **changes)

    def _check_objective(self) -> None:
        """Validate the keys that depend on the objective, and switch on `cls` if the norm needs it."""
        separate = Variant.parse(self.norm).private is not None
        if self.objective == "mlm" and separate:
            object.__setattr__(self, "cls", True)
        if self.objective == "lm" and self.norm != "ln":
            raise RepanaError(
                f"{option('norm', self.norm)}: would leak the future to lm, or needs a summary token.", hint="Use ln."
            )
        if self.objective in ("mt", "lm") and (separate or self.cls):
            raise RepanaError(
                f"{option('objective', self.objective)}: has no summary token.",
                hint=f"Remove {option('cls')}, and give {option('norm')} a single norm.",
            )
        if self.uniformity and self.uniformity_on != "tokens" and not self.has_cls:
            raise RepanaError(
                f"{option('uniformity_on', self.uniformity_on)}: there is no summary token.",
                hint=f"Use tokens, or train mlm with {option('cls', True)}.",
            )
        if not self.predicts_tokens and self.batch_size < 2 * self.accumulate:
            raise RepanaError(
                f"{option('accumulate', self.accumulate)}: splits a batch into parts of fewer than 2 examples.",
                hint=f"Lower it, or raise {option('batch_size')}.",
            )
        if self.label and self.objective not in ("property", "simcse-supervised"):
            raise RepanaError(
                f"{option('label', self.label)}: {self.objective} does not use labels.", hint="Remove it."
            )
        if not self.pretrains and self.objective.startswith("simcse") != (self.init is not None):
            raise RepanaError(
                f"{option('init')}, the model to start from, is required for simcse, optional for lm and mlm, "
                "and not allowed for other objectives."
            )

    @property
    def domain(self) -> str:
        """The kind of data that the objective trains on: "text", "images" or "molecules"."""
        return DOMAINS[self.objective]

    @property
    def predicts_tokens(self) -> bool:
        """Whether the objective is mt, lm or mlm."""
        return self.objective in _TOKEN_OBJECTIVES

    @property
    def has_cls(self) -> bool:
        """Whether every example starts with a summary ([CLS]) token."""
        return self.cls or not self.predicts_tokens

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that must be unchanged for a run to resume.

        `steps` is included only if the learning-rate schedule depends on it, so that other runs can be extended.
        """
        fixed = {name: getattr(self, name) for name, key in KEYS.items() if not key.metadata.get("free")}
        fixed |= {
            name: None for name in fixed if KEYS[name].metadata.get("added") and fixed[name] == KEYS[name].default
        }
        # Gradient accumulation changes the result only if the loss has terms that span examples.
        spans_examples = (
            self.norm != "ln" or self.init is not None or self.uniformity or self.senses in ("loss", "both")
        )
        fixed["accumulate"] = self.accumulate if spans_examples and self.accumulate > 1 else None
        fixed["scheme"] = self.scheme and self.scheme.as_json()
        return fixed | {"steps": self.steps if self.decay == "linear" or self.variant else None}

    def as_json(self) -> dict[str, Any]:
        """Return all keys as a JSON-serializable dict."""
        return {
            name: _describe_source(value) if KEYS[name].metadata.get("path") else value
            for name, value in vars(self).items()
        }

    def rate(self, step: int) -> float:
        """Return Adam's learning rate at a step. Steps are counted from 1."""
        return self._scheduled(self._peak_rate, step)

    def matrix_rate(self, step: int) -> float:
        """Return Muon's learning rate at a step."""
        return self._scheduled(_MUON_RATE_FACTOR * self._peak_rate if self.muon_rate is None else self.muon_rate, step)

    def _scheduled(self, peak: float, step: int) -> float:
        """Apply the warm-up and the decay to a peak rate."""
        if self.variant:  # one cosine decay per stage, with a warm-up in the first
            start, end = [0, *self.stage_ends][self.stage(step) - 1 :][:2]
            warm = min(1, step / max(1, min(self.warmup, self.stage_ends[0] // 4)))
            return peak * warm * (1 + math.cos(math.pi * (step - 1 - start) / (end - start))) / 2
        if step <= self.warmup:
            return peak * step / self.warmup
        if self.decay == "linear":
            return peak * (self.steps + 1 - step) / (self.steps + 1 - self.warmup)
        return peak * (self.warmup / step) ** 0.5

    @property
    def _peak_rate(self) -> float:
        """Adam's learning rate at the end of the warm-up."""
        if self.learning_rate is not None:
            return self.learning_rate
        if self.init is None:
            return 0.15 / self.width
        return 3e-4 if self.pretrains else 3e-5


def _describe_source(source: Any) -> str | None:
    """Return a path as text, or a placeholder for an in-memory object, for the training record."""
    if source is None:
        return None
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "given in Python"
