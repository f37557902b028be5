"""A CCG supertagger: a small head on two layers of a frozen encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from repana._utils.errors import RepanaError
from repana._utils.files import FolderFormat, reading
from repana._utils.progress import track
from repana.corpus.sentence import Sentence
from repana.store.shards import write_shard
from repana.tagging.features import WordEncoder

_WEIGHTS = "head.safetensors"
SUPERTAGGER = FolderFormat("supertagger", "supertagger.json", version=1, files=(_WEIGHTS,), required=("identity",))
HIDDEN = 512
EPOCHS = 10
BATCH_WORDS = 256
LEARNING_RATE = 2e-3


def _head(width: int, tags: int, hidden: int) -> nn.Module:
    return nn.Sequential(
        nn.BatchNorm1d(width, affine=False),
        nn.Linear(width, hidden),
        nn.GELU(),
        nn.Dropout(0.3),
        nn.Linear(hidden, tags),
    )


@dataclass(frozen=True)
class Supertagger:
    encoder: WordEncoder
    head: nn.Module
    tags: list[str]

    @classmethod
    def fit(cls, encoder: WordEncoder, features: Tensor, supertags: Sequence[str | None], seed: int) -> "Supertagger":
        tags = sorted(set(filter(None, supertags)))
        numbers = {tag: number for number, tag in enumerate(tags)}
        labels = torch.tensor([numbers.get(tag or "", -1) for tag in supertags])
        usable = ((labels >= 0) & features.any(1)).nonzero()[:, 0]
        steps = max(1, len(usable) // BATCH_WORDS)
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.manual_seed(seed)
            head = _head(features.shape[1], len(tags), HIDDEN)
            optimiser = torch.optim.AdamW(head.parameters(), weight_decay=0.1, fused=True)
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, total_steps=EPOCHS * steps)
            for _ in track(range(EPOCHS), "Training the supertagger"):
                for batch in usable[torch.randperm(len(usable))].tensor_split(steps):
                    optimiser.zero_grad()
                    nn.functional.cross_entropy(head(features[batch]), labels[batch], label_smoothing=0.05).backward()
                    optimiser.step()
                    schedule.step()
        return cls(encoder, head.eval(), tags)

    @torch.no_grad()
    def tag(self, sentences: Sequence[Sentence]) -> list[list[str | None]]:
        features = self.encoder.encode(sentences)
        best, seen = self.head(features).argmax(1).tolist(), features.any(1).tolist()
        tags = (self.tags[number] if has_tokens else None for number, has_tokens in zip(best, seen, strict=True))
        return [list(islice(tags, len(sentence.words or ()))) for sentence in sentences]

    def save(self, folder: Path, identity: dict[str, Any], scores: dict[str, Any]) -> None:
        checkpoint = self.encoder.checkpoint
        name = identity["encoder"] if checkpoint.commit else str(Path(checkpoint.name).resolve())
        encoder = {"name": name, "layers": self.encoder.layers, "weights": checkpoint.hashes()["weights"]}
        SUPERTAGGER.write(folder, {"identity": identity})  # unfinished, so that no old record meets the new head
        write_shard(folder / _WEIGHTS, self.head.state_dict())
        SUPERTAGGER.write(folder, {"identity": identity, "encoder": encoder, "scores": scores, "tags": self.tags})

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "Supertagger":
        record = SUPERTAGGER.read(folder)
        if "scores" not in record:
            raise RepanaError(f"{folder}: its training did not finish. Repeat the command that began it.")
        with reading(folder / _WEIGHTS, SafetensorError, RuntimeError):
            weights = load_file(folder / _WEIGHTS)
            hidden, width = weights["1.weight"].shape
            head = _head(width, len(record["tags"]), hidden)
            head.load_state_dict(weights)
        encoder = WordEncoder.load(record["encoder"]["name"], device, record["encoder"]["layers"])
        if encoder.checkpoint.hashes()["weights"] != record["encoder"]["weights"]:
            raise RepanaError(f"{folder}: its encoder has changed since training. Run: repana supertagger --overwrite")
        return cls(encoder, head.eval(), record["tags"])
