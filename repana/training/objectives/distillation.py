"""Knowledge distillation: train on a finished model's output distribution instead of the labels."""

from typing import Any

import torch
from torch import Tensor

from repana._utils.errors import RepanaError, option
from repana.checkpoints.checkpoint import load_checkpoint
from repana.checkpoints.structure import config_of
from repana.models import ReferenceConfig
from repana.specs.quantization_config import INPUT_STAGE


class Teacher:
    """A fully trained repana translation model with the same vocabulary as the student."""

    def __init__(self, source: Any, tokenizer: Any) -> None:
        checkpoint = load_checkpoint(source)
        config, name = config_of(checkpoint.model), option("teacher", str(source))
        if not isinstance(config, ReferenceConfig) or not config.decoder_layers or checkpoint.fresh_weights:
            raise RepanaError(
                f"{name}: is not a translation model trained by repana.", hint="Give the folder of such a model."
            )
        if config.stage < INPUT_STAGE:
            raise RepanaError(f"{name}: is in stage {config.stage} of 3.", hint="Give a finished model.")
        if checkpoint.tokenizer.get_vocab() != tokenizer.get_vocab():
            raise RepanaError(
                f"{name}: has a different vocabulary from this model.",
                hint=f"Train both with the same corpus and {option('vocabulary')}.",
            )
        self._model = checkpoint.model.eval()

    @torch.no_grad()
    def probabilities(self, inputs: dict[str, Tensor]) -> Tensor:
        """Return the teacher's (labelled positions, vocabulary) probabilities for the student's inputs."""
        return self._model.to(inputs["input_ids"].device)(**inputs).logits.float().softmax(1)
