"""Load the checkpoint from which lm or mlm training continues (the recipe key `init`)."""

from typing import Any

from torch import nn

from repana._utils.errors import RepanaError, option
from repana.checkpoints.checkpoint import load_checkpoint
from repana.checkpoints.loading import require_all_weights
from repana.models import ReferenceTransformer
from repana.training.recipe import Recipe


def load_init_checkpoint(recipe: Recipe) -> tuple[ReferenceTransformer, Any]:
    """Load the recipe's `init` model and its tokenizer, and check that they suit the recipe.

    The checkpoint decides the architecture. Only `dropout` and `max_length` are taken from the recipe.
    """
    loaded = load_checkpoint(recipe.init)
    model, tokenizer, name = loaded.model, loaded.tokenizer, option("init", loaded.name)
    if (
        not isinstance(model, ReferenceTransformer)
        or model.decoder
        or model.config.causal != (recipe.objective == "lm")
    ):
        raise RepanaError(
            f"{name}: was not trained by repana with {option('objective', recipe.objective)}.",
            hint="Use a model trained with that objective.",
        )
    require_all_weights(name, loaded.fresh_weights)
    if recipe.cls and tokenizer.cls_token is None:
        raise RepanaError(f"{name}: has no summary token.", hint=f"Remove {option('cls')}.")
    if model.config.senses != (recipe.senses or ""):
        senses = model.config.senses
        raise RepanaError(
            f"{name}: was trained with a different value of {option('senses')}.",
            hint=f"Set {option('senses', senses)}." if senses else f"Remove {option('senses')}.",
        )
    model.config.max_position_embeddings = tokenizer.model_max_length = recipe.max_length
    model.config.dropout = recipe.dropout
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = recipe.dropout
    return model, tokenizer
