"""Write a run's methods paragraph and its bibliography."""

import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from repana._utils.files import write_text
from repana._utils.progress import say
from repana.results.charts import Outcome
from repana.results.numbers import listed
from repana.results.run import Run, describe_settings
from repana.results.study_files import digest

METHODS, REFERENCES = "methods.md", "references.bib"
_FOOTER = "Written by repana, which leaves this file alone once you edit it. Checksum {}"
_COMMENTS = {METHODS: "<!-- {} -->", REFERENCES: "% {}"}
_CITATION = re.compile(r"(?<!\\)@(\w+)")


def write_documents(run: Run) -> None:
    """Write `methods.md` and `references.bib`, unless the user has edited or replaced them."""
    paragraph = methods(run)
    for name, text in ((METHODS, f"{paragraph}\n"), (REFERENCES, bibliography(paragraph))):
        path = run.path / name
        if not path.exists() or path in own_documents(run.path):
            write_text(path, _signed(name, text))
        else:
            say(f"{path} has your own text, so it was not updated. Move it away to get a new one.")


def own_documents(folder: Path) -> list[Path]:
    """Return those of a run's two documents that are still exactly as repana wrote them."""
    texts = {name: (folder / name).read_text("utf-8", "replace") for name in _COMMENTS if (folder / name).is_file()}
    return [folder / name for name, text in texts.items() if text == _signed(name, text[:-1].rpartition("\n")[0])]


def methods(run: Run) -> str:
    """Return the paragraph, in Markdown with Pandoc's citations. It describes only what the run's tables hold."""
    studies = [study for study in run.studies if run.has_table(study)]
    sentences = dict.fromkeys(text for study in studies for text in _study_sentences(run, study))
    return " ".join([*_setting(run), *sentences, _intervals(run), _settings(run, studies)])


def _settings(run: Run, studies: Sequence[str]) -> str:
    """Return the sentence on the options that were set. One that differs between studies is given for each."""
    identity = run.record["identity"]
    common = {name: identity.get(name) for name in ("layers", "max_tokens")} | {"quick": run.record.get("quick")}
    parts = [describe_settings({"seed": identity.get("seed", 0)} | {name: one for name, one in common.items() if one})]
    users: dict[str, dict[str, list[str]]] = {}
    for study in studies:
        for name, value in run.settings(study).items():
            if value and name != "seed":
                users.setdefault(name, {}).setdefault(describe_settings({name: value}), []).append(study)
    for values in users.values():
        parts += [text if len(own) > 1 == len(values) else f"{text} in {listed(own)}" for text, own in values.items()]
    return f"The settings were: {_escaped('; '.join(parts))}."


def bibliography(paragraph: str) -> str:
    """Return the BibTeX entries that a paragraph cites, in the order of their first citation."""
    library = files(__package__).joinpath("library.bib").read_text(encoding="utf-8")
    entries = {found[1]: found[0] for found in re.finditer(r"^@\w+\{(\w+),\n(?:.+\n)+", library, re.MULTILINE)}
    return "\n".join(entries[key] for key in dict.fromkeys(_CITATION.findall(paragraph)) if key in entries)


def _setting(run: Run) -> Iterator[str]:
    """Yield the sentences on the models, the corpus and the states."""
    record, corpus = run.record, run.record["corpus"]
    models = [_model_name(model) for model in record["models"]]
    cited = f" [{'; '.join(f'@{key}' for key in keys)}]" if (keys := record.get("references")) else ""
    tokens = " to ".join(dict.fromkeys(f"{end(model['tokens'] for model in record['models']):,}" for end in (min, max)))
    length = f" of {corpus['context']:,} tokens" if corpus.get("context") else ""
    yield (
        f"We analysed {listed(models)} with repana {record['versions']['repana']} [@repana], "
        f"on {corpus['sentences']:,} {run.examples_noun}{length} ({tokens} tokens in all) "
        f"from {_escaped(run.corpus_name)}{cited}."
    )
    yield "Layer 0 is the input of the first block, and layer *i* is the output of block *i*."
    yield from record.get("method_notes", ())
    if tags := corpus.get("model_labelled"):
        tagger = ", with parts of speech by Stanza [@qi2020]" if "upos" in tags else ""
        yield f"The tags ({listed(map(_escaped, tags))}) are model-labelled{tagger}."
    outcomes = [outcome for study in run.studies for outcome in run.outcomes(study)]
    if any(note.startswith("Attention sinks are left out") for outcome in outcomes for note in outcome.notes):
        yield "Attention sinks, whose norm is over five times the median, were left out of the studies of token states."


def _model_name(model: Mapping[str, Any]) -> str:
    """Name a checkpoint of the hub with its revision, and any other by its label."""
    return (
        f"{_escaped(model['name'])} (revision {model['commit'][:7]})"
        if model.get("commit")
        else _escaped(model["label"])
    )


def _study_sentences(run: Run, study: str) -> Iterator[str]:
    """Yield a study's sentences for the measures that it took, each with its sample unless that was given already."""
    measures, about, given = set(run.table(study)["measure"]), run.about(study), {""}
    if not about.methods:
        yield f"The study {_escaped(study)} measured {listed(map(_escaped, sorted(measures)))}."
    for pattern, text in about.methods.items():
        if any(re.fullmatch(pattern, measure) for measure in measures):
            sample = _sample(run.outcomes(study), pattern)
            yield text if sample in given else f"{text.rstrip('.')} ({sample})."
            given.add(sample)


def _sample(outcomes: Sequence[Outcome], pattern: str) -> str:
    """Return the sample of the first figure that leads with a matching measure, for each model if they differ."""
    charts = [
        (outcome.model, chart)
        for outcome in outcomes
        for chart in outcome.charts
        if chart.sample and chart.site == "block" and re.fullmatch(pattern, chart.panels[0].measure)
    ]
    models: dict[str, list[str]] = {}
    for model, chart in (entry for entry in charts if entry[1].name == charts[0][1].name):
        clauses = re.sub(r"\. ([A-Z])", lambda start: f"; {start[1].lower()}", chart.sample.rstrip("."))
        models.setdefault(clauses, []).append(model)
    parts = [f"for {listed(own)}, {sample}" for sample, own in models.items()] if len(models) > 1 else list(models)
    return _escaped("; ".join(parts))


def _intervals(run: Run) -> str:
    """Return the sentence on intervals and tests."""
    if (seeds := run.record.get("seeds", 1)) > 1:
        intervals = f"Intervals are 95% t intervals over {seeds} training seeds."
    else:
        intervals = f"Intervals are 95% jackknife intervals over groups of whole {run.examples_noun}."
    return f"{intervals} Layers and models were compared by paired tests, with a Bonferroni correction."


def _escaped(text: str) -> str:
    """Put a backslash before whatever Markdown or Pandoc would interpret, and keep the text on one line."""
    return re.sub(r"[\\`*_\[\]<>@$&~^#|]", r"\\\g<0>", " ".join(text.split()))


def _signed(name: str, text: str) -> str:
    """Add a last line by which an unedited document can be recognised."""
    return f"{text}\n{_COMMENTS[name].format(_FOOTER.format(digest(text)[:8]))}\n"
