"""What do the occurrences of a few words look like, layer by layer? (Voita et al. 2019)"""

from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np
import pandas as pd

from repana.results.charts import Chart, Panel, file_name
from repana.store.thinning import Reading
from repana.studies.base import MORE_TEXT, Findings, Skip
from repana.studies.common.groups import group_columns, group_names
from repana.studies.common.scatter import FEWEST_POINTS, MOST_POINTS, picture_rows
from repana.studies.common.words import word_table
from repana.studies.shape import classes
from repana.studies.subject import Row, Subject

MOST_LAYERS = 6
MASKED_SHARE = 0.15
USUAL_WORDS = ("is", "are", "was", "were")
_METHODS = {"tsne": "t-SNE", "umap": "UMAP"}
_COLOURS = {"type": "word", "position": "position", "upos": "part of speech", "ccg": "CCG supertag"}


def run(subject: Subject) -> Findings:
    layers = _layers(subject)
    if subject.domain != "text":
        return classes.summaries(subject, layers, "projection")
    found = Findings()
    points = _points(subject, found)
    rows, masked = points["row"].to_numpy(), points["masked"].to_numpy(copy=True)
    hidden = {}
    if masked.any():
        assert subject.replay is not None and subject.replay.mask_id is not None
        hidden = subject.replay.with_tokens(rows[masked], subject.replay.mask_id, layers)
    methods = list(_METHODS) if find_spec("umap") else ["tsne"]
    if "umap" not in methods:
        found.omissions.append("UMAP, which is not installed. Run: pip install umap-learn")
    colours = [name for name in _COLOURS if name in points and points[name].nunique() > 1]
    tags = [name for name in colours if name in ("upos", "ccg")]
    own = {
        f"by_{file_name(name)}": (name, group_names(subject.token_column(name), name).iloc[rows].to_numpy())
        for name in group_columns(subject)
    }
    own = {column: named for column, named in own.items() if pd.Series(named[1]).nunique() > 1}
    described = points[[*dict.fromkeys(["type", "position", *tags]), "masked"]].assign(
        **{f"{tag}_labels": subject.origin(tag) for tag in tags if subject.origin(tag) != "corpus"},
        **{column: values for column, (_, values) in own.items()},
    )
    titles = {colour: _COLOURS[colour] for colour in colours} | {column: name for column, (name, _) in own.items()}

    def of_layer(layer: int) -> Iterator[Row]:
        states = subject.states(layer, rows)
        if hidden:
            states[masked] = subject.scaled(layer, hidden[layer])
        for method in methods:
            yield from picture_rows(subject, layer, method, states, described)

    found.rows = subject.rows_of_each(layers, "projection", of_layer)
    sample = f"{len(rows):,} occurrences of {', '.join(sorted(set(points['type'])))}"
    sample += f", {masked.sum()} of them replaced by the mask token" if masked.any() else ""
    for method in methods:
        for colour, title in titles.items():
            found.charts.append(
                _chart(method, colour, title, f"{sample}{subject.origin_note(colour)}.{subject.scaling_note}")
            )
    return found


def reads(subject: Subject) -> Iterator[Reading]:
    yield Reading(_layers(subject), _points(subject, Findings())["row"].to_numpy())


def _layers(subject: Subject) -> list[int]:
    return subject.spaced_layers(MOST_LAYERS, lowest=1) or subject.layers


def _points(subject: Subject, found: Findings) -> pd.DataFrame:
    """The first subwords of the chosen words, as evenly shared among them as their counts allow."""
    words = word_table(subject)
    words = words.assign(type=words["word"].str.casefold())
    counts = words["type"].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    chosen = [word.casefold() for word in subject.settings.words]
    if absent := [word for word in chosen if word not in counts]:
        found.omissions.append(f"{', '.join(absent)}, which the sample does not hold. Check --words.")
    if not chosen:
        usual = counts.reindex(USUAL_WORDS).sum() >= 100
        chosen = list(USUAL_WORDS) if usual else [word for word in counts.index if word.isalpha()][:4]
    words = words.iloc[subject.draw(np.flatnonzero(words["type"].isin(chosen)), len(words), "projection")]
    if len(words) < FEWEST_POINTS:
        raise Skip(
            f"A picture needs {FEWEST_POINTS} occurrences of {', '.join(chosen) or 'its words'}, "
            f"and there are {len(words)}. Choose commoner --words. {MORE_TEXT}"
        )
    words = words.iloc[np.sort(np.argsort(words.groupby("type").cumcount().to_numpy(), kind="stable")[:MOST_POINTS])]
    can_mask = subject.replay is not None and subject.replay.mask_id is not None
    return words.assign(masked=can_mask & (subject.rng("masking").permutation(len(words)) < MASKED_SHARE * len(words)))


def _chart(method: str, colour: str, title: str, sample: str) -> Chart:
    return Chart(
        name=f"projection_{method}_{colour}",
        kind="points",
        title=f"{_METHODS[method]}, coloured by {title}",
        panels=(Panel(method, _METHODS[method], title, colour=colour),),
        caption=f"{_METHODS[method]} of the first subword of each occurrence, fitted for each panel apart. "
        "The axes have no unit. The table's value is each panel's trustworthiness, 1 if near points are near states.",
        reading="Look at which points lie together, and at nothing else: the sizes of clusters and the gaps between "
        "them mean little. A cross is an occurrence that the model saw as the mask token, coloured as the word that "
        "it hid. Check what you see against the neighbours study.",
        sample=sample,
    )
