"""Run `repana analyze` once for each published setting."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import repana
from analyses.experiment import EXPERIMENT, publish
from analyses.request import Request
from analyses.validation import inputs, resampling
from analyses.validation.published import CURVES, OUTLIER_MEASURES, OUTLIER_TABLE, SCORES
from repana.pipeline.reuse.ownership import store_folders

BERT_CASED, BERT_UNCASED = "google-bert/bert-base-cased", "google-bert/bert-base-uncased"
GPT2 = "openai-community/gpt2"
MINILM, MPNET = "sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2"
PRESETS = {
    "smoke": {"tokens": 2000, "pair_tokens": 1500, "words": 10},
    "small": {"tokens": 40_000, "pair_tokens": 0, "words": 300},
    "paper": {"tokens": 160_000, "pair_tokens": 0, "words": 3000},
}
_SENTENCES, _STSB, _TOKENIZER = "sts-sentences.txt", "stsb-all.csv", "spaceless-tokenizer"
_RESAMPLED = ("bert-cased", "gpt2-spaceless")


def conduct(request: Request, folder: Path) -> None:
    """Make every run, or resume it, and publish the rows that are compared."""
    EXPERIMENT.check_usable(folder, overwrite=False)
    sizes, files = PRESETS[request.preset], request.work / "inputs"
    inputs.write_sts_sentences(files / _SENTENCES)
    inputs.write_stsb_with_test_scores(files / _STSB)
    inputs.write_spaceless_tokenizer(GPT2, files / _TOKENIZER)
    tables, commands = {}, {}
    for name, checkpoint, options in _runs(files, sizes["tokens"], sizes["pair_tokens"]):
        run = repana.analyze(checkpoint, out=request.work / name, **options)
        tables[name], commands[name] = pd.concat(run.results.values()), _command(checkpoint, options, request.work)
        if name in _RESAMPLED:
            store = repana.open_store(next(iter(store_folders(run.path, run.record["stores"].values()))))
            tables[f"{name}-resampled"] = pd.DataFrame(resampling.mean_cosine_by_sentence(store))
    words = resampling.self_similarity_of_all_words(
        BERT_CASED, files / _SENTENCES, sizes["words"], request.work / "words"
    )
    tables["bert-cased-words"] = pd.DataFrame(words)
    results = {name: _compared_rows(name, table) for name, table in tables.items()}
    publish(folder, {"stamp": request.stamp, "commands": commands}, results)


def _runs(files: Path, tokens: int, pair_tokens: int) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield the name, checkpoint and options of each run."""
    sentences = {"corpus": files / _SENTENCES, "format": "lines"}
    # Ethayarajh measures every token, including GPT-2's first.
    cosines = sentences | {"only": "geometry,contextuality", "keep_sinks": True}
    yield "bert-cased", BERT_CASED, cosines | {"max_tokens": tokens}
    yield "gpt2-spaceless", GPT2, cosines | {"max_tokens": tokens // 2, "tokenizer": files / _TOKENIZER}
    yield "gpt2", GPT2, cosines | {"max_tokens": tokens // 2}
    pairs = {"corpus": "stsb:test", "only": "relatedness", "max_tokens": pair_tokens}
    yield "bert-stsb", BERT_UNCASED, pairs | {"whiten": 256}
    # A sample of all splits holds few scored pairs, so it must be larger.
    all_splits = {"corpus": files / _STSB, "max_tokens": 6 * pair_tokens, "layers": "1,final"}
    yield "bert-stsb-all", BERT_UNCASED, pairs | all_splits | {"whiten": 256}
    for name, corpus in {"stsb": "stsb:test", "sts13": "sts12-16:2013", "sts16": "sts12-16:2016"}.items():
        yield f"minilm-{name}", MINILM, pairs | {"corpus": corpus, "layers": "final"}
    yield "mpnet-stsb", MPNET, pairs | {"layers": "final"}
    yield OUTLIER_TABLE, BERT_UNCASED, sentences | {"only": "outliers", "max_tokens": tokens // 4}


def _compared_rows(name: str, table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of a table that some published value is compared with, without any text of the corpus."""
    queries = [f"({one.rows})" for one in (*CURVES, *SCORES) if name in one.tables.values()]
    rows = table.query(" or ".join(queries)) if queries else table[table["measure"].isin(OUTLIER_MEASURES)]
    return rows.drop(columns=["replicates", "token"], errors="ignore")


def _command(checkpoint: str, options: dict[str, Any], work: Path) -> str:
    """Return the command line that equals a call of `repana.analyze`, with paths relative to the folder of runs."""
    words = ["repana", "analyze", checkpoint]
    for name, value in options.items():
        words.append(f"--{name.replace('_', '-')}")
        if value is not True:
            words.append(value.relative_to(work).as_posix() if isinstance(value, Path) else str(value))
    return shlex.join(words)
