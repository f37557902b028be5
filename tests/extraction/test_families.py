"""Compare captured states with `output_hidden_states`, computed one sentence at a time and without padding."""

import pytest
import torch
import transformers as hf

import repana
from tests import support

SOURCES, TARGETS = support.sentences(12), support.sentences(12, seed=1)


def assert_agrees(stack, passes):
    """Check a store against `passes`, which holds each sentence's hidden states and last hidden state."""
    assert stack.num_layers == len(passes[0][0])
    for layer in range(stack.num_layers - 1):
        torch.testing.assert_close(
            stack.layer(layer), torch.cat([hidden[layer][0] for hidden, _ in passes]), atol=1e-4, rtol=1e-4
        )
    torch.testing.assert_close(stack.layer("final"), torch.cat([last[0] for _, last in passes]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", support.FAMILIES)
@torch.no_grad()
def test_agrees_with_hidden_states(tmp_path, family):
    model, tokenizer = support.model(family), support.tokenizer()
    store = repana.capture(model, SOURCES, tmp_path, tokenizer=tokenizer, target=TARGETS)
    ids = [torch.tensor([tokenizer(text).input_ids]) for text in SOURCES]
    assert store.tokens["token_id"].tolist() == torch.cat(ids, 1)[0].tolist()
    if not model.config.is_encoder_decoder:
        outputs = [model(input_ids=one, output_hidden_states=True) for one in ids]
        assert store.stacks == ["decoder" if family in support.CAUSAL else "encoder"]
        assert_agrees(store, [(out.hidden_states, out.last_hidden_state) for out in outputs])
        return
    shifted = [torch.tensor([[0, *tokenizer(text).input_ids[:-1]]]) for text in TARGETS]
    outputs = [
        model(input_ids=a, decoder_input_ids=b, output_hidden_states=True) for a, b in zip(ids, shifted, strict=True)
    ]
    assert (store.stack("encoder").causal, store.stack("decoder").causal) == (False, True)
    assert_agrees(store, [(out.encoder_hidden_states, out.encoder_last_hidden_state) for out in outputs])
    assert_agrees(store.stack("decoder"), [(out.decoder_hidden_states, out.last_hidden_state) for out in outputs])


@pytest.mark.parametrize(
    ("family", "norm"), [("gpt2", "ln_f"), ("llama", "norm"), ("t5", "encoder.final_layer_norm"), ("bert", None)]
)
@torch.no_grad()
def test_the_last_layer_is_the_last_blocks_own_output(tmp_path, family, norm):
    model = support.model(family)
    store = repana.capture(model, SOURCES, tmp_path, tokenizer=support.tokenizer())
    last, final = store.layer(3), store.layer("final")
    torch.testing.assert_close(model.get_submodule(norm)(last) if norm else last, final)
    assert torch.equal(last, final) == (norm is None)


def test_albert_gives_a_layer_for_each_call(tmp_path):
    store = repana.capture(support.model("albert"), SOURCES, tmp_path, tokenizer=support.tokenizer())
    assert len({round(float(store.layer(layer).square().sum()), 3) for layer in range(store.num_layers)}) == 5


def test_two_stacks_are_kept_apart_and_plain_text_needs_no_decoder(tmp_path):
    model, tokenizer = support.model("t5"), support.tokenizer("unigram")
    both = repana.capture(model, SOURCES, tmp_path / "both", tokenizer=tokenizer, target=TARGETS)
    model.decoder.register_forward_pre_hook(lambda *_: pytest.fail("the decoder ran"))
    alone = repana.capture(model, SOURCES, tmp_path / "alone", tokenizer=tokenizer)
    assert (alone.stacks, alone.num_layers, both.stack("decoder").num_layers) == (["encoder"], 4, 3)
    torch.testing.assert_close(alone.layer(2), both.layer(2))
    assert len(both.layer(2, stack="decoder")) == len(both.stack("decoder").tokens) != len(both.tokens)
    with pytest.raises(repana.RepanaError, match="targets"):
        alone.layer(0, stack="decoder")


@pytest.mark.parametrize(
    ("family", "auto", "head"),
    [
        ("gpt2", hf.AutoModelForCausalLM, "lm_head"),
        ("bert", hf.AutoModelForMaskedLM, "cls"),
        ("t5", hf.AutoModelForSeq2SeqLM, "lm_head"),
    ],
)
def test_the_output_head_never_runs(tmp_path, family, auto, head):
    model = support.model(family, auto)
    model.get_submodule(head).register_forward_pre_hook(lambda *_: pytest.fail("the head ran"))
    assert (
        repana.capture(model, SOURCES, tmp_path, tokenizer=support.tokenizer(), target=TARGETS).layer("final").shape[1]
        == 16
    )


def test_an_encoder_that_was_saved_without_its_decoder(tmp_path):
    model = hf.T5EncoderModel(support.model("t5").config).eval()
    model.save_pretrained(tmp_path / "encoder")
    store = repana.capture(tmp_path / "encoder", SOURCES[:1], tmp_path / "store", tokenizer=support.tokenizer())
    torch.testing.assert_close(store.layer("final"), model(torch.tensor([store.tokens["token_id"].tolist()]))[0][0])


def test_left_padding_shifts_no_position(tmp_path):
    model, tokenizer = support.model("gpt2"), support.tokenizer("bytes", padding_side="left")
    alone = repana.capture(model, ["Hi."], tmp_path / "alone", tokenizer=tokenizer)
    batched = repana.capture(model, ["Hi.", "the old fox " * 7], tmp_path / "batched", tokenizer=tokenizer)
    torch.testing.assert_close(batched.layer(3)[: len(alone.tokens)], alone.layer(3))
    assert len(batched.layer(3)) == len(alone.tokens) + len(tokenizer("the old fox " * 7).input_ids)
    assert (tokenizer.pad_token, tokenizer.padding_side) == (None, "left")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_cuda_agrees_with_the_cpu_and_the_model_returns(tmp_path):
    model = support.model("gpt2")
    cpu, cuda = (
        repana.capture(model, SOURCES, tmp_path / d, tokenizer=support.tokenizer(), device=d) for d in ("cpu", "cuda")
    )
    torch.testing.assert_close(cuda.layer(3), cpu.layer(3), atol=1e-4, rtol=1e-4)
    assert model.device.type == "cpu"


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "distilbert/distilbert-base-uncased"])
@torch.no_grad()
def test_a_pretrained_checkpoint_by_name(tmp_path, name):
    store = repana.capture(support.from_hub(name), SOURCES, tmp_path, device="cpu")
    model, tokenizer = hf.AutoModel.from_pretrained(name), hf.AutoTokenizer.from_pretrained(name)
    outputs = [model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True) for text in SOURCES]
    expected = torch.cat([out.hidden_states[5][0] for out in outputs])
    assert ((store.layer(5) - expected).norm(dim=1) / expected.norm(dim=1)).max() < 1e-5
    assert len(store.manifest["model"]["commit"]) == 40


@pytest.mark.parametrize(
    "config",
    [
        hf.FunnelConfig(vocab_size=400, block_sizes=[1, 1], d_model=16, n_head=2, d_head=8, d_inner=24),
        hf.XLMConfig(vocab_size=400, emb_dim=16, n_layers=2, n_heads=2),
    ],
    ids=["funnel", "xlm"],
)
def test_a_model_without_plain_blocks_is_refused(tmp_path, config):
    model = getattr(hf, type(config).__name__.replace("Config", "Model"))(config)
    with pytest.raises(repana.RepanaError, match="blocks="):
        repana.capture(model, SOURCES, tmp_path, tokenizer=support.tokenizer())
