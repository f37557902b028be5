"""Test the claims of Voita, Sennrich and Titov (2019) on three pretrained models, one for each objective.

The models also differ in data, size and tokenizer, so this is an observation and not a controlled experiment.
"""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import repana
from analyses.claims import (
    Claim,
    Curves,
    above,
    against_matched_null,
    all_of,
    descending,
    dips,
    falls,
    never_rises,
    peaks,
    rises,
    write_claims,
)
from analyses.request import Request
from repana._utils.files import locked
from repana.report.figure_files import write_figures
from repana.results.run import RUN, Run

LM, MLM, MT = "GPT-2 (LM)", "BERT (MLM)", "T5 (stand-in for MT)"
CHECKPOINTS: dict[str, Any] = {
    LM: "openai-community/gpt2",
    MLM: "google-bert/bert-base-cased",
    MT: "google-t5/t5-small",
}
STUDIES = "information,change,neighbours,geometry,influence,projection,probes,similarity"
PRESETS: dict[str, dict[str, Any]] = {
    "smoke": {"corpus": "ud-ewt:dev", "max_tokens": 3000, "layers": "0-2", "only": "information,change"},
    "small": {"corpus": "ud-ewt", "max_tokens": 50_000},
    "paper": {"corpus": "books", "max_tokens": 0, "types": 1000, "clusters": 10_000, "store_dtype": "float16"},
}


def compute(request: Request, folder: Path) -> None:
    """Compare the models, and copy the run's record and tables (not its states or corpus excerpts) to `folder`."""
    RUN.check_usable(folder, overwrite=False)
    options: Any = {"only": STUDIES} | PRESETS[request.preset]
    run = repana.compare(CHECKPOINTS, out=request.work, **options)
    with locked(folder):
        RUN.write(folder, {**run.record, "stamp": request.stamp})
        for part in ("results", "replicates", "figures"):
            shutil.rmtree(folder / part, ignore_errors=True)
        shutil.copytree(run.path / "results", folder / "results")
        shutil.copytree(run.path / "replicates", folder / "replicates", ignore=shutil.ignore_patterns("geometry-*"))


def curves_of(run: Run) -> Curves:
    """Return a run's curves, with the replicates that paired tests need."""
    return Curves({study: run.table_with_replicates(study) for study in run.results})


def redraw(folder: Path) -> None:
    """Redraw the figures and recompute the verdicts from the tables in `folder`."""
    run = repana.open_run(folder)
    write_figures(run)
    write_claims(folder / "claims.csv", claims(curves_of(run)))


def claims(curve: Curves) -> Iterator[Claim]:
    """Yield every claim that is tested on the pretrained models."""
    yield from _information_claims(curve)
    yield from _claims_across_models(curve)
    for model in (LM, MLM, MT):
        yield from _claims_within_model(curve, model)


def _information_claims(curve: Curves) -> Iterator[Claim]:
    """Yield the claims about mutual information with the input and output tokens."""
    figure = "information"
    yield Claim(f"{LM} never regains the input token", figure, lambda: never_rises(curve(LM, "input_token"), grace=2))
    yield Claim(f"{MT} never regains the input token", figure, lambda: never_rises(curve(MT, "input_token"), grace=2))
    yield Claim(f"{MLM} loses the input token, then regains it", figure, lambda: dips(curve(MLM, "input_token")))
    yield Claim(f"{LM} gains the next token", figure, lambda: rises(curve(LM, "next_token", minus_chance=True)))
    figure = "information_replaced"
    yield Claim(f"{MLM} loses a replacement", figure, lambda: falls(curve(MLM, "replacement_token")))
    yield Claim(f"{MLM} gains the original", figure, lambda: rises(curve(MLM, "original_token")))
    yield Claim(
        f"{MLM} ends with more of the original than of the replacement",
        figure,
        lambda: above(curve(MLM, "original_token")[-1], curve(MLM, "replacement_token")[-1]),
    )


def _claims_across_models(curve: Curves) -> Iterator[Claim]:
    """Yield the claims about how the objectives differ in change and in neighbours."""
    yield Claim(f"{MT} changes less and less with depth", "change", lambda: never_rises(curve(MT, "pwcca_distance")))
    yield Claim(
        f"{MLM} changes more again in its last block", "change", lambda: rises(curve(MLM, "pwcca_distance")[-2:])
    )
    yield Claim(
        "At the top, token identity is MLM > MT > LM",
        "neighbours_identity",
        lambda: descending(*(curve(model, "token_identity")[-1] for model in (MLM, MT, LM))),
    )
    figure = "neighbours_context"
    yield Claim(f"{LM} holds the left token best at an inner layer", figure, lambda: peaks(curve(LM, "left_token")[1:]))
    yield Claim(f"{LM} gains the right token", figure, lambda: rises(curve(LM, "right_token")[1:]))


def _claims_within_model(curve: Curves, model: str) -> Iterator[Claim]:
    """Yield the claims that apply to every model. The paper's layers 1 and 3 of 6 become the first and middle."""
    yield Claim(f"{model} loses position", "neighbours_context", lambda: rises(curve(model, "position")[1:]))
    yield from against_matched_null(partial(_change_by_group, curve, model))
    yield Claim(
        f"{model} is influenced more by rare tokens than by frequent ones, in layer 1",
        "influence_by_frequency",
        lambda: descending(*(curve(model, "influence", curve.bands(model)[end])[0] for end in (-1, 0))),
    )
    yield Claim(
        f"{model} is influenced more by nouns than by determiners and punctuation, in layer 1",
        "influence_by_pos",
        lambda: all_of(
            above(*(curve(model, "influence", tag)[0] for tag in ("NOUN", other))) for other in ("DET", "PUNCT")
        ),
    )


def _change_by_group(curve: Curves, model: str, measure: str) -> Iterator[Claim]:
    """Yield the claims about which tokens a model changes most."""
    yield Claim(
        f"{model} changes frequent tokens more than rare ones, in the middle",
        "change_by_frequency",
        lambda: descending(*(curve.middle(model, measure, curve.bands(model)[end]) for end in (0, -1))),
    )
    yield Claim(
        f"{model} changes function words more than nouns and adjectives, in the middle",
        "change_by_pos",
        lambda: all_of(
            above(*(curve.middle(model, measure, tag) for tag in (function, content)))
            for function in ("ADP", "DET")
            for content in ("NOUN", "ADJ")
        ),
    )
