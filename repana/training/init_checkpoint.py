"""The model of --init, for lm and mlm to go on from."""

from typing import Any

from torch import nn

from repana._utils.errors import RepanaError
from repana.checkpoints.checkpoint import load_checkpoint
from repana.checkpoints.loading import require_whole
from repana.models import ReferenceTransformer
from repana.training.recipe import Recipe


def load_origin(recipe: Recipe) -> tuple[ReferenceTransformer, Any]:
    """With its tokenizer. Of the recipe's keys on the model, only dropout and the length apply."""
    loaded = load_checkpoint(recipe.init)
    model, tokenizer, name = loaded.model, loaded.tokenizer, f"--init {loaded.name}"
    if (
        not isinstance(model, ReferenceTransformer)
        or model.decoder
        or model.config.causal != (recipe.objective == "lm")
    ):
        raise RepanaError(f"{name}: is not from repana train --objective {recipe.objective}. Give a model that is.")
    require_whole(name, loaded.fresh_weights)
    if recipe.cls and tokenizer.cls_token is None:
        raise RepanaError(f"{name}: has no summary token. Drop --cls.")
    if model.config.senses != (recipe.senses or ""):
        fix = f"Give --senses {model.config.senses}" if model.config.senses else "Drop --senses"
        raise RepanaError(f"{name}: was trained with other --senses. {fix}.")
    model.config.max_position_embeddings = tokenizer.model_max_length = recipe.max_length
    model.config.dropout = recipe.dropout
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = recipe.dropout
    return model, tokenizer
