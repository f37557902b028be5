"""How much does a layer say about the token it started from, and about the next one? (Voita et al. 2019)"""

from typing import Any

import numpy as np

from repana.measures import jackknife
from repana.measures.clustering import kmeans
from repana.measures.information import entropy, mutual_information
from repana.report.charts import Chart, Panel
from repana.studies.study import BANDS, MORE_TEXT, Findings, Skip
from repana.studies.subject import Subject

CLUSTERS_PER_TYPE = 3
FEWEST_ROWS_PER_CLUSTER = 50
MOST_ROWS_PER_CLUSTER = 500  # the paper's 5 million states in 10,000 clusters
SATURATED = 0.99
_TYPE_COUNTS = (1000, 500, 200, 100, 50, 20, 10, 5)  # round numbers, so that like runs get like settings
_SHUFFLES = 3


def run(subject: Subject) -> Findings:
    types, clusters = _fit_settings(subject)
    common = subject.frequencies.index[:types]
    eligible = subject.ordinary[np.isin(subject.token_ids[subject.ordinary], common)]
    rows = subject.draw(eligible, MOST_ROWS_PER_CLUSTER * clusters, "information")
    if len(rows) < 2 * clusters:
        raise Skip(f"{clusters:,} clusters cannot be filled from {len(rows):,} tokens. Lower --clusters. {MORE_TEXT}")

    found = Findings()
    labels = {"input_token": subject.token_ids[rows]}
    if subject.stack.causal:
        following = subject.adjacent_ids(1)[rows]
        labels["next_token"] = np.where(np.isin(following, common), following, -1)
        if (labels["next_token"] >= 0).sum() < clusters:
            del labels["next_token"]
            found.omissions.append(f"the next token, as too few common tokens follow one another. {MORE_TEXT}")
    for layer in subject.track(subject.layers, "information"):
        clustering = kmeans(subject.states(layer, rows), clusters, subject.settings.seed)
        for measure, label in labels.items():
            known = label >= 0
            score = _score(
                subject, layer, measure, clustering.labels.numpy()[known], label[known], subject.groups[rows][known]
            )
            found.rows.append(score | {"types": types, "clusters": clusters, "clusters_used": clustering.clusters_used})

    if len(rows) < FEWEST_ROWS_PER_CLUSTER * clusters:
        found.warnings.append(
            f"{clusters:,} clusters hold only {len(rows) / clusters:.0f} tokens each, where {FEWEST_ROWS_PER_CLUSTER} "
            f"are advised, so much of the mutual information is bias. Lower --clusters or --types. {MORE_TEXT}"
        )
    sample = f"{len(rows):,} occurrences of the {types:,} commonest tokens, in {clusters:,} clusters"
    if "next_token" in labels:
        sample += f"; the next token is scored on the {(labels['next_token'] >= 0).sum():,} that one of those follows"
    found.charts.append(_chart([*labels], f"{sample}.{subject.scaling_note}"))
    return found


def _fit_settings(subject: Subject) -> tuple[int, int]:
    """The most types whose occurrences fill their clusters, unless the user chose."""
    occurrences = subject.frequencies.cumsum().to_numpy()
    types, clusters = subject.settings.types, subject.settings.clusters
    if types is None:
        candidates = [min(count, len(occurrences)) for count in _TYPE_COUNTS if len(occurrences)]
        needed = CLUSTERS_PER_TYPE * FEWEST_ROWS_PER_CLUSTER
        types = next((count for count in candidates if occurrences[count - 1] >= needed * count), None)
        if types is None:
            fewest = _TYPE_COUNTS[-1]
            raise Skip(
                f"The {fewest} commonest tokens occur {subject.frequencies[:fewest].sum():,} times, "
                f"and their clusters need {needed * fewest:,}. {MORE_TEXT}"
            )
    types = min(types, len(occurrences))
    if types < 2:
        raise Skip("The corpus has fewer than two kinds of token. Check that the tokenizer suits its language.")
    return types, clusters or CLUSTERS_PER_TYPE * types


def _score(
    subject: Subject, layer: int, measure: str, clusters: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> dict[str, Any]:
    replicates = jackknife.over_rows(mutual_information, groups, clusters, labels)
    rng = subject.rng("information shuffles")
    chance = float(np.mean([mutual_information(clusters, rng.permutation(labels)) for _ in range(_SHUFFLES)]))
    ceiling = entropy(labels)
    saturated = bool(replicates[0] >= SATURATED * ceiling)
    return subject.row(layer, measure, replicates, chance, len(labels), ceiling=ceiling, saturated=saturated)


def _chart(measures: list[str], sample: str) -> Chart:
    axis = "Mutual information (nats)"
    panels = [
        Panel("input_token", "Input token", axis),
        Panel("next_token", "Next token", axis),
        Panel("next_token", "Next token, above chance", "MI less chance (nats)", above_chance=True),
    ]
    return Chart(
        name="information",
        kind="curves",
        title="What each layer says about its token",
        panels=tuple(panel for panel in panels if panel.measure in measures),
        caption="Plug-in mutual information between a state's k-means cluster and a token. Chance is the same with the "
        f"tokens shuffled, and the ceiling is their entropy. {BANDS}",
        reading="A fall means that the layer groups its states less by which token they are, and more by something "
        "else. It does not mean that the token could not be recovered. Read each value against its chance level, which "
        "is far from zero, and compare only runs with the same numbers of types and clusters. An open marker is within "
        "1% of the ceiling, where differences cannot show; fewer --clusters bring it down.",
        sample=sample,
    )
