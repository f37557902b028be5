"""A masked language model of transformers, wrapped so that it trains like the reference Transformer."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import Seq2SeqLMOutput

from repana.models.senses import SavedSenses, SenseTable


class PretrainedMaskedModel(nn.Module):
    """Runs the model's head only at the predicted positions, and can add supersense embeddings to its tokens.

    The supersenses are added to the embedding table itself. The saved model is therefore an ordinary one, which
    transformers loads without repana.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.senses: SenseTable | None = None
        self.sense_use = ""
        """The recipe key `senses`: "input", "loss", "both", or empty."""

    def attach_senses(self, table: SenseTable, use: str) -> None:
        """Attach a supersense table. If it is an input, the model's embeddings must already include it."""
        self.senses, self.sense_use = table, use
        if (offsets := self._sense_offsets()) is not None:
            self.model.get_input_embeddings().weight.data -= offsets.detach()

    def forward(self, input_ids: Tensor, attention_mask: Tensor, logits_at: Tensor) -> Seq2SeqLMOutput:
        """Return the encoder's output, and the logits at the positions where `logits_at` is true."""
        states = []

        def keep_predicted(_: nn.Module, __: Any, output: Any) -> None:
            states.append(output.last_hidden_state)
            output.last_hidden_state = output.last_hidden_state[logits_at][None]

        inputs = {"input_ids": input_ids, "attention_mask": attention_mask.long()}
        with self.model.base_model.register_forward_hook(keep_predicted):
            logits = torch.func.functional_call(self.model, self._embeddings_with_senses(), kwargs=inputs).logits
        return Seq2SeqLMOutput(logits=logits[0], encoder_last_hidden_state=states[0])

    @torch.no_grad()
    def save_pretrained(self, folder: Path) -> None:
        """Save the model as an ordinary checkpoint, with any supersense table in a file beside it."""
        self.model.save_pretrained(folder, state_dict=self.model.state_dict() | self._embeddings_with_senses())
        if self.senses is not None:
            SavedSenses(self.senses, self.sense_use).write(folder)

    def _sense_offsets(self) -> Tensor | None:
        """Return what the supersenses add to each row of the embedding table, or None if they are no input."""
        if self.senses is None or self.sense_use == "loss":
            return None
        return self.senses(torch.arange(len(self.senses.allowed), device=self.senses.allowed.device))

    def _embeddings_with_senses(self) -> dict[str, Tensor]:
        """Return the embedding table plus the supersenses, under each of its names. A tied head has one too."""
        if (offsets := self._sense_offsets()) is None:
            return {}
        table = self.model.get_input_embeddings().weight
        names = (name for name, weight in self.model.named_parameters(remove_duplicate=False) if weight is table)
        return dict.fromkeys(names, table + offsets)
