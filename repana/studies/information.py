"""How much does a layer say about the token it started from, and about the next one? (Voita et al. 2019)"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from repana.files import scratch
from repana.measures.clustering import Read, cluster, method_for
from repana.measures.information import entropy, mutual_information
from repana.report.charts import Chart, Panel
from repana.states.feeds import REGION
from repana.states.replay import Replay
from repana.states.spill import Spill
from repana.states.thinning import Reading
from repana.studies.groups import token_classes
from repana.studies.study import BANDS, MORE_TEXT, Findings, Skip
from repana.studies.subject import Row, Subject

CLUSTERS_PER_TYPE = 3
FEWEST_ROWS_PER_CLUSTER = 50
MOST_ROWS_PER_CLUSTER = 500  # the paper's 5 million states in 10,000 clusters
SATURATED = 0.99
_TYPE_COUNTS = (1000, 500, 200, 100, 50, 20, 10, 5)  # round numbers, so that like runs get like settings
REPLACED_SHARE = 0.15
_SHUFFLES = 3
_PIECE_ROWS = 8192
_METHOD_NOTES = {"lloyd": "", "split": " by split k-means", "minibatch": " by mini-batch k-means"}
_AXIS = "Mutual information (nats)"
_METHOD = (
    "Plug-in mutual information between a state's k-means cluster and a token. Chance is the same with the tokens "
    f"shuffled, and the ceiling is their entropy. {BANDS}"
)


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
    sample = f"{len(rows):,} occurrences of the {types:,} commonest tokens, in {clusters:,} clusters"
    sample += _METHOD_NOTES[settings["method"]]
    if "next_token" in labels:
        sample += f"; the next token is scored on the {(labels['next_token'] >= 0).sum():,} that one of those follows"
    found.charts.append(_chart([*labels], f"{sample}.{subject.scaling_note}"))
    if subject.replay is not None and subject.replay.mask_id is not None:
        _replaced_tokens(subject, subject.replay, eligible, common.to_numpy(), settings, found)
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
        panels=tuple(Panel(name, {REGION: "Ninth of the image", "class": "Class"}[name], _AXIS) for name in labels),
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
        return _score(subject, layer, lambda places: subject.states(layer, rows[places]), rows, labels, settings)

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


def _replaced_tokens(
    subject: Subject,
    replay: Replay,
    eligible: np.ndarray,
    common: np.ndarray,
    settings: dict[str, Any],
    found: Findings,
) -> None:
    """Swaps common tokens for others at random, and scores the swapped places against both the new and the old."""
    rng, per_pass = subject.rng("replaced tokens"), round(REPLACED_SHARE * len(eligible))
    wanted = FEWEST_ROWS_PER_CLUSTER * settings["clusters"]
    # No place is swapped twice, and in a large corpus one pass over some of the sentences is enough.
    if per_pass > wanted:
        turn = rng.permutation(len(subject.store.sentences))[subject.tokens["sentence"].to_numpy()[eligible]]
        eligible, per_pass = eligible[np.argsort(turn, kind="stable")][: round(wanted / REPLACED_SHARE)], wanted
    rows = rng.permutation(eligible)[:wanted]
    if len(rows) < 2 * settings["clusters"] or not per_pass:
        return
    original = subject.token_ids[rows]
    replacement = common[
        (pd.Index(common).get_indexer(original) + rng.integers(1, len(common), len(rows))) % len(common)
    ]
    cuts = [slice(start, start + per_pass) for start in range(0, len(rows), per_pass)]
    labels = {"replacement_token": replacement, "original_token": original}
    with scratch(subject.store.path, "replaced") as folder:
        spilled = Spill(folder, subject.layers, len(rows), subject.stack.width)
        for places in subject.track(
            [piece for cut in cuts for piece in _pieces(subject, rows, cut)], "replacing tokens"
        ):
            spilled.write(places, replay.with_tokens(rows[places], replacement[places], subject.layers))

        def of_layer(layer: int) -> Iterator[Row]:
            def read(places: np.ndarray) -> Tensor:
                return subject.scaled(layer, spilled.read(layer, places))

            return _score(subject, layer, read, rows, labels, settings)

        found.rows += subject.rows_of_each(subject.layers, "information, replaced", of_layer)
    chart = Chart(
        name="information_replaced",
        kind="curves",
        title="Whether a masked model recovers a replaced token",
        panels=(Panel("replacement_token", "The replacement", _AXIS), Panel("original_token", "The original", _AXIS)),
        caption=f"{REPLACED_SHARE:.0%} of the common tokens are swapped for other common ones, and the states "
        f"there are clustered. {_METHOD}",
        reading="The replacement says nothing about the original, so that curve starts at chance. Where it rises, the "
        "model is inferring from context what should have stood there; where the other falls, it is letting go of "
        "what it was shown.",
        sample=f"{len(rows):,} replaced tokens from {len(cuts)} passes, among {settings['types']:,} types, in "
        f"{settings['clusters']:,} clusters.{subject.scaling_note}",
    )
    found.charts.append(chart)


def _pieces(subject: Subject, rows: np.ndarray, cut: slice) -> list[np.ndarray]:
    """The places of one pass, in pieces of whole sentences that are small enough to hold in every layer."""
    places = np.arange(len(rows))[cut]
    piece = subject.tokens["sentence"].to_numpy()[rows[places]] % (1 + len(places) // _PIECE_ROWS)
    return [places[piece == number] for number in np.unique(piece)]


def _score(
    subject: Subject, layer: int, read: Read, rows: np.ndarray, labels: dict[str, np.ndarray], settings: dict[str, Any]
) -> Iterator[Row]:
    """One clustering against each labelling. A label of -1 leaves its row out."""
    how = settings["clusters"], subject.settings.seed, settings["method"]
    clustering = cluster(lambda places: read(places).to(subject.device), len(rows), *how)
    for measure, label in labels.items():
        known = label >= 0
        clusters, label = clustering.labels.cpu().numpy()[known], label[known]
        replicates = subject.replicates(mutual_information, rows[known], clusters, label)
        rng = subject.rng("information shuffles")
        # A class belongs to a whole image, so it is shuffled among images.
        units = subject.tokens["sentence"].to_numpy()[rows[known]] if measure == "class" else np.arange(len(label))
        _, first, unit = np.unique(units, return_index=True, return_inverse=True)
        shuffles = (rng.permutation(label[first])[unit] for _ in range(_SHUFFLES))
        chance = float(np.mean([mutual_information(clusters, shuffled) for shuffled in shuffles]))
        limit = {"ceiling": entropy(label), "saturated": bool(replicates[0] >= SATURATED * entropy(label))}
        row = subject.row(layer, measure, replicates, chance, len(label))
        yield row | limit | settings | {"clusters_used": clustering.clusters_used}


def _chart(measures: list[str], sample: str) -> Chart:
    panels = [
        Panel("input_token", "Input token", _AXIS),
        Panel("next_token", "Next token", _AXIS),
        Panel("next_token", "Next token, above chance", "MI less chance (nats)", above_chance=True),
    ]
    return Chart(
        name="information",
        kind="curves",
        title="What each layer says about its token",
        panels=tuple(panel for panel in panels if panel.measure in measures),
        caption=_METHOD,
        reading="A fall means that the layer groups its states less by which token they are, and more by something "
        "else. It does not mean that the token could not be recovered. Read each value against its chance level, which "
        "is far from zero, and compare only runs with the same numbers of types and clusters. An open marker is within "
        "1% of the ceiling, where differences cannot show; fewer --clusters bring it down.",
        sample=sample,
    )
