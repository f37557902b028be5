"""Create the inputs of the manual's examples under runs/examples.

Usage: python -m analyses.examples NAME
"""

import argparse
import json
from pathlib import Path

import conllu
import pandas as pd

from repana._utils.files import write_text
from repana.corpus.catalogue import catalogue
from repana.corpus.load import load_corpus
from repana.corpus.readers.textfile import TextFile

BASE = "distilbert/distilbert-base-uncased"


def genres(out: Path) -> None:
    """Write genres.csv: sentences with their genre and document."""
    write_text(out / "genres.csv", _genre_table("dev", "test").to_csv(index=False))


def chats(out: Path) -> None:
    """Write chats.jsonl: conversations that ask for a German translation, with the answers."""
    lines = []
    for pair in load_corpus("multi30k:val").read():
        turns = {"user": f"Translate into German: {pair.text}", "assistant": pair.target}
        lines.append(json.dumps({"messages": [{"role": role, "content": text} for role, text in turns.items()]}))
    write_text(out / "chats.jsonl", "\n".join(lines) + "\n")


def lora(out: Path) -> None:
    """Train a LoRA adapter on the top two of DistilBERT's six blocks to classify genres."""
    import peft
    import transformers as hf

    hf.set_seed(0)
    table, tokenizer = _genre_table("train").sample(1600, random_state=0), hf.AutoTokenizer.from_pretrained(BASE)
    labels, names = pd.factorize(table["genre"])
    config = peft.LoraConfig(task_type="SEQ_CLS", target_modules=["q_lin", "v_lin"], layers_to_transform=[4, 5])
    model = peft.get_peft_model(
        hf.AutoModelForSequenceClassification.from_pretrained(BASE, num_labels=len(names)), config
    )
    rows = [
        {**tokenizer(text, truncation=True, max_length=24), "label": label}
        for text, label in zip(table["text"], labels.tolist(), strict=True)
    ]
    settings = hf.TrainingArguments(
        out / "lora", num_train_epochs=1, per_device_train_batch_size=16, learning_rate=2e-3, save_steps=25
    )
    trainer = hf.Trainer(model, settings, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()


def _genre_table(*splits: str) -> pd.DataFrame:
    """Return the sentences of UD English-EWT, with the genre and document taken from their ids."""
    paths = (path for split in splits for group in catalogue()["ud-ewt"].paths("ud-ewt", split) for path in group)
    texts = ("\n".join(line for _, line in TextFile.open(path).lines()) for path in paths)
    metadata = [sentence.metadata for text in texts for sentence in conllu.parse(text, fields=["id"])]
    ids = pd.Series([sentence["sent_id"] for sentence in metadata]).str
    return pd.DataFrame(
        {
            "text": [sentence["text"] for sentence in metadata],
            "genre": ids.partition("-")[0],
            "document": ids.rpartition("-")[0],
        }
    )


if __name__ == "__main__":
    makers = {maker.__name__: maker for maker in (genres, chats, lora)}
    parser = argparse.ArgumentParser(prog="python -m analyses.examples")
    parser.add_argument("name", choices=makers)
    makers[parser.parse_args().name](Path("runs/examples"))
