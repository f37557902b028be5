"""A CCG supertagger: a small classifier on word features from a frozen encoder."""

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

_WEIGHTS_FILE = "head.safetensors"
SUPERTAGGER = FolderFormat("supertagger", "supertagger.json", version=1, files=(_WEIGHTS_FILE,), required=("identity",))
HIDDEN_SIZE = 512
EPOCHS = 10
BATCH_WORDS = 256
LEARNING_RATE = 2e-3


def _build_head(width: int, tags: int, hidden: int) -> nn.Module:
    """Build the classifier: feature standardization followed by an MLP with one hidden layer."""
    return nn.Sequential(
        nn.BatchNorm1d(width, affine=False),
        nn.Linear(width, hidden),
        nn.GELU(),
        nn.Dropout(0.3),
        nn.Linear(hidden, tags),
    )


@dataclass(frozen=True)
class Supertagger:
    """A frozen word encoder, a classifier head, and the tags that the head's outputs stand for."""

    encoder: WordEncoder
    head: nn.Module
    tags: list[str]

    @classmethod
    def fit(cls, encoder: WordEncoder, features: Tensor, supertags: Sequence[str | None], seed: int) -> "Supertagger":
        """Train a head on word features. Words without a tag or without features are skipped."""
        tags = sorted(set(filter(None, supertags)))
        numbers = {tag: number for number, tag in enumerate(tags)}
        labels = torch.tensor([numbers.get(tag or "", -1) for tag in supertags])
        usable = ((labels >= 0) & features.any(1)).nonzero()[:, 0]
        steps = max(1, len(usable) // BATCH_WORDS)
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.manual_seed(seed)
            head = _build_head(features.shape[1], len(tags), HIDDEN_SIZE)
            optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.1, fused=True)
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=EPOCHS * steps)
            for _ in track(range(EPOCHS), "Training the supertagger"):
                for batch in usable[torch.randperm(len(usable))].tensor_split(steps):
                    optimizer.zero_grad()
                    nn.functional.cross_entropy(head(features[batch]), labels[batch], label_smoothing=0.05).backward()
                    optimizer.step()
                    schedule.step()
        return cls(encoder, head.eval(), tags)

    @torch.no_grad()
    def tag(self, sentences: Sequence[Sentence]) -> list[list[str | None]]:
        """Predict a supertag for each word, or None for a word that has no tokens."""
        features = self.encoder.encode(sentences)
        best, seen = self.head(features).argmax(1).tolist(), features.any(1).tolist()
        tags = (self.tags[number] if has_tokens else None for number, has_tokens in zip(best, seen, strict=True))
        return [list(islice(tags, len(sentence.words or ()))) for sentence in sentences]

    def save(self, folder: Path, identity: dict[str, Any], scores: dict[str, Any]) -> None:
        """Save the head, the tag list and the scores. The encoder is recorded by name and hash only.

        `identity` has the training settings, which must match for the folder to be reused.
        """
        checkpoint = self.encoder.checkpoint
        name = identity["encoder"] if checkpoint.commit else str(Path(checkpoint.name).resolve())
        encoder = {"name": name, "layers": self.encoder.layers, "weights": checkpoint.hashes()["weights"]}
        SUPERTAGGER.write(
            folder, {"identity": identity}
        )  # mark as unfinished, so an old record never describes the new head
        write_shard(folder / _WEIGHTS_FILE, self.head.state_dict())
        SUPERTAGGER.write(folder, {"identity": identity, "encoder": encoder, "scores": scores, "tags": self.tags})

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "Supertagger":
        """Load a saved supertagger, and check that its encoder is unchanged."""
        record = SUPERTAGGER.read(folder)
        if "scores" not in record:
            raise RepanaError(f"{folder}: its training did not finish.", hint="Repeat the command that started it.")
        with reading(folder / _WEIGHTS_FILE, SafetensorError, RuntimeError):
            weights = load_file(folder / _WEIGHTS_FILE)
            hidden, width = weights["1.weight"].shape
            head = _build_head(width, len(record["tags"]), hidden)
            head.load_state_dict(weights)
        encoder = WordEncoder.load(record["encoder"]["name"], device, record["encoder"]["layers"])
        if encoder.checkpoint.hashes()["weights"] != record["encoder"]["weights"]:
            raise RepanaError(
                f"{folder}: its encoder has changed since training.", hint="Run: repana supertagger --overwrite"
            )
        return cls(encoder, head.eval(), record["tags"])
