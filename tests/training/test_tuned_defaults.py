import pytest

import repana
from repana.options import resolve
from repana.options.commands import VariantOptions
from repana.tools.norm_training.trial import Trial
from repana.training.folder import TrainingFolder
from tests import support

TINY = {"width": 8, "heads": 2, "layers": 1, "vocabulary": 300, "steps": 2}


@pytest.fixture
def text(tmp_path):
    return support.write(tmp_path / "text.txt", "\n".join(support.sentences(400)))


def optimizer_of(folder):
    return TrainingFolder(folder).record()["recipe"]["optimizer"]


@pytest.mark.parametrize(
    ("line", "optimizer"), [("", "muon"), ("learning_rate = 0.01", "adam"), ('optimizer = "adam"', "adam")]
)
def test_a_new_model_uses_muon_unless_its_recipe_was_written_for_adam(line, optimizer, text, tmp_path):
    recipe = support.write(tmp_path / "recipe.toml", f'objective = "lm"\n{line}\n')
    assert optimizer_of(repana.train(recipe, corpus=text, out=tmp_path / "model", **TINY)) == optimizer


def test_a_run_that_began_with_adam_resumes_with_it_until_it_is_overwritten(text, tmp_path):
    keys = TINY | {"objective": "lm", "corpus": text, "out": tmp_path / "model"}
    repana.train(**keys, optimizer="adam")
    assert optimizer_of(repana.train(**keys | {"steps": 3})) == "adam"
    assert optimizer_of(repana.train(**keys, overwrite=True)) == "muon"


def image_recipe(folder, options=None, **keys):
    recipe = Trial.of("images", resolve(options or {}, VariantOptions), {"out": folder, **keys}).baseline.recipe
    return recipe.optimizer, recipe.width, recipe.mask_ratio, recipe.patch_size


def test_image_comparisons_get_all_tuned_defaults_or_none(tmp_path):
    assert image_recipe(tmp_path, steps=9) == ("muon", 384, 0.5, 14)
    assert image_recipe(tmp_path, corpus="my-images") == ("muon", 384, 0.5, None)
    assert image_recipe(tmp_path, learning_rate=0.003) == ("adam", 64, 0.75, None)
    assert image_recipe(tmp_path, {"variants": {"a": {}, "b": {"layers": 2}}}) == ("adam", 64, 0.75, None)


def test_an_image_comparison_that_began_with_the_plain_defaults_keeps_them(tmp_path):
    TrainingFolder(tmp_path / "models" / "LN" / "seed-0").begin({"optimizer": None})
    assert image_recipe(tmp_path) == ("adam", 64, 0.75, None)
    assert image_recipe(tmp_path, {"overwrite": True}) == ("muon", 384, 0.5, 14)


def test_a_given_number_of_steps_overrides_the_tuned_one(tmp_path):
    trial = Trial.of("images", resolve({}, VariantOptions), {"out": tmp_path, "steps": 9})
    assert trial.baseline.recipe.steps == 9
