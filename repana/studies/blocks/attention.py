"""The `attention` study: where each head looks."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from repana._utils.errors import RepanaError, option
from repana.extraction.reruns.attention_summary import MEASURES
from repana.measures import jackknife
from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, Panel
from repana.results.estimates import Estimate
from repana.results.numbers import number
from repana.studies.base import Findings, Skip, Study
from repana.studies.common.blocks import blocks_with_attention, draw_examples, require_a_block
from repana.studies.common.listings import Listing, listing
from repana.studies.options import SEED
from repana.studies.requirements import Need
from repana.studies.rows import NON_NEGATIVE, Row
from repana.studies.subject import Subject

_SHARE = "Share of attention"
_PANELS = (
    Panel("induction", "Induction", _SHARE),
    Panel("previous_token", "Previous {token}", _SHARE),
    Panel("first_token", "First {token} (sink)", _SHARE),
    Panel("entropy", "Entropy", "Nats"),
    Panel("distance", "Distance", "Positions"),
)
_KINDS_OF_HEAD = {"induction": "Induction", "previous_token": "Previous token", "first_token": "First token (sink)"}
_THRESHOLD = 0.3
_MOST_LISTED = 20
_PERIOD, _MIN_PERIOD = 50, 4
_SHORT_EXAMPLE = 64


def compute(subject: Subject) -> Findings:
    """Summarise each head's attention on a sample of the corpus, and on repeated random sequences."""
    replay, findings = subject.replay, Findings()
    assert replay is not None
    layers = blocks_with_attention(subject, findings)
    lengths = subject.tokens["sentence"].value_counts(sort=False)
    lengths = lengths[~subject.columns.is_repeat[lengths.index]]
    examples = draw_examples(subject, lengths, subject.budget.attention_tokens, "attention")
    modality, repeated = subject.modality, _random_sequences(subject, len(examples), findings)
    sample = f"{modality.example.count(len(examples))} with {modality.token.count(int(lengths[examples].sum()))}"
    passes: list[tuple[np.ndarray, np.ndarray | None]] = [(examples, None)]
    if repeated is not None:
        passes.append((examples[: len(repeated)], repeated))
        sample += f"; for induction, {len(repeated)} sequences of {repeated.shape[1]} random tokens, each given twice"
    for chosen, sequences in subject.work.track(passes, "attention"):
        try:
            sums = replay.attention_sums(chosen, layers, sequences)
        except RepanaError as error:
            raise Skip(str(error)) from None
        findings.rows += _head_rows(subject, chosen, sums, MEASURES[:-1] if sequences is None else MEASURES[-1:])
    reading = "Weights show where a head reads, not how much that matters. A head that rests on a sink adds little."
    if repeated is not None:
        reading += (
            " An induction head attends to the token that followed the previous occurrence of the current one, which "
            "lets a model copy from its context."
        )
    if modality.has_words and lengths.mean() < _SHORT_EXAMPLE and not subject.columns.is_chat:
        reading += f" In short inputs even uniform attention favours the first token; try {option('context', 256)}."
    measured = {row["measure"] for row in findings.rows}
    chart = Chart(
        name="attention",
        kind="heads",
        title="Where each attention head looks",
        panels=tuple(
            replace(panel, title=panel.title.format(token=modality.token))
            for panel in _PANELS
            if panel.measure in measured
        ),
        caption="Each cell is a mean over queries. Blocks count from 1 and heads from 0. The mark on each colour bar "
        "is chance: uniform attention under the same mask. The table has the intervals.",
        reading=reading,
        sample=f"{sample}.",
    )
    findings.charts, findings.examples = [chart], {"listings": [_listing(findings.rows)]}
    return findings


def _random_sequences(subject: Subject, most: int, findings: Findings) -> np.ndarray | None:
    """Draw (sequences, period) ids of the corpus's tokens, with no repeat inside a sequence. Only text has them."""
    if not subject.modality.has_words:
        return None
    assert subject.replay is not None
    encoder, types = subject.replay.encoder, subject.columns.frequencies.index.to_numpy()
    room = encoder.limit - len(encoder.opening_ids(bool(subject.replay.index))) if encoder.limit else 2 * _PERIOD
    period, rng = min(_PERIOD, len(types), room // 2), subject.rng("induction")
    if period < _MIN_PERIOD:
        findings.omissions.append(f"induction, which needs {_MIN_PERIOD} different tokens and room to repeat them.")
        return None
    count = min(most, subject.budget.induction_sequences)
    return np.array([rng.choice(types, period, replace=False) for _ in range(count)])


def _head_rows(
    subject: Subject, examples: np.ndarray, sums: dict[int, np.ndarray], measures: tuple[str, ...]
) -> Iterator[Row]:
    """Yield a row for each block, head and measure."""
    groups = subject.sampler.example_groups[examples]
    for layer, of_examples in sums.items():
        totals = np.array(
            list(jackknife.over_sums([of_examples[groups == group].sum(0) for group in np.unique(groups)]))
        )
        for measure in measures:
            bounds = NON_NEGATIVE if measure in ("entropy", "distance") else (0, 1)
            for head, (values, uniform, counts) in enumerate(totals[:, :, MEASURES.index(measure)].transpose(1, 2, 0)):
                if counts.all():
                    chance = uniform[0] / counts[0]
                    yield subject.row(layer, measure, values / counts, chance, counts[0], bounds=bounds, head=head)


def _listing(rows: list[Row]) -> Listing:
    """Return the table that names the heads of each kind."""
    table, lines = pd.DataFrame(rows).sort_values("value", ascending=False, kind="stable"), []
    for measure, kind in _KINDS_OF_HEAD.items():
        heads = table[table["measure"] == measure].to_dict("records")
        names = [
            f"{head['layer']}.{head['head']} ({number(head['value'])})"
            for head in heads
            if head["value"] > _THRESHOLD
            and Estimate.from_row(head).exceeds(Estimate.exact(head["chance"]), len(heads))
        ]
        if heads:
            shown = ", ".join(names[:_MOST_LISTED]) + (", …" if len(names) > _MOST_LISTED else "")
            lines.append([kind, f"{len(names)} of {len(heads)}", shown or "none"])
    return listing(
        "Heads by kind",
        f"A head is listed if its share is above {_THRESHOLD} and clearly above that of uniform attention. It is "
        "written as block.head, with blocks from 1 and heads from 0.",
        ["Kind", "Heads", "Highest shares"],
        lines,
    )


ABOUT = About(
    Question.ATTENTION,
    {
        "(?!induction).*": "For each attention head, we measured the weight on the first token [@xiao2024] and on "
        "the previous one, the entropy and the mean distance.",
        "induction": "Induction scores are from repeated random tokens [@olsson2022].",
    },
    (
        Headline(
            "induction",
            "above",
            "There are induction heads, such as {highest}",
            "the induction score",
            50,
            threshold=_THRESHOLD,
            place="head {head:.0f} of block {layer}",
        ),
    ),
)
STUDY = Study(
    name="attention",
    compute=compute,
    version=1,
    order=117,
    needs={Need.TOKEN_STATES, Need.NUMBERED_LAYER, Need.LIVE_MODEL},
    options=SEED,
    reads=lambda subject: (),
    check=require_a_block,
    about=ABOUT,
)
