"""Everything that commit 3bef9bb documented still exists, with the same defaults. Never remove an entry from here."""

import inspect
from importlib import import_module

import numpy as np
import pytest
import typer

import repana
from repana.cli.commands import app
from repana.studies import STUDIES
from tests import support

READING = "format=None text_column=None encoding=None"
TRUST = "trust_remote_code=False allow_pickle=False"
INPUTS = f"""{READING} {TRUST} target=None tokenizer=None layers=None max_tokens=None max_length=None seed=0
    store_dtype='float32' device='auto' dtype='float32' device_map=None workers=None scheduler=None overwrite=False"""
TAGGING = "tags=None lang='en' stanza_dir=None supertagger=None"
STUDY = f"""{TAGGING} only=None types=None clusters=None kmeans=None standardize=False words=None label=None
    subwords='mean' later_only=False group_by=None split_by=None pair=None test_on=None wordnet=None annotate=False
    thin=False"""
RECIPE_SWITCHES = "gentle pre_norm cls shortcut centre_attention"
RECIPE_VALUES = """objective corpus out target valid valid_target format text_column encoding label vocabulary
    max_length image_size init layers decoder_layers width heads feed_forward patch_size dropout steps batch_tokens
    batch_size learning_rate warmup decay clip label_smoothing token_dropout mask_ratio uniformity uniformity_on seed
    params embedding_rank examples anchors retriever neighbours least_cosine anchor_share masking senses wordnet variant
    binary_weights binary_inputs bits bound remedy scale stages teacher float_stage device precision accumulate
    save_every keep_every"""
RECIPE = " ".join(f"{name}=None" for name in f"{RECIPE_VALUES} {RECIPE_SWITCHES}".split())
DIAGNOSIS = f"{READING} {TRUST} model=None seed=0 device='auto' overwrite=False"

# For each callable: its positional parameters in order, and its other keywords.
FUNCTIONS = {
    "analyze": ("checkpoint corpus=None out=None", f"{INPUTS} {STUDY} pool=None blocks=None"),
    "compare": ("", f"corpus=None out=None reference=None series=False {INPUTS} {STUDY} pool=None blocks=None"),
    "norms": ("", f"corpus=None out=None {INPUTS} {STUDY} pool=None blocks=None"),
    "capture": ("checkpoint corpus=None out=None", f"{INPUTS} pool=None blocks=None"),
    "annotate": ("corpus out", f"{READING} {TAGGING} device='auto' overwrite=False"),
    "train": ("recipe=None", f"{RECIPE} norm=None overwrite=False"),
    "train_norms": (
        "domain corpus=None out=None",
        f"{RECIPE} variants=None seeds=3 judge=None recipe=None measured_layers=None max_tokens=None overwrite=False",
    ),
    "translate": (
        "checkpoint corpus out=None",
        f"{READING} {TRUST} beam=4 mbr=None seed=0 by_length=False target=None tokenizer=None device='auto' "
        "overwrite=False",
    ),
    "export": ("checkpoint out", "overwrite=False"),
    "advise": (
        "checkpoint=None",
        "params=None heads=None weights=None out=None trust_remote_code=False overwrite=False",
    ),
    "collocations": ("corpus out=None", f"{DIAGNOSIS} score='pmi' size=None min_count=11 sentences=500"),
    "related": ("corpus out=None", f"{DIAGNOSIS} max_length=128 neighbours=8 retriever='tfidf' sentences=1000"),
    "senses": ("checkpoint corpus out=None", f"{READING} wordnet=None device='auto' overwrite=False"),
    "store_from_arrays": ("layers tokens out", "sentences=None mask=None causal=False label=None overwrite=False"),
    "separate_norms": ("model cls='bn' tokens='ln'", "batches=None"),
    "load_model": ("checkpoint", ""),
    "open_run": ("path", ""),
    "open_store": ("path", ""),
    "register_study": ("name", ""),
    "Chart": ("name kind title panels caption reading sample=''", ""),
    "Panel": ("measure title axis group='all' log=False", ""),
}
MEASURES = {
    "pwcca": "x y",
    "cka": "x y",
    "kmeans": "x k seed=0 method='auto'",
    "mutual_information": "a b",
    "nearest_neighbours": "queries pool k metric='cosine'",
    "uniformity": "x",
}

# For each command: its number of arguments, and its flags. A flag whose default is False takes no value.
RUN_FLAGS = f"corpus=None out=None {INPUTS}"
COMMANDS = {
    "analyze": (1, f"{RUN_FLAGS} {STUDY}"),
    "compare": (1, f"{RUN_FLAGS} {STUDY} reference=None series=False"),
    "norms": (
        1,
        f"""{RUN_FLAGS} train=False standardize=False pair pool label only domain variants seeds judge recipe objective
        init valid steps batch_size learning_rate uniformity uniformity_on""",
    ),
    "capture": (1, f"{RUN_FLAGS} pool=None"),
    "annotate": (1, f"out {FUNCTIONS['annotate'][1]}"),
    "supertagger": (
        0,
        """out=None encoder='distilbert/distilbert-base-uncased' train='pmb-ccg:train' test='pmb-ccg:test' seed=0
        device='auto' overwrite=False""",
    ),
    "train": (1, f"{RECIPE_VALUES} norm overwrite=False"),
    "translate": (1, f"corpus out=None {FUNCTIONS['translate'][1]}"),
    "export": (1, "out overwrite=False"),
    "advise": (1, "params=None heads=None out=None json=False trust_remote_code=False overwrite=False"),
    "collocations": (1, f"out=None top=30 {FUNCTIONS['collocations'][1]}"),
    "related": (1, f"out=None {FUNCTIONS['related'][1]}"),
    "senses": (2, f"corpus=None out=None {FUNCTIONS['senses'][1]}"),
    "figures": (1, ""),
}
NEGATABLE_FLAGS = {"train": RECIPE_SWITCHES, "advise": "weights"}

STUDY_NAMES = """information change neighbours geometry influence projection probes relatedness retrieval senses lexicon
    predictions property similarity distance drift variance uniformity spectrum dimensions classes"""


def written(parameter):
    """Write a parameter as in the tables above. An empty list and None are the same default."""
    if parameter.default is parameter.empty:
        return parameter.name
    return f"{parameter.name}={None if parameter.default == () else parameter.default!r}"


def assert_accepts(function, positional, keywords=""):
    parameters = inspect.signature(function).parameters.values()
    by_position = [written(one) for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD]
    assert by_position[: len(positional.split())] == positional.split()
    assert set(keywords.split()) - set(map(written, parameters)) == set()
    required = {one.name for one in parameters if one.default is one.empty and "VAR" not in one.kind.name}
    assert required <= set(positional.split())


def lacking(thing, names):
    return [name for name in names.split() if not hasattr(thing, name)]


def test_exports():
    assert {*FUNCTIONS, "Findings", "RepanaError", "Skip", "measures", "__version__"} <= set(repana.__all__)
    assert lacking(repana, " ".join(repana.__all__)) == []
    assert issubclass(repana.RepanaError, ValueError) and isinstance(repana.Skip("why"), Exception)
    assert set(STUDY_NAMES.split()) <= set(STUDIES)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    assert_accepts(getattr(repana, name), *FUNCTIONS[name])


def test_measures():
    for name, positional in MEASURES.items():
        assert_accepts(getattr(repana.measures, name), positional)
    x = np.random.default_rng(0).normal(size=(50, 2))
    assert lacking(repana.measures.kmeans(x, 2), "centroids labels inertia clusters_used method") == []
    assert lacking(repana.measures.nearest_neighbours(x, x, 2), "indices distances") == []


@pytest.mark.parametrize("name", COMMANDS)
def test_commands(name):
    arguments, entries = COMMANDS[name]
    parameters = typer.main.get_command(app).commands[name].params
    assert sum(one.param_type_name == "argument" for one in parameters) == arguments
    flags = {one.opts[0][2:].replace("-", "_"): one for one in parameters if one.param_type_name == "option"}
    for keyword, _, default in (entry.partition("=") for entry in entries.split()):
        assert flags[keyword].is_flag == (default == "False"), keyword
        assert not default or repr(flags[keyword].default) == default, keyword
    for keyword in NEGATABLE_FLAGS.get(name, "").split():
        assert flags[keyword].secondary_opts == [f"--no-{keyword.replace('_', '-')}"]


def test_members_of_a_store_a_subject_and_a_run(checkpoint, tmp_path, undrawn):
    store = repana.capture(checkpoint, support.sentences(60), tmp_path / "store")
    assert lacking(store, "num_layers layers tokens sentences stacks notes path") == []
    assert_accepts(store.layer, "layer", "pool=None stack=None")
    assert lacking(store.stack(store.stacks[0]), "tokens num_layers layers layer") == []

    @repana.register_study("pinned")
    def pinned(subject):
        assert (subject.layers, subject.sites) == ([0, 1, 2, 3], [0, 1, 2, 3, "final"])
        assert len(subject.tokens) == len(subject.ordinary) == len(store.tokens)
        rows = subject.draw(rows=subject.ordinary, most=200, purpose="pinned")
        lengths = subject.states(layer=1, rows=rows).norm(dim=1).numpy()
        np.testing.assert_allclose(lengths, store.layer(1)[rows].norm(dim=1), rtol=1e-6)
        assert isinstance(subject.rng(purpose="pinned"), np.random.Generator)
        replicates = subject.replicates(np.mean, rows, lengths)
        row = subject.row(
            layer=1, measure="length", replicates=replicates, chance=0, n=200, group="all", bounds=(0, 99), extra="x"
        )
        chart = repana.Chart("pinned", "curves", "Title", (repana.Panel("length", "Title", "Axis"),), "", "")
        return repana.Findings(rows=[row], charts=[chart], warnings=["A warning."], omissions=["An omission."])

    try:
        run = repana.analyze(store, out=tmp_path / "run", only="pinned")
    finally:
        del STUDIES["pinned"]
    assert lacking(run, "skipped notes moved path report _repr_html_") == []
    assert "pinned" in run.figures and run.figure("pinned").axes and any("A warning." in one for one in run.warnings)
    columns = "model stack site layer measure group value low high chance n extra"
    assert set(columns.split()) <= set(run.results["pinned"])


@pytest.mark.parametrize(
    ("module", "name", "members"),
    [
        ("translate", "Translations", "texts scores by_length notes"),
        ("export", "Export", "path matrix_bytes matrix_bytes_in_bfloat16 file_bytes model_bytes_in_bfloat16"),
        ("diagnostics.diagnosis", "Diagnosis", "listing results notes"),
        ("advise", "Advice", "parameters depth width extrapolated warnings notes model"),
        (
            "model_shape",
            "ModelShape",
            "label depth width heads block_parameters depth_ratio standing attention_size vocabulary rank_limit rank "
            "effective_rank",
        ),
    ],
)
def test_members_of_the_tools_results(module, name, members):
    result = getattr(import_module(f"repana.tools.{module}"), name)
    assert set(members.split()) - {*dir(result), *result.__annotations__} == set()
