import gzip
import struct
import sys

import numpy as np
import pytest
from PIL import Image

from repana import RepanaError
from repana.corpus.load import load_corpus
from repana.corpus.media.molecules import as_molecules, graph_of, scaffold_of
from tests import support


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


def test_a_folder_gives_classes_and_names_what_it_skips(tmp_path):
    support.image_folder(tmp_path, 6)
    whole = load_corpus(tmp_path)
    support.write(tmp_path / "top" / "cut.PNG", (tmp_path / "top" / "0002.png").read_bytes()[:60])
    for name in ("left/fake.jpg", "left/._0000.png", "notes.txt"):
        support.write(tmp_path / name, "text")
    corpus = load_corpus(tmp_path)
    assert [one.fields["label"] for one in corpus.read()] == ["left", "left", "right", "right", "top", "top"]
    assert corpus.sha256 == whole.sha256 and not whole.notes
    assert all(part in corpus.notes[0] for part in ("skipped 2 of 8", "left/fake.jpg (not an image", "top/cut.PNG"))
    Image.new("L", (8, 8)).save(tmp_path / "top" / "0002.png")
    assert load_corpus(tmp_path).sha256 != whole.sha256


def test_images_as_cameras_and_editors_save_them_give_the_same_pixels(tmp_path):
    pixels = support.stripes(1)[0][0]
    plain, turned = Image.fromarray(pixels), Image.Exif()
    turned[274] = 6
    plain.save(tmp_path / "plain.bmp")
    plain.convert("RGBA").save(tmp_path / "alpha é.PNG")
    plain.convert("P").save(tmp_path / "palette.gif")
    plain.rotate(90).save(tmp_path / "turned.png", exif=turned)
    Image.fromarray(pixels.astype(np.uint16) * 257).save(tmp_path / "deep.tiff")
    corpus = load_corpus(tmp_path)
    assert corpus.size == 5 and corpus.label is None
    for one in corpus.read():
        assert np.array_equal(one.media.pixels(8, 1)[0], pixels), one.text


def test_an_image_past_the_limit_is_named_and_skipped(tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "small.png")
    Image.new("1", (9500, 9500)).save(tmp_path / "huge.png")
    corpus = load_corpus(tmp_path)
    assert corpus.size == 1 and "huge.png" in corpus.notes[0]


def test_idx_files_find_their_labels_and_damage_is_named(tmp_path):
    pixels, path = support.stripes(4)[0], tmp_path / "my-images-idx3-ubyte.gz"
    support.write(path, gzip.compress(idx(pixels)))
    labels = support.write(tmp_path / "my-labels-idx1-ubyte", idx(np.array([3, 1, 4, 1], dtype=np.uint8)))
    found = list(load_corpus(path).read())
    assert [one.fields["label"] for one in found] == list("3141")
    assert np.array_equal([one.media.pixels(8, 1)[0] for one in found], pixels)
    with pytest.raises(RepanaError, match="not images"):
        load_corpus(labels)
    for content, message in (
        (idx(pixels[:3]), "4 labels for 3 images"),
        (idx(pixels)[:-1], "ends after 255"),
        (idx(pixels)[:9], "header"),
    ):
        with pytest.raises(RepanaError, match=message):
            load_corpus(support.write(path, content))


def test_unreadable_smiles_are_named_counted_and_skipped(tmp_path, capfd):
    path = support.write(tmp_path / "m.csv", "name,Smiles\r\na,CCO \r\n\r\nb,C1CC\r\nc,c1ccccc1\r\n")
    corpus = as_molecules(load_corpus(path))
    assert [one.fields["name"] for one in corpus.read()] == ["a", "c"] and corpus.size == 2
    assert "skipped 1 of 3" in corpus.notes[-1] and "entry 2 (C1CC)" in corpus.notes[-1] and not capfd.readouterr().err
    with pytest.raises(RepanaError, match="not SMILES"):
        as_molecules(load_corpus(support.sentences(5)))


def test_a_missing_rdkit_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit.Chem", None)
    with pytest.raises(RepanaError, match="pip install rdkit"):
        as_molecules(load_corpus(["CCO"]))


def test_a_graph_holds_paths_bonds_degrees_and_a_virtual_node():
    graph = graph_of("CC(C)C=O.[Na+]")
    relations = graph.relations
    assert graph.symbols == ("C", "C", "C", "C", "O", "Na") and np.array_equal(relations, relations.T)
    assert relations[1, [1, 3, 4, 5]].tolist() == [0, 2, 2, 3]
    assert len({0, 1, 2, 3, relations[1, 2], relations[4, 5], relations[1, 6], relations[0, 1]}) == 8
    assert (graph.atoms[1:, 1] - graph.atoms[0, 1]).tolist() == [1, 3, 1, 2, 1, 0] and len(set(relations[0, 1:])) == 1


@pytest.mark.parametrize("smiles", ["CCO", "Cc1ccccc1CC1CC1", "O=C1CC[C@H](N)C1", "Cn1cccc1"])
def test_scaffolds_match_rdkit(smiles):
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    assert scaffold_of(smiles) == MurckoScaffoldSmiles(smiles)


def test_the_class_is_the_nearest_folder_that_differs(tmp_path):
    for name in ("cat", "dog"):
        (tmp_path / name / "images").mkdir(parents=True)
        Image.new("L", (4, 4)).save(tmp_path / name / "images" / "1.png")
    assert [one.fields["label"] for one in load_corpus(tmp_path).read()] == ["cat", "dog"]


def test_the_word_smiles_in_parallel_text_is_no_header(tmp_path):
    assert (
        load_corpus(support.write(tmp_path / "p.tsv", "he runs\ter rennt\nsmiles\tlacht\nwe eat\twir essen\n")).size
        == 3
    )
