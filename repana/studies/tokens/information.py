"""How much does a layer say about the token it started from, and about the next one? (Voita et al. 2019)"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from repana.measures.clustering import method_for
from repana.modalities.feeds import REGION
from repana.results.charts import Chart, Panel
from repana.store.thinning import Reading
from repana.studies.base import BANDS, MORE_TEXT, Findings, Skip
from repana.studies.common.groups import token_classes
from repana.studies.subject import Row, Subject
from repana.studies.tokens.cluster_scores import AXIS, FEWEST_ROWS_PER_CLUSTER, METHOD, score
from repana.studies.tokens.replaced_tokens import add_replaced_tokens

CLUSTERS_PER_TYPE = 3
MOST_ROWS_PER_CLUSTER = 500  # the paper's 5 million states in 10,000 clusters
_TYPE_COUNTS = (1000, 500, 200, 100, 50, 20, 10, 5)  # round numbers, so that like runs get like settings
_METHOD_NOTES = {"lloyd": "", "split": " by split k-means", "minibatch": " by mini-batch k-means"}


def run(subject: Subject) -> Findings:
    if subject.domain == "images":
        return _of_patches(subject)
    types, clusters = fit_settings(subject)
    common = subject.frequencies.index[:types]
    eligible, rows = sampled_rows(subject, types, clusters)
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
    settings: dict[str, Any] = {"types": types, "clusters": clusters, "method": _method(subject, len(rows), clusters)}
    found.rows += _of_stored(subject, rows, labels, settings)

    if len(rows) < FEWEST_ROWS_PER_CLUSTER * clusters:
        found.warnings.append(
            f"{clusters:,} clusters hold only {len(rows) / clusters:.0f} tokens each, where {FEWEST_ROWS_PER_CLUSTER} "
            f"are advised, so much of the mutual information is bias. Lower --clusters or --types. {MORE_TEXT}"
        )
    if settings["method"] == "split" and subject.settings.kmeans is None:
        found.warnings.append(
            "So many states are clustered by split k-means, which finds less information than Lloyd's algorithm, "
            "most of all in the top layers. Confirm a small step or difference with --kmeans lloyd."
        )
    sample = f"{len(rows):,} occurrences of the {types:,} commonest tokens, in {clusters:,} clusters"
    sample += _METHOD_NOTES[settings["method"]]
    if "next_token" in labels:
        sample += f"; the next token is scored on the {(labels['next_token'] >= 0).sum():,} that one of those follows"
    found.charts.append(_chart([*labels], f"{sample}.{subject.scaling_note}"))
    if subject.replay is not None and subject.replay.mask_id is not None:
        add_replaced_tokens(subject, subject.replay, eligible, common.to_numpy(), settings, found)
    elif subject.store.manifest["model"]["kind"] == "masked":
        found.omissions.append("replaced tokens, which need the model. Analyse the checkpoint itself, not its store.")
    return found


def reads(subject: Subject) -> Iterator[Reading]:
    yield Reading(subject.layers, sampled_rows(subject, *fit_settings(subject))[1])


def sampled_rows(subject: Subject, types: int, clusters: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the commonest types, and those of them that are clustered."""
    eligible = subject.ordinary[np.isin(subject.token_ids[subject.ordinary], subject.frequencies.index[:types])]
    return eligible, subject.draw(eligible, MOST_ROWS_PER_CLUSTER * clusters, "information")


def _of_patches(subject: Subject) -> Findings:
    """A patch has no type, so the clusters are scored against its ninth of the image, and the image's class."""
    labels = {REGION: pd.factorize(subject.tokens[REGION])[0]}
    labels |= {} if (classes := token_classes(subject)) is None else {"class": classes}
    types = int(max(map(np.max, labels.values()))) + 1
    clusters = subject.settings.clusters or max(
        2, min(CLUSTERS_PER_TYPE * types, len(subject.ordinary) // FEWEST_ROWS_PER_CLUSTER)
    )
    rows = subject.draw(subject.ordinary, MOST_ROWS_PER_CLUSTER * clusters, "information")
    if len(rows) < 2 * clusters:
        raise Skip(f"{clusters:,} clusters cannot be filled from {len(rows):,} patches. Lower --clusters. {MORE_TEXT}")
    method = _method(subject, len(rows), clusters)
    chart = Chart(
        name="information",
        kind="curves",
        title="What a patch's state says about its place and its image",
        panels=tuple(Panel(name, {REGION: "Ninth of the image", "class": "Class"}[name], AXIS) for name in labels),
        caption="Plug-in mutual information between a state's k-means cluster and a label. Chance is the same with the "
        f"labels shuffled, a class among whole images, and the ceiling is their entropy. {BANDS}",
        reading="A rise means that the layer groups its patches more by that label. With few images, clusters that "
        "follow single images seem to know their class, so read it against its chance level.",
        sample=f"{len(rows):,} patches in {clusters:,} clusters{_METHOD_NOTES[method]}.{subject.scaling_note}",
    )
    own = {name: values[rows] for name, values in labels.items()}
    return Findings(_of_stored(subject, rows, own, {"types": types, "clusters": clusters, "method": method}), [chart])


def _of_stored(
    subject: Subject, rows: np.ndarray, labels: dict[str, np.ndarray], settings: dict[str, Any]
) -> list[Row]:
    if settings["method"] != "lloyd":  # the others read the rows in turn, a piece at a time
        order = subject.stack.stored_order(rows)
        rows, labels = rows[order], {name: values[order] for name, values in labels.items()}

    def of_layer(layer: int) -> Iterator[Row]:
        return score(subject, layer, lambda places: subject.states(layer, rows[places]), rows, labels, settings)

    return subject.rows_of_each(subject.layers, "information", of_layer)


def _method(subject: Subject, rows: int, clusters: int) -> str:
    """The first model's, since the methods' values differ a little. A table that names none was made by Lloyd's."""
    if subject.settings.kmeans is None and len(subject.earlier_rows):
        return str(subject.earlier_rows.reindex(columns=["method"]).fillna("lloyd")["method"].iloc[0])
    return method_for(rows, clusters, subject.settings.kmeans or "auto")


def fit_settings(subject: Subject) -> tuple[int, int]:
    """The user's choice, or the first model's so that curves compare, or the most types that fill their clusters."""
    occurrences = subject.frequencies.cumsum().to_numpy()
    types, clusters = subject.settings.types, subject.settings.clusters
    if types is None and len(subject.earlier_rows):
        types = int(subject.earlier_rows["types"].iloc[0])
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


def _chart(measures: list[str], sample: str) -> Chart:
    panels = [
        Panel("input_token", "Input token", AXIS),
        Panel("next_token", "Next token", AXIS),
        Panel("next_token", "Next token, above chance", "MI less chance (nats)", above_chance=True),
    ]
    return Chart(
        name="information",
        kind="curves",
        title="What each layer says about its token",
        panels=tuple(panel for panel in panels if panel.measure in measures),
        caption=METHOD,
        reading="A fall means that the layer groups its states less by which token they are, and more by something "
        "else. It does not mean that the token could not be recovered. Read each value against its chance level, which "
        "is far from zero, and compare only runs with the same numbers of types and clusters. An open marker is within "
        "1% of the ceiling, where differences cannot show; fewer --clusters bring it down.",
        sample=sample,
    )
