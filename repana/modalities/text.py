"""Text: sentences that a tokenizer splits into subwords."""

from importlib import import_module
from pathlib import Path
from typing import Any

from torch import nn

from repana._utils.errors import RepanaError, option
from repana.corpus.sentence import Corpus
from repana.modalities import modality_named
from repana.modalities.base import Modality, Noun


class Text(Modality):
    """Sentences, documents and conversations."""

    name = "text"
    example = Noun("sentence", "sentences")
    unit = Noun("word", "words")
    token = Noun("token", "tokens")
    has_words = has_token_types = has_language_head = is_written = is_sequential = True
    poolings = ("mean", "cls", "last")
    processor_name = "tokenizer"
    model_hint = "Choose a text model, or wrap it in a module that takes a batch of ids."
    unused_weights = ("pooler",)

    def find_tower(self, model: nn.Module) -> nn.Module | None:
        """Return the text tower of a dual encoder such as CLIP, or else the model if its main input is token ids."""
        if hasattr(model, "get_text_features") and isinstance(tower := getattr(model, "text_model", None), nn.Module):
            return tower
        return model if getattr(model, "main_input_name", "input_ids") == "input_ids" else None

    def load_processor(self, name: str, **options: Any) -> Any:
        """Load a tokenizer."""
        from transformers import AutoTokenizer

        import_module("repana.models")  # registers repana's own model types
        tokenizer = AutoTokenizer.from_pretrained(name, **options)
        if _is_placeholder(tokenizer, Path(name)):
            raise RepanaError(
                f"{name}: holds no tokenizer.", hint=f"Save one there, or name one with {option('tokenizer')}."
            )
        return tokenizer

    def wrap_processor(self, processor: Any, model: nn.Module) -> Any:
        """Return a tokenizer of transformers, given one of those, a processor that holds one, or a bare one."""
        from tokenizers import Tokenizer
        from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast, ProcessorMixin

        if isinstance(processor, ProcessorMixin):
            processor = getattr(processor, "tokenizer", processor)
        if isinstance(processor, Tokenizer):
            return PreTrainedTokenizerFast(tokenizer_object=processor)
        if not isinstance(processor, PreTrainedTokenizerBase):
            raise RepanaError(
                f"tokenizer is a {type(processor).__name__}.", hint="Pass one from transformers or tokenizers."
            )
        return processor

    def adapt_corpus(self, corpus: Corpus) -> Corpus | None:
        """Accept any corpus that is written as strings, which includes SMILES."""
        return corpus if modality_named(corpus.domain).is_written else None


class RunningText(Text):
    """Windows of running text. Only the noun for an example differs."""

    example = Noun("window", "windows")

    def __reduce__(self) -> str:
        return "RUNNING_TEXT"


def _is_placeholder(tokenizer: Any, folder: Path) -> bool:
    """Return whether transformers made a tokenizer up, as it does without a warning when the vocabulary is missing."""
    if tokenizer.vocab_size > 1000:
        return False
    ordinary = {token: id for token, id in tokenizer.get_vocab().items() if token not in tokenizer.all_special_tokens}
    if not (folder / "tokenizer.json").is_file():  # a lone tokenizer_config.json can still list added tokens
        ordinary = {token: id for token, id in ordinary.items() if id < tokenizer.vocab_size}
    return len(ordinary) <= 1


MODALITY = Text()
RUNNING_TEXT = RunningText()
