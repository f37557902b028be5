"""Tiny stand-ins for the models, corpora and user's files that the manual names.

A local folder takes precedence over the hub model of the same name, so the examples need no change.
"""

import gzip
import re
import tarfile
from pathlib import Path

import pandas as pd
import transformers as hf
from sentence_transformers import SentenceTransformer

from repana.corpus.load import load_corpus
from repana.training.data.vocabulary import learn_tokenizer
from tests import support
from tests.extraction import translation_models
from tests.modalities.test_audio import speech_model, write_clips

_OWNERS = (
    "albert|distilbert|EleutherAI|facebook|FacebookAI|google-bert|google-t5|HuggingFaceTB|intfloat|openai|sentence-"
)
MODEL_NAMES = re.compile(rf"\b(?:(?:{_OWNERS})[\w-]*/[\w.-]*\w|my-llama|MODEL)\b")
_LINES = {"books": 150, "wikitext": 60, "newstest": 1300, "": 500}
_IMAGES = 200
_TEMPLATE = "{% for message in messages %}{{ message.role }}: {{ message.content }}</s>{% endfor %}"


def save_model(name, folder, is_deep):
    """Save a random model of the kind that `name` has on the hub, with its tokenizer or processor."""
    if "nllb" in name:
        return translation_models.save("nllb", folder)
    for part in _model_and_processor(name, is_deep):
        part.save_pretrained(folder)
    if name.startswith("intfloat"):
        SentenceTransformer(str(folder)).save(str(folder))
    return folder


def _model_and_processor(name, is_deep):
    if "dino" in name:
        return support.vision_model("vit"), support.image_processor()
    if speech := re.search("wav2vec2|whisper", name):
        return speech_model(speech[0])[::2]
    is_masked = not re.search("gpt|pythia|Smol|llama|t5", name)
    tokenizer = learn_tokenizer(english(), support.VOCABULARY, 512, is_masked, is_masked)
    if "t5" in name:
        model = support.model("t5", hf.AutoModelForSeq2SeqLM, eos_token_id=1, num_layers=2)
        model.generation_config.max_time = 0.02  # a random model never stops by itself
        return model, tokenizer
    if "distilbert-" in name:  # the examples name its top blocks
        return support.model("distilbert", hf.AutoModelForMaskedLM, n_layers=6), tokenizer
    if is_masked:
        return support.model("bert", hf.AutoModelForMaskedLM, num_hidden_layers=2), tokenizer
    tokenizer.chat_template = _TEMPLATE
    shape = {"n_layer": 30, "n_embd": 8} if is_deep else {"n_layer": 3}
    return support.model("gpt2", hf.AutoModelForCausalLM, seed=len(name), **shape), tokenizer


def english():
    return [pair.text for pair in load_corpus("multi30k:val").read()]


def shorten(path, target):
    """Write a small part of a catalogue file to `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if path.name.endswith(".tar.gz"):
        with tarfile.open(path) as whole, tarfile.open(target, "w:gz") as part:
            files = [member for member in whole if member.isfile()]
            for member in files[:: max(1, len(files) // (12 if "semcor" in path.name else 120))]:
                part.addfile(member, whole.extractfile(member))
    else:
        opener = gzip.open if path.suffix == ".gz" else open
        with opener(path, "rb") as whole, opener(target, "wb") as part:
            part.write(_start_of(whole.read(), str(path)))


def _start_of(content, name):
    if "ubyte" in name:  # the header has the number of images, and then their sides
        end = 16 + _IMAGES * 28 * 28 if "images" in Path(name).name else 8 + _IMAGES
        return content[:4] + _IMAGES.to_bytes(4) + content[8:end]
    if "conll" in name:
        return b"\n\n".join(content.split(b"\n\n")[: 1600 if "ud-train" in name else 300]) + b"\n\n"
    return b"".join(content.splitlines(True)[: next(count for word, count in _LINES.items() if word in name)])


def write_user_files(page):
    """Write, in the working directory, those of a user's files that a page names."""
    text, other = support.sentences(300), support.sentences(300, seed=1)
    number = pd.Series(range(300))
    lines = dict.fromkeys(("mytext.txt", "my.txt", "news.fr", "train.en"), english())
    lines |= {name: [line[::-1] for line in english()] for name in ("news.de", "train.de")}
    many = [f"{sentence} {number}" for number, sentence in enumerate(support.sentences(17_000 * ("europarl" in page)))]
    lines |= {"europarl.en": many, "europarl.fr": [line[::-1] for line in many], "news.en": english()}
    lines |= {"test.en": text[:20], "test.de": other[:20]}
    writers = {name: lambda path, own=own: path.write_text("\n".join(own)) for name, own in lines.items()} | {
        "reviews.csv": lambda path: pd.DataFrame({"text": text, "sentiment": number % 2}).to_csv(path, index=False),
        "stsb.csv": lambda path: pd.DataFrame({1: text, 2: other, 3: number / 60}).to_csv(
            path, index=False, header=False
        ),
        "cola.tsv": lambda path: pd.DataFrame({1: "gj04", 2: number % 2, 3: "*", 4: text}).to_csv(
            path, sep="\t", index=False, header=False
        ),
        "my.csv": lambda path: path.write_text(
            support.molecule_table(path).read_text().replace("oxygens", "solubility")
        ),
        "my-images": lambda path: support.image_folder(path, 300),
        "my-recordings": lambda path: write_clips(path, [8000] * 60),
        "clips.csv": _write_clip_table,
    }
    for name, write in writers.items():
        if name in page:
            write(Path(name))


def _write_clip_table(path):
    write_clips(path.with_name("clips"), [8000] * 60)
    files = sorted(path.with_name("clips").glob("*/*"))
    rows = [(file, file.parent.name, f"speaker {number % 10}") for number, file in enumerate(files)]
    pd.DataFrame(rows, columns=["file", "emotion", "speaker"]).to_csv(path, index=False)
