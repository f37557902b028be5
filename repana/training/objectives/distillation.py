"""Distillation: a finished model whose softmax takes the place of each label."""

from typing import Any

import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.checkpoints.checkpoint import load_checkpoint
from repana.checkpoints.structure import config_of
from repana.models import ReferenceConfig
from repana.specs.quantization_config import INPUT_STAGE


class Teacher:
    def __init__(self, source: Any, tokenizer: Any) -> None:
        checkpoint = load_checkpoint(source)
        config = config_of(checkpoint.model)
        if not isinstance(config, ReferenceConfig) or not config.decoder_layers or checkpoint.fresh_weights:
            raise RepanaError(f"--teacher {source}: is no translation model of repana train. Give a folder of one.")
        if config.stage < INPUT_STAGE:
            raise RepanaError(f"--teacher {source}: is in stage {config.stage} of 3. Give a finished model.")
        if checkpoint.tokenizer.get_vocab() != tokenizer.get_vocab():
            raise RepanaError(
                f"--teacher {source}: has other tokens than this model. Train both on one corpus and --vocabulary."
            )
        self._model = checkpoint.model.eval()

    @torch.no_grad()
    def probabilities(self, inputs: dict[str, Tensor]) -> Tensor:
        return self._model.to(inputs["input_ids"].device)(**inputs).logits.float().softmax(1)
