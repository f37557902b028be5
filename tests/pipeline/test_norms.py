import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score

import repana
from repana.cli import main
from repana.corpus.media.molecules import graph_of
from repana.models.molecules import graph_inputs
from repana.report import kinds
from repana.tools import norm_training as variants
from repana.tools.norm_training.trivial import Trivial
from repana.training.loop import TrainingLoop
from tests import support
from tests.support import cell

TINY = {"width": 8, "heads": 2, "layers": 1, "steps": 6, "batch_size": 8, "warmup": 2}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    first, second = (list(dict.fromkeys(support.sentences(150, seed)))[:120] for seed in (0, 1))
    table = pd.DataFrame({"sentence1": first, "sentence2": second, "score": np.linspace(0, 5, 120) ** 0.5})
    table.to_csv(path := tmp_path_factory.mktemp("pairs") / "pairs.csv", index=False)
    return path


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return support.image_folder(tmp_path_factory.mktemp("images"), 330)


def offset(name, weight):
    if name == "encoder.layer.2.output.LayerNorm.bias":
        weight.add_(3)


def test_checkpoints_are_ranked_with_clear_differences_and_ties(pairs, tmp_path, capsys):
    plain = support.model("bert")
    for name, model in {"offset": support.altered(plain, offset), "plain": plain, "twin": plain}.items():
        model.save_pretrained(tmp_path / name)
        support.tokenizer().save_pretrained(tmp_path / name)
    given = [str(tmp_path / name) for name in ("offset", "plain", "twin")]
    assert main(["norms", *given, "--corpus", str(pairs), "--out", str(tmp_path / "run"), "--layers", "2"]) == 0
    run, ranking = repana.open_run(tmp_path / "run"), pd.read_csv(tmp_path / "run/results/ranking.csv")
    assert list(ranking)[:5] == ["model", "rank", "value", "low", "high"]
    assert ranking[["model", "rank", "ties_next"]].to_numpy().tolist() == [
        ["plain", 1, True],
        ["twin", 2, False],
        ["offset", 3, False],
    ]
    printed = " ".join(capsys.readouterr().out.split())
    assert "most uniform in plain and twin (tied)" in printed or "most uniform in twin and plain (tied)" in printed
    assert kinds.tabulate(run.plots("ranking")[0])["Clearly ahead of the next"].tolist() == ["no", "yes", ""]
    for measure, title in (("isoscore", "IsoScore"), ("intrinsic_dimension", "Intrinsic dimension")):
        assert ranking[measure][2] == pytest.approx(ranking[measure][0], rel=1e-3)  # the offset moves uniformity alone
        assert title.split()[0] in printed and printed.count(f"{ranking[measure][0]:#.3g} (") >= 3

    table, tokenizer = pd.read_csv(pairs), support.tokenizer()
    with torch.no_grad():
        first, second = (
            plain(**tokenizer(list(table[side]), padding=True, return_tensors="pt")).last_hidden_state[:, 0]
            for side in ("sentence1", "sentence2")
        )
    assert ranking["value"][0] == pytest.approx(repana.measures.uniformity(first), abs=1e-5)
    assert ranking["isoscore"][0] == pytest.approx(repana.measures.isoscore(first), abs=1e-5)
    distances = (2 - 2 * torch.cosine_similarity(first, second)).numpy()[table["score"] >= 0.8 * table["score"].max()]
    alignment = cell(run.results["uniformity"], "alignment", 3, "sentences", "final", model="plain")
    assert alignment.value == pytest.approx(distances.mean(), abs=1e-5) and alignment.n == len(distances)

    contrasts = run.results["contrasts"].query("model == 'offset' and other_model == 'plain'")
    clear = [
        cell(contrasts, *place).clear
        for place in (
            ("uniformity", 3, "tokens", "final"),
            ("centred_uniformity", 3, "tokens", "final"),
            ("uniformity", 2, "tokens"),
        )
    ]
    assert clear == [True, False, False]
    assert {"ranking", "spectrum", "dimensions", "classes", "uniformity_alignment"} <= set(run.figures)


def test_models_of_other_depths_are_matched_by_relative_depth(treebank, tmp_path, undrawn):
    models = {f"{n} blocks": support.model("bert", num_hidden_layers=n) for n in (2, 4)}
    run = repana.norms(
        models,
        corpus=treebank,
        out=tmp_path,
        tokenizer=support.tokenizer(),
        max_tokens=600,
        only="classes",
        pool="mean",
    )
    rows = run.results["contrasts"].query("model == '2 blocks' and measure == 'uniformity' and group == 'sentences'")
    assert rows[["layer", "other_layer"]].to_numpy().tolist() == [[0, 0], [1, 2], [2, 4], [2, 4]]
    assert rows["value"].iloc[0] != 0 and set(run.results["classes"]["group"]) == {"all", "words"}


def test_every_study_that_suits_images_runs_and_finds_their_classes(images, tmp_path, undrawn):
    models = {f"patch {size}": support.vision_model("vit", patch_size=size) for size in (4, 8)}
    run = repana.compare(models, corpus=images, out=tmp_path, tokenizer=support.image_processor())
    expected = {"information", "change", "neighbours", "geometry", "influence", "projection", "probes", "similarity"}
    expected |= {"dimensionality", "updates", "ablation", "attention", "outliers"}
    assert set(run.results) == expected and not run.skipped
    assert {"matrix_entropy", "curvature"} & set(run.results["dimensionality"]["measure"]) == {"matrix_entropy"}
    assert cell(run.results["probes"], "accuracy", 2, "label", pooling="mean", model="patch 4").low > 0.9
    for study in ("information", "neighbours"):
        row = cell(run.results[study], "class", 2, model="patch 4")
        assert row.low > row.chance + 0.1
    assert set(run.results["similarity"].query("measure == 'cka'")["n"]) == {4 * 330}
    assert not any("sentence" in plot.chart.caption for study in run.studies for plot in run.plots(study))


@pytest.mark.parametrize("label", ["oxygens", "early"])
def test_a_molecule_models_score_matches_scikit_learn(label, tmp_path, undrawn):
    path = support.molecule_table(tmp_path / "m.csv")
    folder, table = (
        repana.train(objective="property", corpus=path, label=label, out=tmp_path / "model", **TINY),
        pd.read_csv(path),
    )
    run = repana.analyze(folder, path, tmp_path / "run", only=None if label == "early" else "property")
    predicted = repana.load_model(folder)(
        **graph_inputs([graph_of(smiles) for smiles in table["SMILES"]])
    ).predicted.detach()
    expected = (
        roc_auc_score(table[label], predicted.softmax(1)[:, 1])
        if label == "early"
        else (table[label] - predicted[:, 0].numpy()).abs().mean()
    )
    assert run.results["property"]["value"][0] == pytest.approx(expected, abs=1e-4)
    assert label == "oxygens" or {"information", "neighbours", "influence", "projection"} <= set(run.results)


def test_variants_are_trained_with_paired_seeds_and_compared_by_t_intervals(images, tmp_path, monkeypatch):
    options = TINY | {"variants": "ln,BN+bn", "seeds": 3, "decoder_layers": 1, "measured_layers": "final"}
    run = repana.train_norms("images", images, tmp_path, **options)
    seeds = pd.read_csv(tmp_path / "results/seeds.csv").query("measure == 'uniformity' and group == 'sentences'")
    values = seeds.pivot(index="seed", columns="model", values="value")
    assert values.shape == (3, 3) and values["untrained"].nunique() == 3
    ranking = run.results["ranking"].set_index("model")
    assert list(ranking.index) == list(values[["LN", "BN+BN"]].mean().sort_values().index)
    assert ranking.loc["LN", ["low", "high"]].tolist() == pytest.approx(
        np.clip(stats.ttest_1samp(values["LN"], 0).confidence_interval(), -8, 0), abs=1e-5
    )
    scores = pd.read_csv(tmp_path / "results/seeds.csv").query("measure == 'isoscore' and group == 'sentences'")
    assert ranking.loc["LN", "isoscore"] == pytest.approx(scores.query("model == 'LN'")["value"].mean())
    contrast = cell(run.results["contrasts"], "uniformity", 1, "sentences", "final", model="BN+BN", other_model="LN")
    assert [contrast.low, contrast.high] == pytest.approx(
        stats.ttest_rel(values["BN+BN"], values["LN"]).confidence_interval(), abs=1e-5
    )
    speed = cell(run.results["speed"], "seconds_per_step", 1, site="final", model="BN+BN")
    assert speed.value > 0 and speed.added_parameters == 3 * 2 * 8
    assert "score_against_uniformity" in run.figures and "t intervals over 3 seeds" in run.report.read_text()
    # The pixels show the class plainly, so no model can beat them.
    assert cell(run.results["score"], "accuracy", 1, site="final", model="LN").trivial == 1
    assert [text.split(":")[0] for text in run.warnings if "does not beat raw pixels" in text] == ["LN", "BN+BN"]
    assert kinds.tabulate(run.plots("score")[0]).iloc[-1, :2].tolist() == ["raw pixels", "1.00"]
    assert "raw pixels" in [text.get_text() for text in run.figure("score").legends[0].texts]

    monkeypatch.setattr(TrainingLoop, "run", None)
    monkeypatch.setattr("repana.pipeline.capture.load_checkpoint", None)
    monkeypatch.setattr(variants, "write_report", lambda run: None)
    pd.testing.assert_frame_equal(
        repana.train_norms("images", images, tmp_path, **options).results["ranking"].set_index("model"), ranking
    )
    with pytest.raises(repana.RepanaError, match="differs in: width"):
        repana.train_norms("images", images, tmp_path, **options | {"width": 16})


def test_text_variants_start_from_a_checkpoint_and_average_their_judges(pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(variants, "write_report", lambda run: None)
    init, other = support.save_checkpoint(tmp_path / "bert"), tmp_path / "other.csv"
    pd.read_csv(pairs)[:70].to_csv(other, index=False)
    options = {
        "init": init,
        "variants": ["ln", "bn+ln"],
        "seeds": 1,
        "judge": [pairs, other],
        "steps": 2,
        "batch_size": 4,
    }
    scores = repana.train_norms("text", support.sentences(400), tmp_path / "run", **options).results["score"]
    overall, *each = scores.query("model == 'untrained' and measure == 'spearman'")["value"]
    untouched = repana.analyze(init, pairs, tmp_path / "plain", only="relatedness", layers="final").results[
        "relatedness"
    ]
    assert overall == pytest.approx(np.mean(each)) and each[0] == pytest.approx(
        cell(untouched, "spearman", 3, "score", "final", pooling="cls").value
    )
    correlations = []
    for table in map(pd.read_csv, (pairs, other)):
        vectors = TfidfVectorizer(sublinear_tf=True).fit_transform([*table["sentence1"], *table["sentence2"]]).toarray()
        correlations.append(stats.spearmanr(np.multiply(*np.split(vectors, 2)).sum(1), table["score"]).statistic)
    assert scores["trivial"].dropna().tolist() == pytest.approx([np.mean(correlations)] * 3, abs=0.01)


@pytest.mark.parametrize(
    ("measure", "value", "warns"),
    [("auc", 0.6, False), ("auc", 0.5, True), ("absolute_error", 0.4, False), ("absolute_error", 0.6, True)],
)
def test_a_score_that_does_not_beat_the_trivial_method_warns(measure, value, warns):
    assert bool(Trivial("a constant prediction", 0.5).warnings({"measure": measure, "value": value})) == warns


@pytest.mark.parametrize(("flags", "seed"), [([], 7), (["--seed", "0"], 0)])
def test_a_flag_overrides_the_recipe_even_at_its_default_value(flags, seed, images, tmp_path, monkeypatch):
    def stop(trial):
        raise repana.RepanaError(seeds.append(trial.baseline.recipe.seed) or "Stopped.")

    seeds, recipe = [], support.write(tmp_path / "recipe.toml", "seed = 7\n")
    monkeypatch.setattr(variants.Trial, "check", stop)
    given = ["--domain", "images", "--corpus", images, "--recipe", recipe, "--out", tmp_path / "run"]
    assert main(["norms", "--train", *map(str, given), *flags]) == 1 and seeds == [seed]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("one", "two checkpoints or more"),
        ("a b --seeds 2", "--seeds: needs --train"),
        ("--train", "--domain is missing"),
        ("--train --domain images --variants ln,rms", "no norm 'rms'"),
        ("--train --domain images --variants ln", "two or more"),
        ("--train --domain images --pool mean", "--pool: does not go with --train"),
        ("--train --domain images --objective mlm", "does not compare norms on images"),
        ("--train --domain molecules --corpus nowhere.csv", "no such file"),
    ],
)
def test_bad_input_gives_a_one_line_error(arguments, message, tmp_path, capsys):
    assert main(["norms", *arguments.split(), "--out", str(tmp_path / "out")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "out").exists()
