"""The tokens whose predictions differ most from the reference model's."""

import pandas as pd

from repana.results.numbers import number
from repana.store.sites import FINAL
from repana.studies.base import Findings
from repana.studies.common.listings import Listing, listing, quoted, token_passage
from repana.studies.predictions.predictor import Predictor, Scores, token_name
from repana.studies.rows import UNBOUNDED
from repana.studies.subject import Subject

_MIN_OCCURRENCES = 5
_MOST_TYPES, _MOST_PLACES = 15, 10


def add_changes(subject: Subject, own: Predictor, reference: Predictor, scores: Scores, findings: Findings) -> None:
    """List the token types whose loss changed most, and the places where the predictions differ most."""
    table = pd.DataFrame({"row": own.targets, **{measure: values[0] for measure, values in scores.items()}})
    table["change"] = table["loss"] - table["other_loss"]
    by_type = table.groupby(subject.columns.token_ids[own.targets])
    types = by_type.mean().assign(row=by_type["row"].min(), count=by_type.size())
    types = types[(types["count"] >= _MIN_OCCURRENCES) & (types["change"] != 0)]
    most_changed = types.sort_values("change", key=abs, ascending=False, kind="stable")[:_MOST_TYPES].to_dict("records")
    for entry in most_changed:  # They were picked for being extreme, so an interval would mislead.
        columns = {"token": subject.tokens["token"].iloc[entry["row"]], "loss": entry["loss"]}
        findings.rows.append(
            subject.row(FINAL, "token_loss_change", [entry["change"]], 0, entry["count"], bounds=UNBOUNDED, **columns)
        )
    lines = [
        [
            quoted(token_name(subject, subject.columns.token_ids[entry["row"]])),
            f"{entry['count']:,}",
            *(number(entry[name]) for name in ("other_loss", "loss", "change")),
        ]
        for entry in most_changed
    ]
    by_token = listing(
        "The tokens whose loss changed most",
        f"Mean loss in nats, for tokens that were predicted at least {_MIN_OCCURRENCES} times.",
        ["Token", "Count", "Reference's loss", "Loss", "Change"],
        lines,
    )
    findings.examples = {"listings": [by_token, _places(subject, own, reference, table)]}


def _places(subject: Subject, own: Predictor, reference: Predictor, table: pd.DataFrame) -> Listing:
    """Return the table of the places with the largest KL divergence. Each predicted token appears once."""
    table = table[table["kl_divergence"] > 0].sort_values("kl_divergence", ascending=False, kind="stable")
    table = table[~pd.Index(subject.columns.token_ids[table["row"]]).duplicated()][:_MOST_PLACES]
    lines = [
        [
            number(place["kl_divergence"]),
            token_passage(subject, place["row"]),
            *(quoted(token_name(subject, int(model.head(model.top[[index]]).argmax()))) for model in (reference, own)),
        ]
        for index, place in table.to_dict("index").items()
    ]
    return listing(
        "The places where the predictions differ most",
        "The true token is marked. The last two columns give the token that each model ranks first there.",
        ["KL", "Passage", "Reference", "Model"],
        lines,
    )
