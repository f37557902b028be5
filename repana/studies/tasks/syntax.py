"""The `syntax` study: how well each layer holds dependency trees, by a structural probe (Hewitt and Manning 2019)."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from repana._utils.errors import option
from repana.measures import jackknife
from repana.measures.syntax.probe import RANK, Parsed, fit_probe, predict_distances
from repana.measures.syntax.trees import (
    SPEARMAN_LENGTHS,
    arcs_found,
    distance_spearman,
    gold_arcs,
    mean_over_lengths,
    spanning_arcs,
)
from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, Panel
from repana.store.layout import HEAD_INDEX
from repana.store.sites import Layer
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Skip, Study
from repana.studies.common.models import sinks_column
from repana.studies.common.sentences import mark_ties
from repana.studies.common.trees import Trees, read_trees
from repana.studies.common.words import describe_words, subword_rows, word_states
from repana.studies.options import TOKEN_OPTIONS
from repana.studies.phrases import bands, more_data
from repana.studies.requirements import TOKEN_LAYERS, Cost, Need
from repana.studies.rows import Row, layer_of
from repana.studies.subject import Subject

MIN_SENTENCES = 100
_BOUNDS = {"uuas": (0, 1), "distance_spearman": (-1, 1)}
_MANY_FAULTY = 0.1
_DRAWN_SENTENCES = 3
_DRAWN_LENGTHS = (8, 14)  # words: enough for some structure, and few enough for the width of a page


class _Sample(NamedTuple):
    """The three parts of the sentences that have a tree, and the number of sentences that have none."""

    training: Trees
    validation: Trees
    test: Trees
    faulty: int


class _Score(NamedTuple):
    """A measure's jackknife replicates, and the number of arcs or sentences behind them."""

    replicates: np.ndarray
    n: int


def compute(subject: Subject) -> Findings:
    """Fit a structural probe to every layer, and score its trees on held-out sentences."""
    sample = _draw_sample(subject)
    test, drawn, shared = sample.test, _sentences_to_draw(subject, sample.test), sinks_column(subject)
    chain = _scores(subject, test, [np.abs(places - places[:, None]) for places in test.column("word_index")])

    def score_layer(layer: Layer) -> Iterator[Row]:
        training, validation, tested = (
            Parsed(word_states(subject, layer, part.words).to(subject.states.device), part.distances)
            for part in (sample.training, sample.validation, test)
        )
        predicted = predict_distances(fit_probe(training, validation, subject.rng("syntax probe")), tested)
        for measure, score in _scores(subject, test, predicted).items():
            chance = chain[measure].replicates[0]
            yield subject.row(layer, measure, score.replicates, chance, score.n, bounds=_BOUNDS[measure], **shared)
        for index in drawn:
            yield from _tree_rows(subject, layer, test, index, predicted[index])

    rows = subject.work.collect_rows(subject.sites, "syntax", score_layer)
    best = layer_of(max((row for row in rows if row["measure"] == "uuas"), key=lambda row: row["value"]))
    findings = Findings(mark_ties([row for row in rows if row["measure"] in _BOUNDS]))
    findings.rows += [row for row in rows if row["measure"] == "sentence_uuas" and layer_of(row) == best]
    findings.charts = [_layers_chart(subject, sample, list(chain)), *([_trees_chart()] if drawn else [])]
    if "distance_spearman" not in chain:
        findings.omissions.append("distance_spearman. It needs sentences of 5 to 50 words. Use longer ones.")
    if sample.faulty > _MANY_FAULTY * (sample.faulty + sum(map(len, sample[:3]))):
        findings.warnings.append(f"{_faulty_note(sample.faulty)} The rest may be shorter and easier.")
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    for part in _draw_sample(subject)[:3]:
        yield StateRequest(subject.sites, subword_rows(part.words))


def _draw_sample(subject: Subject) -> _Sample:
    """Draw sentences, and split them 7 : 1 : 2. Raise `Skip` if there are too few trees."""
    if subject.store.manifest["corpus"].get("context"):
        raise Skip(f"Windows of running text cut through the trees. Run it without {option('context')}.")
    if not subject.columns.is_first_stack:
        raise Skip("Only the source sentences have trees, so it is measured on the encoder.")
    if not subject.columns.has_tags(HEAD_INDEX):
        raise Skip(
            "These states were saved without the treebank's heads, as older releases did. "
            f"Capture them again, with another {option('out')}, or with {option('overwrite', True)}."
        )
    trees, faulty = read_trees(subject, subject.budget.syntax_words, "syntax")
    # The split is drawn for all sentences, so that models whose tokenizers lose different ones still share it.
    tenth = subject.rng("syntax split").permutation(len(subject.store.sentences))[trees.sentences] % 10
    sample = _Sample(trees.select(tenth > 2), trees.select(tenth == 2), trees.select(tenth < 2), faulty)
    if len(trees) < MIN_SENTENCES or not all(map(len, sample[:3])):
        raise Skip(
            f"The probe needs {MIN_SENTENCES} sentences with a tree of two words or more, and there are {len(trees)}. "
            f"{_faulty_note(faulty) + ' ' if faulty else ''}{more_data()}"
        )
    if not _count_arcs(sample.test).any():
        raise Skip("The test sentences have no arc between words that are not punctuation. Check the UPOS column.")
    return sample


def _faulty_note(count: int) -> str:
    """Return a sentence on the sentences that were left out for lack of a tree."""
    return (
        f"{count:,} {'sentence is' if count == 1 else 'sentences are'} left out for lack of a tree: a head is missing "
        f"or in a cycle, or the tokenizer merged it into another word, or {option('max_length')} cut it off."
    )


def _count_arcs(trees: Trees) -> np.ndarray:
    """Return the number of gold arcs that are scored in each sentence."""
    pairs = zip(trees.distances, trees.column("punctuation"), strict=True)
    return np.array([len(gold_arcs(gold, ~punctuation)) for gold, punctuation in pairs])


def _scores(subject: Subject, test: Trees, predicted: Sequence[np.ndarray]) -> dict[str, _Score]:
    """Score predicted distances. The correlation is left out if too few sentences have a length that it is for."""
    groups, arcs = subject.sampler.example_groups[test.sentences], _count_arcs(test)
    found = np.array(list(map(arcs_found, predicted, test.distances, (~marks for marks in test.column("punctuation")))))
    scored = arcs > 0
    shares = jackknife.over_rows(lambda a, b: a.sum() / b.sum(), groups[scored], found[scored], arcs[scored])
    scores = {"uuas": _Score(shares, arcs.sum())}
    lengths = np.array([len(gold) for gold in test.distances])
    chosen = np.flatnonzero(np.isin(lengths, SPEARMAN_LENGTHS))
    if len(np.unique(groups[chosen])) > 2:
        correlations = np.array(
            [distance_spearman(predicted[index], test.distances[index]) for index in chosen.tolist()]
        )
        replicates = jackknife.over_rows(mean_over_lengths, groups[chosen], correlations, lengths[chosen])
        scores["distance_spearman"] = _Score(replicates, len(chosen))
    return scores


def _sentences_to_draw(subject: Subject, test: Trees) -> list[int]:
    """Choose test sentences at random among those of a length that suits a figure. Return their places in `test`."""
    lengths, (shortest, longest) = np.array([len(gold) for gold in test.distances]), _DRAWN_LENGTHS
    lots = subject.rng("syntax examples").permutation(len(subject.store.sentences))[test.sentences]
    drawable = (lengths <= longest) & (_count_arcs(test) > 1)
    return [int(index) for index in np.lexsort([lots, lengths < shortest]) if drawable[index]][:_DRAWN_SENTENCES]


def _tree_rows(subject: Subject, layer: Layer, test: Trees, index: int, predicted: np.ndarray) -> Iterator[Row]:
    """Yield a row for each word of one test sentence, with the later words that it has gold and predicted arcs to."""
    words, gold = test.words[test.words["sentence"] == test.sentences[index]], test.distances[index]
    places, scored = words["word_index"].to_numpy(), ~words["punctuation"].to_numpy()
    arcs = {"gold_arcs": gold_arcs(gold, scored), "predicted_arcs": spanning_arcs(predicted, scored)}
    count = len(arcs["gold_arcs"])
    value, chance = (arcs_found(one, gold, scored) / count for one in (predicted, np.abs(places - places[:, None])))
    for number, word in enumerate(words["word"]):
        cells: Row = {"sentence": int(test.sentences[index]), "word_index": int(places[number]), "word": word}
        cells |= {name: str(places[own[own[:, 0] == number, 1]].tolist()) for name, own in arcs.items()}
        yield subject.row(layer, "sentence_uuas", [value], chance, count, **cells)


def _layers_chart(subject: Subject, sample: _Sample, measures: Sequence[str]) -> Chart:
    """Return the chart of the scores by layer."""
    panels = (
        Panel("uuas", "Arcs recovered", "UUAS (share of gold arcs)"),
        Panel("distance_spearman", "Tree distances", "Spearman correlation"),
    )
    left_out = f" {_faulty_note(sample.faulty)}" if sample.faulty else ""
    return Chart(
        name="syntax",
        kind="best_layer",
        title="Which layer holds the dependency tree",
        panels=tuple(panel for panel in panels if panel.measure in measures),
        caption="A structural probe on held-out sentences. UUAS is the share of the gold arcs, without direction or "
        "punctuation, that are in the minimum spanning tree of the predicted distances. The correlation is averaged "
        f"over sentence lengths from 5 to 50. Chance is the chain of adjacent words. {bands(subject.modality)}",
        reading="A layer above the chain holds structure beyond word order, in a form that a linear map can read. That "
        "does not show that the model uses it. Scores rise with more training sentences, so compare at equal sizes.",
        sample=f"Rank {min(RANK, subject.stack.width)}, fitted on {len(sample.training):,} sentences "
        f"({describe_words(subject, len(sample.training.words))}), stopped on {len(sample.validation):,} and tested on "
        f"{len(sample.test):,}.{left_out}",
    )


def _trees_chart() -> Chart:
    """Return the chart of a few test sentences' trees."""
    return Chart(
        name="syntax_trees",
        kind="trees",
        title="Predicted and gold trees",
        panels=(Panel("sentence_uuas", "Example trees", "UUAS"),),
        caption="Test sentences of up to 14 words, chosen at random. The gold arcs are above the words, and those of "
        "the layer with the highest UUAS are below. Punctuation has no arcs, and attention sinks are not shown.",
        reading="The trees show which kinds of error the probe makes. Short sentences are easier than the average.",
    )


ABOUT = About(
    Question.TASKS,
    {
        ".*": "We fitted a structural probe [@hewitt2019structural] to each layer, and scored its trees on "
        "held-out sentences.",
    },
    (Headline("uuas", "best", "recovering dependency trees", "arcs recovered (UUAS)", 10),),
)
STUDY = Study(
    name="syntax",
    compute=compute,
    version=1,
    order=145,
    every_site=True,
    needs={*TOKEN_LAYERS, Need.LANGUAGE, Need.TREES},
    options=(*TOKEN_OPTIONS, "subwords"),
    reads=reads,
    cost=Cost.HIGH,
    default=False,
    about=ABOUT,
)
