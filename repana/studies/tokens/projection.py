"""The `projection` study: scatter plots of the occurrences of a few words, layer by layer (Voita et al. 2019)."""

from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np
import pandas as pd

from repana._utils.errors import option
from repana.results.about import About, Question
from repana.results.charts import Chart, Panel, file_name
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Skip, Study
from repana.studies.common.groups import group_columns, group_names
from repana.studies.common.masking import MASK_RATE, mask_id
from repana.studies.common.scatter import MIN_POINTS, TRUSTWORTHINESS, plot_examples, scatter_rows, word_texts
from repana.studies.common.words import word_table
from repana.studies.options import TOKEN_OPTIONS
from repana.studies.phrases import more_data
from repana.studies.requirements import Cost
from repana.studies.rows import Row
from repana.studies.subject import Subject
from repana.studies.subject.columns import sorted_counts

DEFAULT_WORDS = ("is", "are", "was", "were")
_METHOD_TITLES = {"tsne": "t-SNE", "umap": "UMAP"}
_COLOUR_TITLES = {"type": "word", "position": "position", "upos": "part of speech", "ccg": "CCG supertag"}


def compute(subject: Subject) -> Findings:
    """Embed the chosen words' states in two dimensions. For a modality without words, embed whole examples."""
    layers = _layers(subject)
    if not subject.modality.has_words:
        return plot_examples(subject, layers, "projection")
    findings = Findings()
    words, methods = _sample_words(subject, findings), _methods(subject, findings)
    rows, is_masked = words["row"].to_numpy(), words["masked"].to_numpy(copy=True)
    masked_states = {}
    if is_masked.any():
        assert subject.replay is not None and subject.replay.mask_id is not None
        masked_states = subject.replay.with_tokens(rows[is_masked], subject.replay.mask_id, layers)
    points, colour_titles = _point_columns(subject, words)

    def plot_layer(layer: int) -> Iterator[Row]:
        states = subject.states(layer, rows)
        if masked_states:
            states[is_masked] = subject.states.scale(layer, masked_states[layer])
        for method in methods:
            yield from scatter_rows(subject, layer, method, states, points)

    findings.rows = subject.work.collect_rows(layers, "projection", plot_layer)
    findings.examples = {"point_texts": {"all": word_texts(subject, words)}}
    sample = f"{len(rows):,} occurrences of {', '.join(sorted(set(words['type'])))}"
    if is_masked.any():
        sample += f", {is_masked.sum()} of them replaced by the mask token"
    for method in methods:
        for colour, title in colour_titles.items():
            notes = f"{subject.columns.label_source_note(colour)}.{subject.states.scaling_note}"
            findings.charts.append(_chart(method, colour, title, sample + notes))
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    yield StateRequest(_layers(subject), _sample_words(subject, Findings())["row"].to_numpy())


def _methods(subject: Subject, findings: Findings) -> list[str]:
    """Return the chosen methods that are installed."""
    methods = [method for method in _METHOD_TITLES if method in (subject.options.projections or _METHOD_TITLES)]
    if "umap" in methods and not find_spec("umap"):
        if methods == ["umap"]:
            raise Skip("UMAP is not installed. Run: pip install umap-learn")
        methods.remove("umap")
        findings.omissions.append("UMAP, which is not installed. Run: pip install umap-learn")
    return methods


def _layers(subject: Subject) -> list[int]:
    """Return the layers to plot. Layer 0 has no context, so it is plotted only if no other was chosen."""
    return subject.spaced_layers(subject.budget.projection_layers, lowest=1) or subject.layers


def _sample_words(subject: Subject, findings: Findings) -> pd.DataFrame:
    """Draw occurrences of the chosen words, as evenly as their counts allow, and mark those that will be masked.

    Return them as a part of the word table. Chosen words that never occur are added to `findings.omissions`.
    """
    words = word_table(subject)
    words = words.assign(type=words["word"].str.casefold())
    counts = sorted_counts(words["type"])
    chosen = [word.casefold() for word in subject.options.words]
    if absent := [word for word in chosen if word not in counts]:
        findings.omissions.append(f"{', '.join(absent)}, which the sample does not contain. Check {option('words')}.")
    if not chosen:
        has_defaults = counts.reindex(DEFAULT_WORDS).sum() >= 100
        chosen = list(DEFAULT_WORDS) if has_defaults else [word for word in counts.index if word.isalpha()][:4]
    words = words.iloc[subject.draw(np.flatnonzero(words["type"].isin(chosen)), len(words), "projection")]
    if len(words) < MIN_POINTS:
        raise Skip(
            f"A scatter plot needs {MIN_POINTS} occurrences of {', '.join(chosen) or 'its words'}, and there are "
            f"{len(words)}. Name more frequent words in {option('words')}. {more_data()}"
        )
    round_robin = np.argsort(words.groupby("type").cumcount().to_numpy(), kind="stable")
    words = words.iloc[np.sort(round_robin[: subject.budget.projection_points])]
    is_masked = subject.rng("masking").permutation(len(words)) < MASK_RATE * len(words)
    return words.assign(masked=is_masked & (mask_id(subject) is not None))


def _point_columns(subject: Subject, words: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the columns that describe each point, and a title for each column that varies enough to colour by."""
    titles = {name: title for name, title in _COLOUR_TITLES.items() if name in words and words[name].nunique() > 1}
    tags = [name for name in ("upos", "ccg") if name in titles]
    points = words[["type", "position", *tags, "masked"]].copy()
    for tag in tags:
        if (source := subject.columns.label_source(tag)) != "corpus":
            points[f"{tag}_labels"] = source
    for name in group_columns(subject):
        groups = group_names(subject.columns.of_tokens(name), name).iloc[words["row"].to_numpy()]
        if groups.nunique() > 1:
            column = f"by_{file_name(name)}"
            points[column], titles[column] = groups.to_numpy(), name
    return points, titles


def _chart(method: str, colour: str, colour_title: str, sample: str) -> Chart:
    """Return the chart for one method, coloured by one column."""
    method_title = _METHOD_TITLES[method]
    return Chart(
        name=f"projection_{method}_{colour}",
        kind="points",
        title=f"{method_title}, coloured by {colour_title}",
        panels=(Panel(method, method_title, colour_title, colour=colour),),
        caption=f"{method_title} of the first subword of each occurrence, fitted separately for each panel. "
        f"{TRUSTWORTHINESS}",
        reading="Only the closeness of points is meaningful: the sizes of clusters and the gaps between them are not. "
        "A cross is an occurrence that the model saw as the mask token, coloured as the original word. Check what you "
        "see against the neighbours study.",
        sample=sample,
    )


ABOUT = About(
    Question.TOKENS,
    {
        "tsne": "We projected states to two dimensions with t-SNE [@vandermaaten2008].",
        "umap": "We also projected them with UMAP [@mcinnes2018].",
    },
    (),
)
STUDY = Study(
    name="projection",
    compute=compute,
    version=4,
    order=130,
    every_site=True,
    uses_model=True,
    options=(*TOKEN_OPTIONS, "words", "projections", "group_by"),
    options_without_words=("label", "pool"),
    optional_packages=("umap",),
    reads=reads,
    cost=Cost.HIGH,
    about=ABOUT,
)
