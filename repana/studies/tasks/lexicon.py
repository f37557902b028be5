"""Do words of one supersense lie together in the embedding table? (Levine et al. 2020)"""

import numpy as np
import torch

from repana.corpus.wordnet import SUPERSENSES, Lexicon, load_lexicon
from repana.extraction.tokenization.encoder import Encoder
from repana.measures import jackknife
from repana.measures.neighbours import nearest_others
from repana.results.charts import Chart, Panel
from repana.studies.base import Findings, Skip
from repana.studies.subject import Subject

NEIGHBOURS = 10
_FEWEST_WORDS, _MOST_WORDS = 100, 20_000
_SPARE = 20  # neighbours, in place of those that are forms of the same lemma


def run(subject: Subject) -> Findings:
    replay, lexicon = subject.replay, load_lexicon(subject.settings.wordnet)
    assert replay is not None
    if (table := replay.network.embeddings[replay.index]) is None:
        raise Skip("The model has no table of token embeddings.")
    words = _whole_words(replay.encoder, lexicon)
    ids = subject.draw(np.array([token for token in words if token < len(table)], int), _MOST_WORDS, "lexicon")
    if len(ids) < _FEWEST_WORDS:
        raise Skip(
            f"It needs {_FEWEST_WORDS} tokens that are English words of one supersense, and there are {len(ids)}."
        )
    senses = np.array([min(lexicon.allowed(words[token])) for token in ids])
    lemmas = [lexicon.lemmas(words[token].lower()) for token in ids]
    vectors = table[torch.from_numpy(ids)].detach().float().cpu()
    nearest = nearest_others(vectors - vectors.mean(0), NEIGHBOURS + _SPARE).numpy()
    kept = np.array([[lemmas[row].isdisjoint(lemmas[other]) for other in own] for row, own in enumerate(nearest)])
    queries, places = np.nonzero(kept & (kept.cumsum(1) <= NEIGHBOURS))
    others, parts = nearest[queries, places], np.array([name.partition(".")[0] for name in SUPERSENSES])[senses]
    # What permuting the labels within each part of speech gives on average.
    chances = np.zeros(len(ids))
    for own in (parts == part for part in np.unique(parts)):
        counts = np.bincount(senses[own])
        chances[own] = (counts * (counts - 1)).sum() / max(1, own.sum() * (own.sum() - 1))
    same, expected = senses[queries] == senses[others], chances[queries] * (parts[queries] == parts[others])
    groups, found = np.unique([min(own) for own in lemmas], return_inverse=True)[1] % jackknife.GROUPS, Findings()
    for group, own in {
        "all": queries >= 0,
        "nouns": parts[queries] == "noun",
        "verbs": parts[queries] == "verb",
    }.items():
        if (count := len(set(queries[own]))) >= _FEWEST_WORDS:
            pairs = groups[queries[own]], groups[others[own]]
            sums, counts = jackknife.over_listed_pairs(*pairs, same[own]), jackknife.over_listed_pairs(*pairs)
            found.rows.append(
                subject.row(0, "same_supersense", sums / counts, expected[own].mean(), count, group, (0, 1))
            )
    chart = Chart(
        name="lexicon",
        kind="dots",
        title="Supersenses in the embedding table",
        panels=(Panel("same_supersense", "Same supersense", "Share of neighbours", where=("site", "block")),),
        caption=f"Among whole-word tokens of one supersense: the share of the {NEIGHBOURS} nearest, by centred "
        "cosine and without forms of the same lemma, that have that supersense too. Chance permutes the labels within "
        f"each part of speech. Bars are 95% jackknife intervals over {jackknife.GROUPS} groups of lemmas.",
        reading="It uses no corpus and no context. Sense embeddings are left out, since they hold the labels.",
        sample=f"{len(ids):,} words.",
    )
    found.charts.append(chart)
    return found


def _whole_words(encoder: Encoder, lexicon: Lexicon) -> dict[int, str]:
    """The tokens that a word of one supersense becomes in running text."""
    tokenizer = encoder.tokenizer
    forms = dict.fromkeys(tokenizer.decode([token]).strip() for token in range(len(tokenizer)))
    words = [form for form in forms if form.isalpha() and len(lexicon.allowed(form)) == 1]
    before = len(tokenizer("a", add_special_tokens=False)["input_ids"])
    encoded = tokenizer([f"a {word}" for word in words], add_special_tokens=False)["input_ids"] if words else []
    return {ids[-1]: word for word, ids in zip(words, encoded, strict=True) if len(ids) == before + 1}
