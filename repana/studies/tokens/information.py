"""The `information` study: how much a layer's states say about their token and the next one (Voita et al. 2019)."""

from collections.abc import Iterator

import numpy as np

from repana._utils.errors import option
from repana.measures.clustering import method_for
from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, Panel
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Skip, Study
from repana.studies.common.groups import token_classes, type_counts
from repana.studies.common.masking import mask_id
from repana.studies.options import TOKEN_OPTIONS
from repana.studies.phrases import bands, more_data, swapped_chance
from repana.studies.rows import Row
from repana.studies.subject import Subject
from repana.studies.tokens.cluster_scores import (
    AXIS,
    MIN_ROWS_PER_CLUSTER,
    ClusterSettings,
    method_caption,
    score_clusters,
)
from repana.studies.tokens.replaced_tokens import add_replaced_tokens
from repana.studies.tokens.token_variance import add_token_variance

CLUSTERS_PER_TYPE = 3
_TYPE_COUNTS = (1000, 500, 200, 100, 50, 20, 10, 5)  # round numbers, so that similar runs get the same settings
_METHOD_NOTES = {
    "lloyd": "",
    "nearby": " by k-means over nearby centroids",
    "split": " by split k-means",
    "minibatch": " by mini-batch k-means",
}


def compute(subject: Subject) -> Findings:
    """Cluster the states of frequent tokens in each layer, and score the clusters against the tokens."""
    if not subject.modality.has_token_types:
        return _score_token_labels(subject)
    types, clusters = choose_sizes(subject)
    frequent = type_counts(subject).index[:types]
    eligible, rows = sample_rows(subject, types, clusters)
    settings, findings = _cluster_settings(subject, len(rows), types, clusters), Findings()
    labels = {"input_token": subject.columns.token_ids[rows]}
    if subject.stack.causal:
        following = subject.columns.adjacent_ids(1)[rows]
        is_frequent = np.isin(following, frequent)
        if is_frequent.sum() >= clusters:
            labels["next_token"] = np.where(is_frequent, following, -1)
        else:
            findings.omissions.append(f"the next token, as too few frequent tokens follow one another. {more_data()}")
    findings.rows += _score_layers(subject, rows, labels, settings)
    findings.warnings += _warnings(subject, len(rows), settings)
    sample = f"{len(rows):,} occurrences of the {types:,} most frequent tokens, in {clusters:,} clusters"
    sample += _METHOD_NOTES[settings.method]
    if "next_token" in labels:
        scored = (labels["next_token"] >= 0).sum()
        sample += f"; the next token is scored on the {scored:,} that are followed by a frequent token"
    findings.charts.append(_chart(subject, list(labels), f"{sample}.{subject.states.scaling_note}"))
    add_token_variance(subject, rows, labels, settings, findings)
    if mask_id(subject) is not None:
        add_replaced_tokens(subject, eligible, frequent.to_numpy(), settings, findings)
    elif subject.store.manifest["model"]["kind"] == "masked":
        findings.omissions.append(
            "replaced tokens, which need the model. Analyse the checkpoint itself, not its store."
        )
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    yield StateRequest(subject.layers, sample_rows(subject, *choose_sizes(subject))[1])


def choose_sizes(subject: Subject) -> tuple[int, int]:
    """Choose the numbers of token types and of clusters.

    The user's choice comes first. Otherwise reuse the first model's number of types, so that curves are comparable, or
    take the most types whose clusters the corpus can fill.
    """
    frequencies, earlier = type_counts(subject), subject.context.earlier_rows
    occurrences, types = frequencies.cumsum().to_numpy(), subject.options.types
    if types is None and len(earlier):
        types = int(earlier["types"].iloc[0])
    if types is None:
        candidates = [min(count, len(occurrences)) for count in _TYPE_COUNTS if len(occurrences)]
        rows_per_type = CLUSTERS_PER_TYPE * MIN_ROWS_PER_CLUSTER
        types = next((count for count in candidates if occurrences[count - 1] >= rows_per_type * count), None)
        if types is None:
            fewest = _TYPE_COUNTS[-1]
            raise Skip(
                f"The {fewest} most frequent tokens occur {frequencies[:fewest].sum():,} times, "
                f"and their clusters need {rows_per_type * fewest:,}. {more_data()}"
            )
    types = min(types, len(occurrences))
    if types < 2:
        raise Skip("The corpus has fewer than two token types. Check that the tokenizer suits its language.")
    return types, subject.options.clusters or CLUSTERS_PER_TYPE * types


def sample_rows(subject: Subject, types: int, clusters: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the row numbers of the tokens of the `types` most frequent types, and the sample that is clustered."""
    is_frequent = np.isin(subject.columns.token_ids[subject.ordinary], type_counts(subject).index[:types])
    eligible = subject.ordinary[is_frequent]
    return eligible, subject.draw(eligible, subject.budget.tokens_per_cluster * clusters, "information")


def _cluster_settings(subject: Subject, num_rows: int, types: int, clusters: int) -> ClusterSettings:
    """Return the k-means settings, or raise `Skip` if there are fewer than two tokens for each cluster.

    The first model's method is reused, so that curves are comparable.
    """
    if num_rows < 2 * clusters:
        raise Skip(
            f"{clusters:,} clusters cannot be filled from {subject.modality.token.count(num_rows)}. "
            f"Lower {option('clusters')}. {more_data()}"
        )
    earlier = subject.context.earlier_rows
    if subject.options.kmeans is None and len(earlier):
        # Tables from before the `method` column existed were made by Lloyd's algorithm.
        method = str(earlier.reindex(columns=["method"]).fillna("lloyd")["method"].iloc[0])
    else:
        method = method_for(num_rows, clusters, subject.options.kmeans or "auto")
    return ClusterSettings(types, clusters, method)


def _score_layers(
    subject: Subject, rows: np.ndarray, labels: dict[str, np.ndarray], settings: ClusterSettings
) -> list[Row]:
    """Cluster the stored states of the rows in each layer, and score the clusters against each labelling."""
    if settings.method != "lloyd":  # the other methods stream the rows, which is fastest in their order on disk
        order = subject.stack.stored_order(rows)
        rows, labels = rows[order], {name: values[order] for name, values in labels.items()}

    def score_layer(layer: int) -> Iterator[Row]:
        return score_clusters(
            subject, layer, lambda indices: subject.states(layer, rows[indices]), rows, labels, settings
        )

    return subject.work.collect_rows(subject.layers, "information", score_layer)


def _warnings(subject: Subject, num_rows: int, settings: ClusterSettings) -> Iterator[str]:
    """Yield a warning if the clusters are too small."""
    if num_rows < MIN_ROWS_PER_CLUSTER * settings.clusters:
        yield (
            f"{settings.clusters:,} clusters hold only {num_rows / settings.clusters:.0f} tokens each, and "
            f"{MIN_ROWS_PER_CLUSTER} are recommended, so much of the mutual information is bias. "
            f"Lower {option('clusters')} or {option('types')}. {more_data()}"
        )


def _score_token_labels(subject: Subject) -> Findings:
    """For tokens without types, such as patches, score clusters against the modality's labels and the class."""
    token, example = subject.modality.token, subject.modality.example
    token_labels = subject.modality.token_labels(subject.tokens)
    labels = {label.measure: label.codes for label in token_labels}
    titles = {label.measure: label.title.capitalize() for label in token_labels} | {"class": "Class"}
    if (classes := token_classes(subject)) is not None:
        labels["class"] = classes
    if not labels:
        raise Skip(f"The corpus has no labels. {subject.modality.missing_label_hint()}")
    types = int(max(map(np.max, labels.values()))) + 1
    fillable = len(subject.ordinary) // MIN_ROWS_PER_CLUSTER
    clusters = subject.options.clusters or max(2, min(CLUSTERS_PER_TYPE * types, fillable))
    rows = subject.draw(subject.ordinary, subject.budget.tokens_per_cluster * clusters, "information")
    settings = _cluster_settings(subject, len(rows), types, clusters)
    chart = Chart(
        name="information",
        kind="curves",
        title=f"What {token.with_article}'s state says about its labels",
        panels=tuple(Panel(measure, titles[measure], AXIS) for measure in labels),
        caption="Plug-in mutual information between a state's k-means cluster and a label. "
        f"{swapped_chance(subject.modality)} The ceiling is the labels' entropy. {bands(subject.modality)}",
        reading=f"A rise means that the layer groups its {token.plural} more by that label. With few {example.plural}, "
        f"clusters that follow single {example.plural} appear to encode the class, so compare with the chance level.",
        sample=f"{token.count(len(rows))} in {clusters:,} clusters{_METHOD_NOTES[settings.method]}."
        f"{subject.states.scaling_note}",
    )
    sampled = {measure: codes[rows] for measure, codes in labels.items()}
    return Findings(_score_layers(subject, rows, sampled, settings), [chart])


def _chart(subject: Subject, measures: list[str], sample: str) -> Chart:
    """Return the chart of the input token and, for a causal model, the next token."""
    panels = [
        Panel("input_token", "Input token", AXIS),
        Panel("next_token", "Next token", AXIS),
        Panel("next_token", "Next token, above chance", "MI minus chance (nats)", above_chance=True),
    ]
    return Chart(
        name="information",
        kind="curves",
        title="What each layer says about its token",
        panels=tuple(panel for panel in panels if panel.measure in measures),
        caption=method_caption(subject),
        reading="A drop means that the layer groups its states less by token identity and more by something else. It "
        "does not mean that the token could not be recovered. Compare each value with its chance level, which is far "
        "from zero, and compare only runs with the same numbers of types and clusters. An open marker is within 1% of "
        "the ceiling, where differences cannot show. The share of variance has no such limit.",
        sample=sample,
    )


ABOUT = About(
    Question.TOKENS,
    {
        "input_token|next_token": "Following @voita2019, we clustered each layer's token states with k-means "
        "[@arthur2007], and estimated the mutual information between cluster and token.",
        "(?!input_|next_|replacement_|original_).*": "We clustered each layer's states with k-means "
        "[@arthur2007], and estimated the mutual information between cluster and label [@voita2019].",
        "replacement_token": "In masked models, we also replaced tokens at random, and estimated the information "
        "about the replacement and the original.",
        "input_variance": "We also measured the adjusted share of variance that the token explains.",
    },
    (
        Headline(
            "input_token",
            "trend",
            "Token identity {trend}",
            "information about the input token (nats)",
            20,
            verbs=("grows", "fades"),
        ),
        Headline(
            "next_variance",
            "layers",
            "The next token shapes the states most at {highest}",
            "variance explained by the next token",
            76,
        ),
        Headline(
            "original_token",
            "trend",
            "Information about a replaced token {trend}",
            "information about the original (nats)",
            58,
            verbs=("grows", "fades"),
        ),
    ),
)
STUDY = Study(
    name="information",
    compute=compute,
    version=3,
    order=80,
    every_site=True,
    uses_model=True,
    options=(*TOKEN_OPTIONS, "types", "clusters", "kmeans"),
    options_without_words=("label",),
    reads=reads,
    matches_first_model=True,
    about=ABOUT,
)
