import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

import repana
from repana.corpus.media.molecules import graph_of
from repana.models.molecules import MoleculeConfig, MoleculeTransformer, graph_inputs
from tests import support


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return support.image_folder(tmp_path_factory.mktemp("images"), 7)


def opened(folder):
    return [Image.open(path).convert("RGB") for path in sorted(folder.glob("*/*"))]


@pytest.mark.parametrize(
    ("family", "specials"), [("vit", 1), ("dinov2", 1), ("deit", 2), ("dinov2_with_registers", 5), ("vit_mae", 1)]
)
def test_patch_states_equal_output_hidden_states(family, specials, images, tmp_path):
    model, processor = support.vision_model(family), support.image_processor()
    store = repana.capture(model, images, tmp_path, tokenizer=processor)
    given = dict(processor(opened(images), return_tensors="pt"))
    if family == "vit_mae":
        assert model.config.mask_ratio == 0.75
        model.config.mask_ratio, given["noise"] = 0.0, torch.arange(16.0).expand(7, -1)
    expected = model(**given, output_hidden_states=True)
    for layer in range(3):
        torch.testing.assert_close(store.layer(layer), expected.hidden_states[layer].flatten(0, 1))
    torch.testing.assert_close(store.layer("final", pool="cls"), expected.last_hidden_state[:, 0])
    first = store.tokens.query("sentence == 0")
    assert first["special"].tolist() == [True] * specials + [False] * 16
    assert first.iloc[specials + 3][["token", "region"]].tolist() == ["r1c4", "top right"]


def test_a_real_vision_checkpoint_loads_with_its_processor(images, tmp_path):
    name = support.from_hub("facebook/dinov2-small")
    store = repana.capture(name, images, tmp_path, max_tokens=300, layers="final")
    image = Image.open(images / store.sentences["text"][0]).convert("RGB")
    given = hf.AutoImageProcessor.from_pretrained(name, backend="pil")(image, return_tensors="pt")
    torch.testing.assert_close(
        store.layer("final"), hf.AutoModel.from_pretrained(name)(**given).last_hidden_state[0], atol=1e-3, rtol=0
    )


def test_a_model_and_a_corpus_that_do_not_fit_are_refused(images, checkpoint, tmp_path):
    vit, options = support.vision_model("vit"), {"tokenizer": support.image_processor()}
    swin = hf.AutoModel.from_config(
        hf.SwinConfig(image_size=16, patch_size=2, embed_dim=8, depths=[1, 1], num_heads=[1, 1], window_size=2)
    )
    for model, corpus, given, message in (
        (checkpoint, images, {}, "reads text, and .* holds images"),
        (vit, ["Text."], options, "reads images, and .* holds text"),
        (vit, images, {"tokenizer": support.tokenizer()}, "Pass its image processor"),
        (swin, images, options, "one state for each patch"),
    ):
        with pytest.raises(repana.RepanaError, match=message):
            repana.capture(model, corpus, tmp_path / "out", **given)
    assert not (tmp_path / "out").exists()


def test_atom_states_do_not_depend_on_the_batch_or_on_how_the_smiles_is_written(tmp_path):
    torch.manual_seed(0)
    model = MoleculeTransformer(
        MoleculeConfig(hidden_size=8, intermediate_size=8, num_attention_heads=2, num_hidden_layers=2)
    ).eval()
    store = repana.capture(model, ["CCO", "c1ccccc1CCN", "not SMILES", "OCC", "COC"], tmp_path)
    assert store.tokens["token"][:4].tolist() == ["[CLS]", "C", "C", "O"] and "not SMILES" in " ".join(store.notes)
    torch.testing.assert_close(store.layer(2)[:4], model(**graph_inputs([graph_of("CCO")])).last_hidden_state[0])
    ethanol, _, backwards, ether = store.layer("final", pool="cls")
    assert np.allclose(ethanol, backwards, atol=1e-5) and not np.allclose(ethanol, ether, atol=1e-3)
