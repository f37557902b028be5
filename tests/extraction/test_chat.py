import copy
import json

import pytest
import torch
import transformers as hf
from tokenizers import processors

import repana
from repana import RepanaError
from tests import support

TURNS = "{% for m in messages %}{{ m.role }} ( {{ m.content | trim }} ) [SEP] {% endfor %}"


def chat_tokenizer(template_bos=True, tokenizer_bos=True):
    tokenizer = support.tokenizer(bos_token="[CLS]", chat_template="{{ bos_token }}" * template_bos + TURNS)
    single = "[CLS] $A" if tokenizer_bos else "$A"
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(single, special_tokens=[("[CLS]", 2)])
    return tokenizer


def conversation(*contents):
    return [{"role": role, "content": text} for role, text in zip(("user", "assistant"), contents, strict=False)]


@pytest.mark.parametrize("bos", [(True, True), (True, False), (False, True)])
def test_one_bos_and_roles_and_pooling(bos, tmp_path):
    model, tokenizer, messages = support.model("llama"), chat_tokenizer(*bos), conversation(" user", "the red fox ")
    path = support.write(tmp_path / "chat.jsonl", json.dumps({"source": "a set", "messages": messages}))
    store = repana.capture(model, path, tmp_path / "store", tokenizer=tokenizer)
    tokens = store.tokens
    ids = chat_tokenizer().apply_chat_template(messages)["input_ids"]
    assert tokens["token_id"].tolist() == ids and ids.count(2) == 1
    assert tokens["special"].equals(tokens["role"] == "template")
    own = tokens[~tokens["special"]]
    assert own.groupby("role", observed=True)["token"].agg(list).to_dict() == {
        "user": ["u", "##s", "##e", "##r"],
        "assistant": ["the", "red", "fox"],
    }
    assert own.index[0] == 6  # the user's "user", not the template's
    expected = model(torch.tensor([ids])).last_hidden_state[0].detach()[own.index.tolist()]
    pooled = repana.capture(model, path, tmp_path / "pooled", tokenizer=tokenizer, pool="mean,last")
    for one in (store, pooled):
        torch.testing.assert_close(one.layer("final", pool="mean")[0], expected.mean(0))
        torch.testing.assert_close(one.layer("final", pool="last")[0], expected[-1])


@pytest.mark.parametrize(("group_by", "groups"), [(None, {"user", "assistant"}), ("topic", {"=a", "$b"})])
def test_studies_group_by_role_or_any_column(group_by, groups, tmp_path, undrawn):
    pairs = zip(support.sentences(160), support.sentences(160, 1), strict=True)
    corpus = [{"messages": conversation(*pair), "topic": ("=a", "$b")[n % 2]} for n, pair in enumerate(pairs)]
    options = {"tokenizer": chat_tokenizer(), "only": "change,geometry", "layers": "1,2", "group_by": group_by}
    run = repana.analyze(support.model("llama"), corpus, tmp_path, **options)
    for table in run.results.values():
        assert set(table["group"][table["grouping"] == (group_by or "role")]) == groups
    assert len(run.results) == 2 and run.figure(f"change_by_{group_by or 'role'}").axes


def test_conversations_need_a_template_and_well_formed_messages(checkpoint, tmp_path):
    with pytest.raises(RepanaError, match="no chat template"):
        repana.capture(checkpoint, [conversation("a")], tmp_path / "store")
    lines = [{"messages": conversation("a")}, {"messages": [{"content": "b"}]}]
    path = support.write(tmp_path / "chat.jsonl", "\n".join(map(json.dumps, lines)))
    with pytest.raises(RepanaError, match=r"chat\.jsonl.*2.*message 1 lacks a role"):
        repana.capture(checkpoint, path, tmp_path / "store")


def test_the_end_of_the_assistants_turn_is_scored_and_listed_as_the_largest_change(tmp_path):
    base, tokenizer = support.model("llama", hf.AutoModelForCausalLM), chat_tokenizer()
    tokenizer.chat_template = tokenizer.chat_template.replace(" ) [SEP]", "[SEP]")
    tuned = copy.deepcopy(base)
    tuned.lm_head.bias = torch.nn.Parameter(4.0 * (torch.arange(support.VOCABULARY) == tokenizer.sep_token_id))
    corpus = [conversation(*pair) for pair in zip(support.sentences(40), support.sentences(40, 1), strict=True)]
    options = {"tokenizer": tokenizer, "only": "predictions", "lenses": "none", "reference": "base"}
    run = repana.compare({"base": base, "tuned": tuned}, corpus=corpus, out=tmp_path, **options)
    table, losses = run.results["predictions"], []
    for messages in corpus:
        ids = torch.tensor([tokenizer.apply_chat_template(messages)["input_ids"]])
        losses.append(float(-base(ids).logits[0, -2].detach().log_softmax(0)[ids[0, -1]]))
    end = support.cell(table, "loss", 3, "end of turn", "final", model="base")
    assert (end.value, end.n) == (pytest.approx(sum(losses) / 40), 40)
    largest = table[table["measure"] == "token_loss_change"].iloc[0]
    change = support.cell(run.results["difference"], "loss", 3, "end of turn", "final")
    assert largest.token == "[SEP]" and largest.value == pytest.approx(change.value) and change.high < -3
    assert "The tokens whose loss changed most" in run.report.read_text()
