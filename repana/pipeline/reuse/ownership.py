"""Which files of a run's folder are repana's own, and deleting those and no others."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError, option
from repana._utils.files import LOCK, delete_files, refuse_foreign_files
from repana._utils.paths import slug
from repana._utils.progress import say
from repana.report.figure_files import figure_paths, own_figures
from repana.report.paper.methods import own_documents
from repana.results.replaced import delete_copies, list_copies
from repana.results.run import RUN, Run
from repana.results.study_files import StudyFiles
from repana.store.manifest import STORE
from repana.store.reader import Store

STATES_FOLDER = "states"


def check_outputs_are_free(folder: Path, studies: Iterable[str]) -> None:
    """Raise an error if the tables of these studies would replace a file that repana did not write."""
    record = _readable_record(folder)
    new_studies = [study for study in studies if study not in record["studies"]]
    tables = [path for study in new_studies for path in StudyFiles(folder, study).paths()]
    # Most studies name a figure after themselves. The other names are checked when the figures are drawn.
    refuse_foreign_files(tables + figure_paths(folder, set(new_studies) - own_figures(folder, record).keys()))


def store_names(record: Mapping[str, Any]) -> dict[str, str]:
    """Return the name of each model's folder under `states/`. Runs of format 1 derive it from the label."""
    if "stores" in record:
        # A run may come from someone else, so a name must not lead out of the folder.
        return {label: name for label, name in record["stores"].items() if name == Path(name).name != ".."}
    if record.get("steps"):
        return {label: f"step-{step}" for label, step in record["steps"].items()}
    labels = record["identity"].get("models") or []
    return {label: default_store_name(label, labels) for label in labels}


def locate_store(run: Run, label: str) -> Store:
    """Open a model's states: those in the run's folder, or else those that it read from elsewhere."""
    own, outside = store_names(run.record).get(label), run.record.get("sources", {}).get(label, {}).get("store")
    places = [run.path / STATES_FOLDER / own] if own else []
    places += [run.path / outside] if outside else []
    recorded = run.record.get("states", {}).get(label, {})
    for path in filter(STORE.owns, places):
        identity = STORE.read(path)["identity"]
        if all(identity.get(key) == recorded.get(key) for key in ("weights", "corpus", "sample")):
            return Store(path)
    where = f"{places[-1]} is gone, or holds other states" if places else "it kept none"
    raise RepanaError(
        f"{run.path}: has no states of {label}: {where}.", hint="Write them with repana.capture, and use that store."
    )


def default_store_name(label: str, labels: list[str]) -> str:
    """Return the usual name of a model's folder under `states/`. In a comparison it starts with its position."""
    return f"{labels.index(label) + 1}-{slug(label)}" if len(labels) > 1 else slug(label)


def store_folders(folder: Path, names: Collection[str]) -> list[Path]:
    """Return the stores in a run's folder that have these names, with their `NAME+...` companions."""
    candidates = sorted(folder.glob(f"{STATES_FOLDER}/*"))
    return [path for path in candidates if {path.name, path.name.partition("+")[0]} & set(names) and STORE.owns(path)]


def delete_store(folder: Path, store: Path) -> None:
    """Delete a store inside the run's `folder`. Its manifest goes last, so that a kill leaves no unlisted shards."""
    delete_files(folder, [*STORE.own_files(store), store / LOCK, store / STORE.record])


def delete_tables(folder: Path) -> None:
    """Delete the run's tables and figures."""
    record = _readable_record(folder)
    delete_files(folder, figure_paths(folder, own_figures(folder, record)))
    for study in record["studies"]:
        delete_files(folder, StudyFiles(folder, study).paths())


def announce_deletion(folder: Path, inputs: Collection[Path]) -> None:
    """Say what `delete_run` will delete. This comes before the model loads, while the user can still interrupt."""
    record = _readable_record(folder)
    parts = {
        "the tables and figures of": [study for study in record["studies"] if StudyFiles(folder, study).paths()],
        "the states in": [store.relative_to(folder).as_posix() for store in _own_stores(folder, inputs)],
        "the replaced tables": [copy.name for copy in list_copies(folder)],
        "the report": [path.name for path in (*RUN.own_files(folder), *own_documents(folder))],
    }
    if listed := [f"{what} {', '.join(items)}" for what, items in parts.items() if items]:
        say(
            f"{option('overwrite', True)} will delete from {folder}: {'; '.join(listed)}. "
            "It is not needed to change a study's options or to add a model."
        )


def delete_run(folder: Path, inputs: Collection[Path]) -> dict[str, str]:
    """Delete what an earlier run wrote to `folder`, except `run.json`, which the caller replaces.

    Args:
        folder: The run's folder. Nothing is deleted unless it holds a run.
        inputs: Stores that the new run reads, which are kept.

    Returns:
        Entries for the new record's `stores`, so that the stores that were kept remain the run's own.
    """
    if not RUN.owns(folder):
        return {}
    delete_files(folder, [*RUN.own_files(folder), *own_documents(folder)])
    delete_copies(folder)
    for store in _own_stores(folder, inputs):
        delete_store(folder, store)
    delete_tables(folder)
    return {f"{STATES_FOLDER}/{store.name}": store.name for store in _own_stores(folder, ())}


def _own_stores(folder: Path, except_for: Collection[Path]) -> list[Path]:
    """Return the stores that the run in `folder` captured."""
    stores = store_folders(folder, store_names(_readable_record(folder)).values())
    return [store for store in stores if store.resolve() not in [path.resolve() for path in except_for]]


def _readable_record(folder: Path) -> dict[str, Any]:
    """Return the run's record. If it is damaged, rebuild the list of its files from those that repana recognises."""
    record: dict[str, Any] = {"studies": [], "stores": {}}
    if not RUN.owns(folder):
        return record
    with suppress(RepanaError):
        return Run(folder).record
    for path in sorted(folder.glob("results/*.json")):
        with suppress(RepanaError):
            if StudyFiles(folder, path.stem).entries():
                record["studies"].append(path.stem)
    return record | {"stores": {path.name: path.name for path in folder.glob(f"{STATES_FOLDER}/*")}}
