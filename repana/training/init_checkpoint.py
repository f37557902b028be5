"""Load the checkpoint from which lm or mlm training continues (the recipe key `init`)."""

from typing import Any

from torch import nn

from repana._utils.errors import RepanaError, option
from repana.checkpoints.address import Address
from repana.checkpoints.checkpoint import Checkpoint, load_checkpoint
from repana.checkpoints.loading import require_all_weights
from repana.checkpoints.model_classes import UnsupportedClass
from repana.checkpoints.structure import position_limit
from repana.corpus.wordnet import SUPERSENSES
from repana.models import ReferenceTransformer
from repana.models.pretrained import PretrainedMaskedModel
from repana.models.senses import SENSES_FILE, SavedSenses, SenseTable
from repana.training.recipe import Recipe


def load_init_checkpoint(recipe: Recipe) -> tuple[ReferenceTransformer | PretrainedMaskedModel, Any]:
    """Load the recipe's `init` model and its tokenizer, and check that they suit the recipe.

    The checkpoint decides the architecture. Only `dropout` and `max_length` are taken from the recipe.
    """
    loaded = load_checkpoint(recipe.init)
    name = option("init", loaded.name)
    is_own = isinstance(loaded.model, ReferenceTransformer)
    model = _own_model(loaded, recipe, name) if is_own else _pretrained_model(loaded, recipe, name)
    if recipe.cls and loaded.tokenizer.cls_token is None:
        raise RepanaError(f"{name}: has no summary token.", hint=f"Remove {option('cls')}.")
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = recipe.dropout
    return model, loaded.tokenizer


def _own_model(loaded: Checkpoint, recipe: Recipe, name: str) -> ReferenceTransformer:
    """Return a model that repana trained, with the recipe's length limit."""
    model: Any = loaded.model
    if model.decoder or model.config.causal != (recipe.objective == "lm"):
        raise _other_objective(recipe, name)
    require_all_weights(name, loaded.fresh_weights)
    _require_same_senses(model.config.senses, recipe, name)
    model.config.max_position_embeddings = loaded.tokenizer.model_max_length = recipe.max_length
    model.config.dropout = recipe.dropout
    return model


def _pretrained_model(loaded: Checkpoint, recipe: Recipe, name: str) -> PretrainedMaskedModel:
    """Return a masked model of transformers with its head, and with a supersense table if the recipe needs one."""
    if recipe.objective != "mlm":
        raise _other_objective(recipe, name)
    model = PretrainedMaskedModel(_with_masked_head(loaded, name))
    if (limit := position_limit(model.model)) and limit < recipe.max_length:
        raise RepanaError(f"{name}: has only {limit} positions.", hint=f"Set {option('max_length', limit)}.")
    if path := Address.parse(recipe.init).file(SENSES_FILE):
        saved = SavedSenses.read(path)
        _require_same_senses(saved.use, recipe, name)
        model.attach_senses(saved.table, saved.use)
    elif recipe.senses:
        model.attach_senses(_empty_sense_table(model.model, recipe.senses, name), recipe.senses)
    return model


def _with_masked_head(loaded: Checkpoint, name: str) -> Any:
    """Load a checkpoint again with its masked-language head, in float32."""
    refusal = RepanaError(f"{name}: is not a masked language model.", hint="Use one such as BERT or RoBERTa.")
    tokenizer = loaded.tokenizer
    if loaded.load_as is None or None in (getattr(tokenizer, f"{role}_token_id", None) for role in ("mask", "pad")):
        raise refusal
    try:
        with_head = loaded.load_as("AutoModelForMaskedLM")
    except UnsupportedClass:
        raise refusal from None
    model: Any = with_head.model
    if model.base_model is model or model.config.is_encoder_decoder:
        raise refusal
    require_all_weights(name, with_head.fresh)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise RepanaError(f"{name}: has no fast tokenizer.", hint="Use a model that has a tokenizer.json.")
    return model.float()


def _empty_sense_table(model: Any, use: str, name: str) -> SenseTable:
    """Return a supersense table of zeros, which leaves the model's outputs as they are."""
    rows, embedding_width = model.get_input_embeddings().weight.shape
    if use == "both" and embedding_width != model.config.hidden_size:
        raise RepanaError(
            f"{name}: its embeddings are narrower than its states, so one supersense table cannot serve both.",
            hint=f"Set {option('senses')} to input or loss.",
        )
    return SenseTable(rows, len(SUPERSENSES), model.config.hidden_size if use == "loss" else embedding_width)


def _require_same_senses(senses: str, recipe: Recipe, name: str) -> None:
    """Raise an error unless the recipe uses supersenses as the checkpoint does."""
    if senses != (recipe.senses or ""):
        raise RepanaError(
            f"{name}: was trained with a different value of {option('senses')}.",
            hint=f"Set {option('senses', senses)}." if senses else f"Remove {option('senses')}.",
        )


def _other_objective(recipe: Recipe, name: str) -> RepanaError:
    """Return the error for a checkpoint that the recipe's objective cannot continue."""
    return RepanaError(
        f"{name}: was not trained by repana with {option('objective', recipe.objective)}.",
        hint="Use a model trained with that objective.",
    )
