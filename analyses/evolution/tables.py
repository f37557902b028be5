"""The published tables of the experiments on objectives, and the names that they use."""

from pathlib import Path

import pandas as pd

from analyses.experiment import EXPERIMENT
from repana._utils.errors import RepanaError
from repana._utils.files import reading
from repana.results.estimates import Estimate, mean_of
from repana.results.tables import read_table

MT, LM, MLM = TASKS = ("MT", "LM", "MLM")
DROPOUT = {task: f"{task} with token dropout" for task in (MT, LM)}
PAIRS = ((MT, MLM), (MT, LM), (LM, MLM))
SEEDS = (0, 1)
OTHER_SEED = {task: f"{task}, other seed" for task in TASKS}
"""In the table `distance`, the group that names a model trained from the seed that its row's model was not."""
UNTRAINED, PARTLY_TRAINED, TRAINED = STAGES = ("untrained", "partly trained", "trained")
"""The groups of the table `development`, whose column `progress` gives the share of training."""
CONTENT_CLASSES, VERBS = ("NN", "NNP", "JJ"), ("VB", "RB")
FUNCTION_CLASSES = ("IN", "CC", "DT", "comma")
WORD_CLASSES = (*CONTENT_CLASSES, *VERBS, "PRP", "PRP$", *FUNCTION_CLASSES, "full stop")

CHANGE, EXCESS = "pwcca_distance", "pwcca_distance_excess"
INFLUENCE = ("influence", "relative_shift")
CLUSTER_INFORMATION = ("input_token", "next_token", "replacement_token", "original_token")
_INFORMATION = (*CLUSTER_INFORMATION, "input_variance", "next_variance")
MEASURES = {
    "information": _INFORMATION,
    "change": (CHANGE, EXCESS),
    "influence": INFLUENCE,
    "neighbours": ("token_identity", "position", "left_token", "right_token"),
    "neighbours_ccg": ("ccg", "ccg_left", "ccg_right"),
    "change_classes": (CHANGE, EXCESS),
    "influence_classes": INFLUENCE,
    "sorting": ("by_word", "masked_by_word", "by_position", "by_supertag"),
    "distance": (CHANGE,),
    "development": (*_INFORMATION, CHANGE),
    **dict.fromkeys(("tsne_be", "tsne_it", "tsne_is"), ("tsne",)),
}
"""The measures that each table keeps."""


class Tables:
    """An experiment's record and result tables. The models are labelled by objective, and every row has a seed."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.record = folder, EXPERIMENT.read(folder)
        if "bands" not in self.record:
            raise RepanaError(
                f"{folder}: holds the tables of an earlier design of this experiment.", hint="Pass --recompute."
            )
        self.results = {name: read_table(folder / "results" / f"{name}.csv") for name in self.record["tables"]}
        self.bands: list[str] = self.record["bands"]
        self.names: dict[str, str] = self.record["names"]
        self.blocks: dict[str, int] = self.results["change"].groupby("model")["layer"].max().to_dict()
        self.seeds: list[int] = sorted(set(self.results["change"]["seed"]))

    def listing(self, name: str) -> pd.DataFrame:
        """Read one of the tables beside `results/`: `frequencies`, `losses` or `translation`."""
        with reading(self.folder / f"{name}.csv"):
            return pd.read_csv(self.folder / f"{name}.csv")


def mean_over_seeds(rows: pd.DataFrame) -> pd.DataFrame:
    """Average one curve over its seeds. The interval covers the choice of sentences, which the seeds share."""
    means = []
    for _, at_layer in rows.groupby("layer"):
        records = at_layer.to_dict("records")
        estimate = mean_of([Estimate.from_row(record) for record in records])
        summary = {"value": estimate.value, "low": estimate.low, "high": estimate.high}
        saturated = any(record.get("saturated") is True for record in records)
        means.append(records[0] | summary | {"chance": at_layer["chance"].mean(), "saturated": saturated})
    return pd.DataFrame(means)
