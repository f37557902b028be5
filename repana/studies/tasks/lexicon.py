"""The `lexicon` study: whether words of one supersense are neighbours in the embedding table (Levine et al. 2020)."""

import numpy as np
import torch
from torch import Tensor

from repana.corpus.wordnet import SUPERSENSES, Lexicon, load_lexicon
from repana.extraction.tokenization.encoder import Encoder
from repana.measures import jackknife
from repana.measures.neighbours import nearest_others
from repana.results.about import About, Question
from repana.results.charts import Chart, Panel
from repana.studies.base import Findings, Skip, Study, reads_no_states
from repana.studies.options import SEED
from repana.studies.requirements import Need
from repana.studies.subject import Subject

NEIGHBOURS = 10
_MIN_WORDS = 100
_SPARE_NEIGHBOURS = 20  # they replace neighbours that are forms of the same lemma


def compute(subject: Subject) -> Findings:
    """Measure how often a word's nearest neighbours in the embedding table share its supersense."""
    replay, lexicon = subject.replay, load_lexicon(subject.options.wordnet)
    assert replay is not None
    if (table := replay.network.embeddings[replay.index]) is None:
        raise Skip("The model has no table of token embeddings.")
    words = _single_token_words(replay.encoder, lexicon)
    candidates = np.array([token for token in words if token < len(table)], int)
    ids = subject.draw(candidates, subject.budget.lexicon_words, "lexicon")
    if len(ids) < _MIN_WORDS:
        raise Skip(f"It needs {_MIN_WORDS} tokens that are English words of one supersense, and there are {len(ids)}.")
    senses = np.array([min(lexicon.allowed(words[token])) for token in ids])
    lemmas = [lexicon.lemmas(words[token].lower()) for token in ids]
    parts_of_speech = np.array([name.partition(".")[0] for name in SUPERSENSES])[senses]
    queries, neighbours = _neighbour_pairs(table[torch.from_numpy(ids)].detach().float().cpu(), lemmas)
    same_sense, same_part = (
        senses[queries] == senses[neighbours],
        parts_of_speech[queries] == parts_of_speech[neighbours],
    )
    expected = _chance_of_same_sense(senses, parts_of_speech)[queries] * same_part
    groups = np.unique([min(of_word) for of_word in lemmas], return_inverse=True)[1] % jackknife.GROUPS
    query_parts = parts_of_speech[queries]
    subsets = {"all": np.ones(len(queries), bool), "nouns": query_parts == "noun", "verbs": query_parts == "verb"}
    rows = []
    for name, mask in subsets.items():
        if (count := len(set(queries[mask]))) >= _MIN_WORDS:
            pairs = groups[queries[mask]], groups[neighbours[mask]]
            shares = jackknife.over_listed_pairs(*pairs, same_sense[mask]) / jackknife.over_listed_pairs(*pairs)
            rows.append(subject.row(0, "same_supersense", shares, expected[mask].mean(), count, name, (0, 1)))
    chart = Chart(
        name="lexicon",
        kind="dots",
        title="Supersenses in the embedding table",
        panels=(Panel("same_supersense", "Same supersense", "Share of neighbours", where=("site", "block")),),
        caption=f"For single-token words with one supersense: the share of the {NEIGHBOURS} nearest neighbours that "
        "have the same supersense. Neighbours are found by centred cosine, without forms of the same lemma. Chance "
        "permutes the labels within each part of speech. Bars are 95% jackknife intervals over "
        f"{jackknife.GROUPS} groups of lemmas.",
        reading="This uses no corpus and no context. Sense embeddings are left out, because they encode the labels.",
        sample=f"{len(ids):,} words.",
    )
    return Findings(rows, [chart])


def _neighbour_pairs(vectors: Tensor, lemmas: list[set[str]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each word and of its nearest neighbours that share no lemma with it, as two arrays."""
    nearest = nearest_others(vectors - vectors.mean(0), NEIGHBOURS + _SPARE_NEIGHBOURS).numpy()
    unrelated = np.array(
        [[lemmas[word].isdisjoint(lemmas[other]) for other in row] for word, row in enumerate(nearest)]
    )
    queries, ranks = np.nonzero(unrelated & (unrelated.cumsum(1) <= NEIGHBOURS))
    return queries, nearest[queries, ranks]


def _chance_of_same_sense(senses: np.ndarray, parts_of_speech: np.ndarray) -> np.ndarray:
    """Return, for each word, the probability that two random words of its part of speech share a supersense."""
    chances = np.zeros(len(senses))
    for mask in (parts_of_speech == part for part in np.unique(parts_of_speech)):
        counts = np.bincount(senses[mask])
        chances[mask] = (counts * (counts - 1)).sum() / max(1, mask.sum() * (mask.sum() - 1))
    return chances


def _single_token_words(encoder: Encoder, lexicon: Lexicon) -> dict[int, str]:
    """Return, by token id, the words that have one supersense and are a single token in running text."""
    tokenizer = encoder.tokenizer
    forms = dict.fromkeys(tokenizer.decode([token]).strip() for token in range(len(tokenizer)))
    words = [form for form in forms if form.isalpha() and len(lexicon.allowed(form)) == 1]
    prefix_length = len(tokenizer("a", add_special_tokens=False)["input_ids"])
    encoded = tokenizer([f"a {word}" for word in words], add_special_tokens=False)["input_ids"] if words else []
    return {ids[-1]: word for word, ids in zip(words, encoded, strict=True) if len(ids) == prefix_length + 1}


ABOUT = About(
    Question.TASKS,
    {
        ".*": "We tested whether neighbours in the embedding table share a WordNet supersense [@miller1995; "
        "@levine2020sensebert].",
    },
    (),
)
STUDY = Study(
    name="lexicon",
    compute=compute,
    version=1,
    reads=reads_no_states,
    order=160,
    needs={Need.LANGUAGE, Need.LIVE_MODEL},
    options=(*SEED, "wordnet"),
    default=False,
    about=ABOUT,
)
