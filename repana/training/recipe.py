"""What to train: keys that agree with one another, and what follows from them. It needs no torch."""

import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from repana._utils.errors import RepanaError, flag
from repana.specs import depth_width_law
from repana.specs.norm_variants import Variant
from repana.specs.quantization_config import SCHEMES, Scheme
from repana.training.keys import DOMAINS, KEYS, Keys, keys_of

_OF_ANCHORS = ("anchors", "retriever", "neighbours", "least_cosine", "anchor_share")
OF_A_NEW_MODEL = (
    "params",
    "vocabulary",
    "layers",
    "width",
    "heads",
    "feed_forward",
    "pre_norm",
    "norm",
    "embedding_rank",
)
_OF_TOKENS = ("mt", "lm", "mlm")
_USED_BY = {
    ("vocabulary", "batch_tokens", "label_smoothing", "token_dropout"): _OF_TOKENS,
    ("max_length",): (*_OF_TOKENS, "simcse", "simcse-supervised"),
    ("layers", "width", "heads", "feed_forward", "pre_norm"): (*_OF_TOKENS, "mae", "property"),
    ("decoder_layers",): ("mt", "mae"),
    ("batch_size",): ("simcse", "simcse-supervised", "mae", "property"),
    ("image_size", "patch_size", "mask_ratio"): ("mae",),
    ("gentle",): ("simcse", "simcse-supervised"),
}


@dataclass(frozen=True, kw_only=True)
class Recipe(Keys):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.params:
            object.__setattr__(self, "width", depth_width_law.width_for(self.params, self.layers, self.heads))
        if self.width % self.heads:
            raise RepanaError(f"--heads {self.heads}: does not divide --width {self.width}. Change one of them.")
        self._check_objective()
        self._check_variant()
        self._check_design()

    def _refuse(self, names: Iterable[str], problem: str) -> None:
        """Those of them that differ from their defaults."""
        for name in self._changed(names):
            raise RepanaError(f"{flag(name)}: {problem}")

    def _changed(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if getattr(self, name) != KEYS[name].default]

    @property
    def idle_keys(self) -> list[str]:
        """Set, but of no use to the objective. They are not refused, so that one recipe can serve several."""
        return self._changed(name for names, users in _USED_BY.items() if self.objective not in users for name in names)

    def _check_design(self) -> None:
        if self.objective != "mlm":
            self._refuse(("masking", "senses", "wordnet"), "is for --objective mlm. Drop it, or use that.")
        if not self.pretrains:
            self._refuse(("examples", "embedding_rank"), "is for --objective lm or mlm. Drop it, or use one of those.")
        elif self.init is not None:
            self._refuse(OF_A_NEW_MODEL, "is settled by the model of --init. Drop it.")
        if self.params:
            self._refuse(["feed_forward"], "must be four times the width for --params to hold. Drop one of them.")
        if not self.has_anchors:
            self._refuse(_OF_ANCHORS, "is for examples that are built from anchors. Add --examples neighbours.")
        if not 0 < self.anchor_share <= 1:
            self._refuse(["anchor_share"], "out of range. Give a number above 0, up to 1.")
        if (self.embedding_rank or 0) > self.width:
            self._refuse(
                ["embedding_rank"], f"is above the width of {self.width}, which limits the rank anyway. Lower it."
            )
        if self.senses in ("loss", "both") and self.masking == "token":
            self._refuse(["masking"], "token may hide a part of a word, and senses are those of whole ones. Drop it.")
        if self.senses and self.masking is None:
            object.__setattr__(self, "masking", "senses")

    @property
    def pretrains(self) -> bool:
        return self.objective in ("lm", "mlm")

    @property
    def has_anchors(self) -> bool:
        return self.examples not in ("sentences", "passages")

    @property
    def needs_wordnet(self) -> bool:
        return bool(self.senses) or self.masking == "senses"

    def _check_variant(self) -> None:
        if self.variant is None:
            self._refuse(keys_of("Few bits"), "changes a variant. Name one, such as --variant bmt-1.")
            return
        if self.objective != "mt":
            raise RepanaError(f"--variant {self.variant}: is a translation model. Use --objective mt.")
        if not re.fullmatch(r"[0-9]{1,9}(:[1-9][0-9]{0,8}){2}", self.stages) or len(set(self.stage_ends) - {0}) < 3:
            raise RepanaError(f"--stages {self.stages}: does not cut {self.steps} steps in three. Write it like 2:4:4.")
        if self.scheme and self.scheme.scale and self.scheme.remedy != "scale":
            raise RepanaError("--scale: is the divisor of --remedy scale. Add that.")
        if self.scheme and self.bits and not self.scheme.weights:
            raise RepanaError(f"--bits {self.bits}: {self.variant} rounds no weights. Name some with --binary-weights.")
        object.__setattr__(self, "pre_norm", True)

    @property
    def scheme(self) -> Scheme | None:
        if self.variant is None:
            return None
        own = {name: getattr(self, name) for name in ("bits", "bound", "remedy", "scale", "shortcut")}
        return SCHEMES[self.variant].changed(
            self.binary_weights, self.binary_inputs, centres_attention=self.centre_attention, **own
        )

    @property
    def stage_ends(self) -> list[int]:
        totals = list(accumulate(map(int, self.stages.split(":")))) if self.variant else [1]
        return [self.steps * total // totals[-1] for total in totals]

    def stage(self, step: int) -> int:
        return 1 + sum(step > end for end in self.stage_ends[:-1])

    def float_twin(self) -> "Recipe":
        """The recipe whose first stage is this one's, in the folder `float_stage`."""
        assert self.scheme is not None
        plain: dict[str, Any] = dict.fromkeys(keys_of("Few bits"))
        plain |= {"variant": "float" if self.scheme.extra_norms else "float-plain", "stages": self.stages}
        plain["shortcut"] = self.scheme.shortcut
        if (self.scheme.remedy == "ln") != self.scheme.extra_norms:  # then the switches decide where norms stand
            plain["remedy"] = "none" if self.scheme.extra_norms else "ln"
            plain["binary_weights"] = ",".join(self.scheme.rounded_projections)
        return replace(self, out=self.float_stage, keep_every=0, **plain)

    def _check_objective(self) -> None:
        separate = Variant.parse(self.norm).private is not None
        if self.objective == "mlm" and separate:
            object.__setattr__(self, "cls", True)
        if self.objective == "lm" and self.norm != "ln":
            raise RepanaError(f"--norm {self.norm}: would show lm the future, or needs a summary token. Use ln.")
        if self.objective in ("mt", "lm") and (separate or self.cls):
            raise RepanaError(
                f"--objective {self.objective}: has no summary token. Drop --cls, and use a shared --norm."
            )
        if self.uniformity and self.uniformity_on != "tokens" and not self.has_cls:
            raise RepanaError(
                f"--uniformity-on {self.uniformity_on}: there is no summary token. Use tokens, or mlm with --cls."
            )
        if not self.predicts_tokens and self.batch_size < 2 * self.accumulate:
            raise RepanaError(
                f"--accumulate {self.accumulate}: leaves parts of under 2 examples. Lower it, or raise --batch-size."
            )
        if self.label and self.objective not in ("property", "simcse-supervised"):
            raise RepanaError(f"--label {self.label}: {self.objective} learns from no label. Drop it.")
        if not self.pretrains and self.objective.startswith("simcse") != (self.init is not None):
            raise RepanaError(
                "--init: names the model to start from. simcse needs it, lm and mlm may have it, and no other."
            )

    @property
    def domain(self) -> str:
        return DOMAINS[self.objective]

    @property
    def predicts_tokens(self) -> bool:
        return self.objective in _OF_TOKENS

    @property
    def has_cls(self) -> bool:
        return self.cls or not self.predicts_tokens

    @property
    def identity(self) -> dict[str, Any]:
        """What must agree for a run to go on. More steps may follow, unless the rate was to reach 0 at the last."""
        fixed = {name: getattr(self, name) for name, key in KEYS.items() if not key.metadata.get("free")}
        fixed |= {
            name: None for name in fixed if KEYS[name].metadata.get("added") and fixed[name] == KEYS[name].default
        }
        # Each part of a batch has its own statistics and pairs.
        mixes = self.norm != "ln" or self.init is not None or self.uniformity or self.senses in ("loss", "both")
        fixed["accumulate"] = self.accumulate if mixes and self.accumulate > 1 else None
        fixed["scheme"] = self.scheme and self.scheme.as_json()
        return fixed | {"steps": self.steps if self.decay == "linear" or self.variant else None}

    def as_json(self) -> dict[str, Any]:
        return {name: _shown(value) if KEYS[name].metadata.get("path") else value for name, value in vars(self).items()}

    def rate(self, step: int) -> float:
        """The learning rate of a step, counted from 1."""
        usual = 0.15 / self.width if self.init is None else 3e-4 if self.pretrains else 3e-5
        peak = usual if self.learning_rate is None else self.learning_rate
        if self.variant:  # each stage has a cosine of its own, and the first warms up too
            start, end = [0, *self.stage_ends][self.stage(step) - 1 :][:2]
            warm = min(1, step / max(1, min(self.warmup, self.stage_ends[0] // 4)))
            return peak * warm * (1 + math.cos(math.pi * (step - 1 - start) / (end - start))) / 2
        if step <= self.warmup:
            return peak * step / self.warmup
        if self.decay == "linear":
            return peak * (self.steps + 1 - step) / (self.steps + 1 - self.warmup)
        return peak * (self.warmup / step) ** 0.5


def _shown(source: Any) -> str | None:
    return None if source is None else os.fspath(source) if isinstance(source, str | os.PathLike) else "given in Python"
