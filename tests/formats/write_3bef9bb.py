"""Record how the folder `3bef9bb/` was written. Only commit 3bef9bb can run this, and the folder is never rewritten.

PYTHONPATH=CHECKOUT_OF_3bef9bb python write_3bef9bb.py EMPTY_FOLDER
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

TRAINING = {"vocabulary": 262, "width": 4, "heads": 1, "layers": 1, "batch_tokens": 200, "warmup": 2, "device": "cpu"}
MLM = TRAINING | {"objective": "mlm", "corpus": "toy.txt", "steps": 4, "save_every": 2}
SENTENCE = "the old fox saw a light"


def write_inputs(hub_cache):
    """Write the corpora and a tiny BERT, and copy the BERT into a hub cache under the name toy/encoder."""
    from tests import support

    sentences = support.sentences(120)
    support.write(Path("toy.txt"), "\n".join(sentences) + "\n")
    support.write(Path("pairs.tsv"), "".join(f"{text}\t{text.upper()}\n" for text in sentences))
    support.write(Path("toy.conllu"), support.conllu(support.tagged_sentences(40)))
    support.write(Path("toy.stagged"), support.stagged(support.tagged_sentences(120, seed=1)))
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "max_position_embeddings": 32}
    support.save_checkpoint(Path("encoder"), vocab_size=len(support.tokenizer()), **sizes)
    repository, commit = hub_cache / "models--toy--encoder", "0" * 40
    shutil.copytree("encoder", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)


def write_stores():
    import repana

    pooled = repana.capture("encoder", "toy.conllu", "pooled-store", pool="mean,cls", store_dtype="float16")
    repana.analyze("encoder", "toy.conllu", "thin-run", only="geometry", thin=True)
    return {"pooled": pooled.layer(1, pool="mean")[3].tolist()}


def write_models():
    import torch
    import transformers
    from repana.workflows.train import train_recipe

    import repana
    from repana.training.recipe_file import recipe_of

    repana.train(out="trained", **MLM)
    train_recipe(recipe_of(None, MLM | {"out": "interrupted"}), False, until=2)
    binary = {"objective": "mt", "corpus": "pairs.tsv", "variant": "bmt-6", "decoder_layers": 1, "steps": 10}
    repana.export(repana.train(out="unpacked", **TRAINING | binary | {"width": 8}), "packed")
    shutil.rmtree("unpacked")

    tokenizer = transformers.AutoTokenizer.from_pretrained("encoder")
    batch = tokenizer(Path("toy.txt").read_text().splitlines(), padding=True, return_tensors="pt")
    converted = repana.separate_norms(transformers.AutoModel.from_pretrained("encoder"), "bn", "ln", batches=[batch])
    converted.save_pretrained("sepnorm")
    tokenizer.save_pretrained("sepnorm")

    outputs = {"translations": repana.translate("packed", [SENTENCE], beam=1).texts}
    with torch.no_grad(), tempfile.TemporaryDirectory() as scratch:
        for name in ("trained", "packed", "sepnorm"):
            outputs[name] = repana.capture(name, [SENTENCE], Path(scratch, name)).layer("final")[:2].tolist()
    return outputs


def write_supertagger():
    """The encoder is named as a hub model, so that the record holds no absolute path."""
    import repana
    from repana.cli import main
    from repana.tagging import supertagger

    supertagger.HIDDEN, supertagger.BATCH_WORDS = 32, 16
    corpora = ["--train", "toy.stagged", "--test", "toy.stagged"]
    assert main(["supertagger", "--encoder", "toy/encoder", *corpora, "--out", "supertagger"]) == 0
    with tempfile.TemporaryDirectory() as scratch:
        tagged = repana.annotate([SENTENCE], Path(scratch, "out.conllu"), tags="ccg", supertagger="supertagger")
        return {"supertags": [line.split("CCG=")[1] for line in tagged.read_text().splitlines() if "CCG=" in line]}


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(HF_HUB_CACHE=cache, HF_HUB_OFFLINE="1")
        write_inputs(Path(cache))
        expected = write_stores() | write_models() | write_supertagger()
    Path("expected.json").write_text(json.dumps(expected) + "\n")
    for pattern in ("*.png", "*.pdf", "*.html", ".lock", "pairs.tsv", "toy.stagged"):
        for path in Path().rglob(pattern):
            path.unlink()
