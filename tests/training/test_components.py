from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from repana import RepanaError
from repana.extraction.batching import Examples
from repana.training.data import batches
from repana.training.data.vocabulary import END, MASK, Vocabulary, learn_tokenizer
from repana.training.objectives.token_targets import IGNORED, OBJECTIVES, Noise, make_batch
from repana.training.objectives.tokens import TokenTask
from repana.training.recipe import Recipe
from repana.training.recipe_file import build_recipe
from tests import support

SENTENCES = [np.append(ids, END) for ids in np.random.default_rng(0).integers(3, 1000, (2000, 50))]


def recipe(**keys):
    return Recipe(**{"objective": "lm", "corpus": "x", "out": "y"} | keys)


def build_model(recipe, vocabulary):
    return TokenTask(recipe, vocabulary, (), ()).build_model()


def noise():
    return Noise(np.random.default_rng(1), Vocabulary.learned(1000))


def test_masking_is_80_10_10_of_15_percent():
    batch, ids = make_batch(OBJECTIVES["mlm"], [SENTENCES], noise()), torch.tensor(np.array(SENTENCES))
    selected, shown = batch["labels"] != IGNORED, batch["input_ids"]
    assert selected[:, :-1].double().mean() == pytest.approx(0.15, abs=0.005) and not selected[:, -1].any()
    assert torch.equal(batch["labels"][selected], ids[selected]) and torch.equal(shown[~selected], ids[~selected])
    shares = [(shown[selected] == wanted).double().mean() for wanted in (MASK, ids[selected])]
    assert shares == pytest.approx([0.8, 0.1], abs=0.01)


@pytest.mark.parametrize("objective", ["mt", "lm"])
def test_token_dropout_alters_only_the_encoders_input(objective):
    plain, noisy = (make_batch(OBJECTIVES[objective], [SENTENCES, SENTENCES], noise(), share) for share in (0, 0.1))
    assert [name for name in plain if not torch.equal(plain[name], noisy[name])] == ["input_ids"]
    assert (plain["input_ids"] != noisy["input_ids"]).double().mean() == pytest.approx(0.1, abs=0.005)
    assert torch.equal(plain.get("decoder_input_ids", plain["input_ids"])[:, 1:], plain["labels"][:, :-1])


@given(st.lists(st.integers(1, 30), min_size=1, max_size=200), st.integers(1, 100), st.integers(0, 50))
def test_batches_hold_every_sentence_once_and_resume_anywhere(lengths, tokens, done):
    lengths = np.array(lengths)
    sides = [Examples(np.zeros(lengths.sum()), lengths, lengths.cumsum() - lengths)]
    epoch = batches.by_length(sides, tokens, np.random.default_rng(0))
    assert sorted(np.concatenate(epoch)) == list(range(len(lengths)))
    assert max(lengths[rows].sum() for rows in epoch) < tokens + lengths.max()
    later = next(islice(batches.schedule(sides, tokens, 0, 0), done, None))
    assert np.array_equal(next(batches.schedule(sides, tokens, 0, done)), later)


def test_one_seed_gives_one_initial_encoder_under_every_objective():
    shape = {"width": 8, "layers": 2}
    mt, lm, mlm = (build_model(recipe(objective=one, **shape), 300).encoder.state_dict() for one in ("mt", "lm", "mlm"))
    torch.testing.assert_close(mt, lm, rtol=0, atol=0)
    torch.testing.assert_close(mt, mlm, rtol=0, atol=0)
    other = build_model(recipe(seed=1, **shape), 300).encoder.state_dict()
    assert not torch.equal(mt["embed_tokens.weight"], other["embed_tokens.weight"])


@pytest.mark.parametrize("step", [1, 2000, 4000, 50_000])
def test_the_learning_rate_follows_vaswani_et_al(step):
    rate = recipe(learning_rate=(512 * 4000) ** -0.5, warmup=4000).rate(step)
    assert rate == pytest.approx(512**-0.5 * min(step**-0.5, step * 4000**-1.5))


def test_the_tokenizer_loses_no_character():
    tokenizer, text = learn_tokenizer(support.sentences(50), 300, 64, masks=False), "Größe 猫 , the fox !"
    assert tokenizer.decode(tokenizer(text)["input_ids"], skip_special_tokens=True).strip() == text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stpes = 5", "2.*no key 'stpes'. Did you mean steps"),
        ('steps = "5"', "2.*not an integer"),
        ("dropout = 1.5", "2.*out of range"),
        ("[model]", "2.*opens a table"),
        ("steps = ", "not TOML"),
        ("heads = 5", "does not divide"),
    ],
)
def test_a_wrong_recipe_names_its_line(line, message, tmp_path):
    with pytest.raises(RepanaError, match=message):
        build_recipe(support.write(tmp_path / "r.toml", f'objective = "lm"\n{line}\n'), {"corpus": "x", "out": "y"})


def test_flags_override_a_recipe_as_windows_saves_it(tmp_path):
    support.write(tmp_path / "text.txt", "a")
    text = '\ufeffobjective = "lm"\r\ncorpus = "text.txt"\r\nout = "model"\r\nsteps = 5\r\npre_norm = true'
    found = build_recipe(support.write(tmp_path / "r.toml", text), {"steps": 7, "pre_norm": False, "width": None})
    assert (found.steps, found.pre_norm, found.corpus) == (7, False, str(tmp_path / "text.txt"))
