"""Tiny random translation models of each family, with that family's own tokenizer class."""

import io
import json
import string

import sentencepiece
import torch
import transformers as hf
from transformers.models.mbart.tokenization_mbart import FAIRSEQ_LANGUAGE_CODES as MBART_CODES

from tests import support

_PIECES = ["<s>", "<pad>", "</s>", "<unk>", "▁", ".", ":", *string.ascii_letters]
T5_TASKS = {
    "summarization": {"prefix": "summarize: "},
    "translation_en_to_de": {"prefix": "translate English to German: "},
    "translation_en_to_fr": {"prefix": "translate English to French: "},
}
MARIAN_TAGS = (">>deu<<", ">>fra<<", ">>eng<<")


def _sentencepiece_files(folder, extra_tokens=()):
    """Write a character model and a vocabulary, and return their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([f"{string.ascii_letters} . :"]), model_writer=proto, model_type="char", minloglevel=2
    )
    vocabulary = json.dumps({piece: id for id, piece in enumerate([*_PIECES, *extra_tokens])})
    return str(support.write(folder / "spm", proto.getvalue())), str(support.write(folder / "vocab", vocabulary))


def tokenizer(family, folder, **options):
    scored = [(piece, -1.0) for piece in _PIECES]
    if family == "nllb":
        return hf.NllbTokenizer(vocab={piece: id for id, piece in enumerate(_PIECES)}, merges=[], **options)
    if family == "mbart-25":
        return hf.MBartTokenizer(vocab=[*scored, *((code, -1.0) for code in (*MBART_CODES, "<mask>"))], **options)
    if family == "mbart-50":
        return hf.MBart50Tokenizer(vocab=scored[1:], **options)
    if family == "t5":
        return hf.T5Tokenizer(vocab=scored[1:], extra_ids=0)
    if family == "m2m100":
        model, vocabulary = _sentencepiece_files(folder)
        return hf.M2M100Tokenizer(vocabulary, model, **options)
    model, vocabulary = _sentencepiece_files(folder, MARIAN_TAGS if family == "marian-multi" else ())
    return hf.MarianTokenizer(model, model, vocabulary, **options)


def model(family, tokenizer):
    """The weights are large enough for the output to depend on the language codes."""
    ids = {name: getattr(tokenizer, name) for name in ("pad_token_id", "eos_token_id")}
    if family == "t5":
        settings = {**support.FAMILIES["t5"], "task_specific_params": T5_TASKS}
    else:
        start = {"decoder_start_token_id": ids["pad_token_id" if "marian" in family else "eos_token_id"]}
        settings = {**support.FAMILIES["bart"], **start, "init_std": 0.6, "forced_eos_token_id": None}
    model_type = {"nllb": "m2m_100", "m2m100": "m2m_100"}.get(family, family.partition("-")[0])
    spare_ids = 110 if family == "m2m100" else 0  # its tokenizer's length leaves the language codes out
    config = hf.AutoConfig.for_model(
        model_type, vocab_size=len(tokenizer) + spare_ids, tie_word_embeddings=True, **ids, **settings
    )
    torch.manual_seed(0)
    return hf.AutoModelForSeq2SeqLM.from_config(config).eval()


def save(family, folder, **options):
    made = tokenizer(family, folder.with_name(f"{folder.name}-files"), **options)
    made.save_pretrained(folder)
    model(family, made).save_pretrained(folder)
    return folder
