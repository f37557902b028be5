import json
import math

import pytest
import torch
import transformers as hf

import repana
from repana.cli import main
from repana.report.figures import drawing
from repana.results.run import FIGURE_FORMATS
from repana.specs import depth_width_law
from tests import support


@pytest.mark.parametrize(
    ("size", "computed", "papers"),
    [
        (12 * 12 * 768**2, (23.04, 554), (23, 555)),
        (12 * 24 * 1024**2, (31.62, 892), (32, 886)),
        (12 * 24 * 2048**2, (41.63, 1555), (42, 1550)),
        (12 * 32 * 4096**2, (54.31, 3144), (54, 3150)),
        (12 * 40 * 5140**2, (59.58, 4212), (60, 4200)),
        (12 * 96 * 12288**2, (80.46, 13422), (80, 13500)),
        (1e12, (94.75, 29657), (95, 30100)),
    ],
)
def test_the_law_gives_the_published_shapes(size, computed, papers):
    depth, advice = depth_width_law.best_depth(size), repana.advise(params=size)
    assert (round(depth, 2), round(depth_width_law.transition_width(depth))) == computed
    assert advice.depth == papers[0] and advice.width == pytest.approx(papers[1], rel=0.02)
    assert advice.extrapolated == bool(advice.warnings) == (size > 2.83e9)


def test_the_fitted_range_and_shapes_of_equal_size():
    assert [
        depth_width_law.format_size(depth_width_law.transition_size(depth)) for depth in depth_width_law.FITTED_DEPTHS
    ] == ["3.34M", "2.83B"]
    budget = depth_width_law.count_block_parameters(6, 128)
    assert (
        depth_width_law.best_depth(budget) == pytest.approx(2.97, abs=0.005)
        and repana.advise(params=budget).extrapolated
    )
    for depth in (2, 6, 12):
        assert depth_width_law.count_block_parameters(
            depth, depth_width_law.width_for(budget, depth, 4)
        ) == pytest.approx(budget, rel=0.04)


def test_a_budget_gives_json_or_a_plot(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(drawing, "FIGURE_FORMATS", FIGURE_FORMATS)
    monkeypatch.chdir(tmp_path)
    assert main(["advise", "--params", "1.3B", "--json"]) == 0 and not list(tmp_path.iterdir())
    advice = json.loads(capsys.readouterr().out)
    assert (advice["depth"], advice["width"]) == (42, 8 * round(math.sqrt(1.3e9 / 12 / 42) / 8))
    assert main(["advise", "--params", "1.3e9"]) == 0 and len(list(tmp_path.glob("runs/*/depth.p*"))) == 2


@pytest.mark.parametrize("arguments", [[], ["--params", "lots"], ["--params", "nan"], ["--params", "0"], ["."]])
def test_bad_input_gives_a_one_line_error(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["advise", *arguments]) == 1 and capsys.readouterr().err.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("family", support.FAMILIES)
def test_every_family_is_read_and_only_factored_ones_are_flagged(family, tmp_path):
    advice, factored = repana.advise(support.save_checkpoint(tmp_path, family)), family in ("albert", "electra", "opt")
    depth = {"albert": 4, "t5": 5, "bart": 5, "marian": 5}.get(family, 3)
    assert (advice.model.depth, advice.model.width, advice.model.attention_size) == (depth, 16, 16)
    assert advice.model.rank == advice.model.rank_limit == (8 if factored else 16)
    assert any("bottleneck" in warning for warning in advice.warnings) == factored
    assert any("gated" in note for note in advice.notes) == (family in ("llama", "qwen2", "modernbert"))


def test_a_configuration_is_enough(tmp_path):
    hf.T5Config(d_model=1024, d_kv=128, num_heads=128, d_ff=65536, num_layers=24).save_pretrained(tmp_path)
    advice = repana.advise(tmp_path)
    assert advice.model.attention_size == 16 * 1024 and advice.model.block_parameters == pytest.approx(11.3e9, rel=0.01)
    assert advice.model.rank is None and advice.warnings[0].startswith("Attention bottleneck")


def test_the_rank_is_measured_on_the_weights_in_whichever_shard(tmp_path):
    model = support.model("bert", hf.AutoModelForMaskedLM, hidden_size=32)
    table = model.get_input_embeddings().weight.data
    table.copy_(torch.randn(len(table), 16) @ torch.randn(16, 32))
    model.save_pretrained(tmp_path / "product", max_shard_size="20KB")
    assert repana.advise(tmp_path / "product").model.rank == 16
    table.copy_(torch.linalg.qr(torch.randn(len(table), 5))[0] @ torch.linalg.qr(torch.randn(32, 5))[0].T)
    model.save_pretrained(tmp_path / "even")
    assert repana.advise(tmp_path / "even").model.effective_rank == pytest.approx(5, abs=1e-3)


@pytest.mark.parametrize(("name", "rank"), [("albert/albert-base-v2", 128), ("google-bert/bert-base-cased", 768)])
def test_albert_is_flagged_and_bert_is_not(name, rank):
    advice = repana.advise(support.from_hub(name))
    assert advice.model.rank == rank and bool(advice.warnings) == (rank < 768)
    assert advice.depth == 23 and advice.model.standing == "too shallow"
