"""Audio, from files to studies. The oracle is each model run by hand on one clip at a time."""

import re
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import transformers as hf

import repana
from repana import RepanaError
from repana.corpus.load import load_corpus
from repana.modalities import modality_named
from repana.pipeline.capture import planned_capture
from repana.pipeline.options import Inputs
from tests import support

RATE = 16_000
PITCHES = {"low": 300, "high": 2500}
_WAVEFORM = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "conv_dim": (8, 8, 8),
    "conv_kernel": (20, 8, 8),  # a frame covers 650 samples
    "conv_stride": (10, 8, 4),
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
    "initializer_range": 0.2,
}
_WHISPER = {
    "d_model": 16,
    "encoder_layers": 2,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 24,
    "decoder_ffn_dim": 24,
    "max_source_positions": 50,  # one second
    "init_std": 0.2,
}


def speech_model(family):
    """Return a tiny model with its head, its headless encoder, and its feature extractor."""
    torch.manual_seed(0)
    if family == "whisper":
        model = hf.WhisperForConditionalGeneration(hf.WhisperConfig(**_WHISPER)).eval()
        return model, model.model.encoder, hf.WhisperFeatureExtractor(chunk_length=1)
    name, _, is_large = family.partition("+")
    norms = {"do_stable_layer_norm": True, "feat_extract_norm": "layer"} if is_large else {}
    model = hf.AutoModelForCTC.from_config(hf.AutoConfig.for_model(name, **_WAVEFORM, **norms)).eval()
    return model, model.base_model, hf.Wav2Vec2FeatureExtractor()


def tone(pitch, samples, rate=RATE):
    return 0.4 * np.sin(2 * np.pi * pitch * np.arange(samples) / rate)


def write_clips(folder, lengths):
    """Write noisy tones, with a folder for each pitch."""
    rng = np.random.default_rng(0)
    for number, length in enumerate(lengths):
        name = list(PITCHES)[number % 2]
        (folder / name).mkdir(parents=True, exist_ok=True)
        soundfile.write(
            folder / name / f"{number:03}.wav", tone(PITCHES[name], length) + rng.normal(0, 0.1, length), RATE
        )
    return folder


def run_alone(encoder, extractor, path, samples=-1):
    """Return a model's output on one clip, and the number of frames that are not padding."""
    waveform, _ = soundfile.read(path, frames=samples, dtype="float32")
    inputs = extractor(waveform, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True)
    with torch.no_grad():
        if "input_features" in inputs:
            output = encoder(inputs["input_features"], output_hidden_states=True)
            return output, int(encoder._get_feat_extract_output_lengths(inputs["attention_mask"].sum()))
        output = encoder(inputs["input_values"], output_hidden_states=True)
    return output, output.last_hidden_state.shape[1]


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    # The lengths lie on both sides of the boundaries between frames. Several give the same number of frames.
    return write_clips(tmp_path_factory.mktemp("clips"), [3200, 3201, 3209, 3210, 3300, 9000, 650, 16_000])


@pytest.mark.parametrize("family", ["wav2vec2", "wav2vec2+large", "hubert", "wavlm", "whisper"])
def test_states_equal_those_of_each_clip_alone(family, clips, tmp_path):
    model, encoder, extractor = speech_model(family)
    store = repana.capture(model, clips, tmp_path, tokenizer=extractor)
    assert (store.stacks, store.domain, len(store.sentences)) == (["encoder"], "audio", 8)
    for number, name in enumerate(store.sentences["text"]):
        expected, frames = run_alone(encoder, extractor, clips / name)
        rows = np.flatnonzero(store.tokens["sentence"] == number)
        assert store.tokens["start"][rows].tolist() == list(range(0, 20 * frames, 20))
        # Where a final norm follows the last block, transformers reports only the normalised states.
        for layer in (0, 1) if family in ("whisper", "wav2vec2+large") else (0, 1, 2):
            torch.testing.assert_close(store.layer(layer)[rows], expected.hidden_states[layer][0, :frames])
        torch.testing.assert_close(store.layer("final")[rows], expected.last_hidden_state[0, :frames])
    assert not store.notes and not store.stack().has_cls


@pytest.mark.parametrize("family", ["wav2vec2", "whisper"])
def test_a_folder_gives_the_states_of_the_live_model_and_is_reused(family, clips, tmp_path):
    model, _, extractor = speech_model(family)
    # Published wav2vec2 checkpoints lack this weight, so it is different at each load.
    weights = {name: value for name, value in model.state_dict().items() if "masked_spec_embed" not in name}
    model.save_pretrained(tmp_path / "model", state_dict=weights)
    extractor.save_pretrained(tmp_path / "model")
    live = repana.capture(model, clips, tmp_path / "live", tokenizer=extractor)
    written = repana.capture(tmp_path / "model", clips, tmp_path / "saved").shards[0].stat().st_mtime_ns
    saved = repana.capture(tmp_path / "model", clips, tmp_path / "saved")
    torch.testing.assert_close(saved.layer("final"), live.layer("final"))
    assert saved.shards[0].stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("family", "max_length", "frames", "samples"),
    [("whisper", None, 50, -1), ("whisper", 99, 50, -1), ("hubert", 9, 9, 3529), ("hubert", None, 1500, 480_649)],
)
def test_a_long_clip_is_cut_with_a_note(family, max_length, frames, samples, tmp_path):
    model, encoder, extractor = speech_model(family)
    folder = write_clips(tmp_path / "clips", [31 * RATE])
    store = repana.capture(model, folder, tmp_path / "store", tokenizer=extractor, max_length=max_length)
    expected, _ = run_alone(encoder, extractor, folder / "low" / "000.wav", samples)
    torch.testing.assert_close(store.layer("final"), expected.last_hidden_state[0])
    assert len(store.tokens) == frames and any(f"limit of {frames} frames" in note for note in store.notes)


def test_a_clip_shorter_than_a_frame_is_left_out_without_shifting_the_others(tmp_path):
    model, encoder, extractor = speech_model("wav2vec2")
    folder = write_clips(tmp_path / "clips", [2000, 649])
    store = repana.capture(model, folder, tmp_path / "store", tokenizer=extractor)
    assert store.sentences["text"].tolist() == ["low/000.wav"] and any(
        "Left out 1 clip" in note for note in store.notes
    )
    expected, _ = run_alone(encoder, extractor, folder / "low" / "000.wav")
    torch.testing.assert_close(store.layer("final"), expected.last_hidden_state[0])


@pytest.mark.parametrize(
    ("suffix", "rate", "error"),
    [("wav", 8000, 0.002), ("FLAC", 44_100, 0.002), ("ogg", 48_000, 0.03), ("mp3", 22_050, 0.03)],
)
def test_any_format_is_mixed_down_and_resampled(suffix, rate, error, tmp_path):
    left, right = tone(440, rate // 2 + 1, rate), tone(1000, rate // 2 + 1, rate)
    soundfile.write(tmp_path / f"clip.{suffix}", np.stack([left, right], axis=1), rate)
    (example,) = load_corpus(tmp_path).read()
    waveform = example.media.waveform(RATE)
    assert len(waveform) == example.media.length_at(RATE) in (8001, 8002)
    expected = (tone(440, len(waveform)) + tone(1000, len(waveform))) / 2
    assert np.abs(waveform - expected)[500:-500].max() < error


def test_unreadable_files_are_named_counted_and_skipped(tmp_path):
    write_clips(tmp_path, [1000, 1000])
    support.write(tmp_path / "low" / "text.wav", "not a sound")
    support.write(tmp_path / "low" / "phone.m4a", bytes(100))
    soundfile.write(tmp_path / "low" / "empty.wav", np.zeros(0), RATE)
    soundfile.write(tmp_path / "low" / "nan.wav", np.full(99, np.nan), RATE, "FLOAT")
    corpus = load_corpus(tmp_path)
    assert [example.fields["label"] for example in corpus.read()] == ["high", "low"]
    (note,) = corpus.notes
    assert "skipped 4 of 6" in note
    assert all(f"low/{name}" in note for name in ("text.wav", "phone.m4a", "empty.wav (no samples)", "nan.wav"))
    for readable in ("high/001.wav", "low/000.wav"):
        (tmp_path / readable).unlink()
    with pytest.raises(RepanaError, match="none of its 4 audio files can be read"):
        load_corpus(tmp_path)


@pytest.mark.parametrize("delimiter", ",;")
def test_metadata_gives_the_labels_and_the_files(delimiter, tmp_path):
    write_clips(tmp_path, [1000] * 3)
    rows = "transcription,file_name,age\nHello there,low/000.wav,30\n,high/001.wav,41\nGone,lost.wav,5\n"
    support.write(tmp_path / "metadata.csv", rows.replace(",", delimiter))
    corpus = load_corpus(tmp_path)
    assert [(clip.text, clip.fields["age"]) for clip in corpus.read()] == [("low/000.wav", 30), ("high/001.wav", 41)]
    assert "lost.wav (no such file)" in " ".join(corpus.notes) and "left out 1 of its audio files" in " ".join(
        corpus.notes
    )
    support.write(tmp_path / "metadata.csv", "id,age\n1,30\n")
    with pytest.raises(RepanaError, match="no column of audio files"):
        load_corpus(tmp_path)


def test_metadata_in_a_subfolder_is_pointed_out(tmp_path):
    write_clips(tmp_path, [1000] * 2)
    support.write(tmp_path / "low" / "metadata.jsonl", '{"file_name": "000.wav", "age": 30}\n')
    assert "metadata.jsonl: not read" in load_corpus(tmp_path).notes[0]
    assert [clip.fields for clip in load_corpus(tmp_path / "low").read()] == [{"age": 30}]


def test_one_file_is_a_corpus(clips):
    (example,) = load_corpus(clips / "low" / "000.wav").read()
    assert (example.text, example.media.length) == ("000.wav", 3200)


@pytest.mark.parametrize("columns", [["path", "label"], ["label", "wav"], ["sentence", "path", "label"]])
@pytest.mark.parametrize("in_memory", [False, True])
def test_a_table_with_a_column_of_paths(columns, in_memory, tmp_path):
    write_clips(tmp_path, [1000, 2000])
    paths = [str(tmp_path / name) if in_memory else name for name in ("low/000.wav", "high/001.wav")]
    table = pd.DataFrame({"path": paths, "wav": paths, "label": ["a", "b"], "sentence": ["the fox", "a cat"]})[columns]
    table.to_csv(tmp_path / "table.csv", index=False)
    model, _, extractor = speech_model("hubert")
    store = repana.capture(model, table if in_memory else tmp_path / "table.csv", tmp_path / "s", tokenizer=extractor)
    assert store.sentences[["text", "label"]].to_numpy().tolist() == [[paths[0], "a"], [paths[1], "b"]]
    assert store.tokens.groupby("sentence").size().tolist() == [2, 5]


def test_a_table_with_transcripts_is_still_text_to_a_text_model(tmp_path):
    write_clips(tmp_path, [1000])
    corpus = load_corpus(support.write(tmp_path / "table.csv", "path,sentence\nlow/000.wav,the old fox\n"))
    assert (corpus.domain, [example.text for example in corpus.read()]) == ("text", ["the old fox"])


def test_changed_sound_is_another_corpus(tmp_path):
    before = load_corpus(write_clips(tmp_path, [1000, 1000]))
    shutil.copy(tmp_path / "high" / "001.wav", tmp_path / "low" / "000.wav")
    assert load_corpus(tmp_path).sha256 != before.sha256
    with pytest.raises(RepanaError, match="changed while"):
        [example.media.waveform(RATE) for example in before.read()]


def test_without_soundfile_the_error_says_how_to_install_it(clips, monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(RepanaError, match="pip install soundfile"):
        load_corpus(clips)


def test_a_model_and_a_corpus_that_do_not_fit_are_refused(clips, checkpoint, tmp_path):
    model, _, extractor = speech_model("hubert")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    for source, corpus, processor, message in (
        (checkpoint, clips, None, "reads text, and .* holds audio"),
        (model, ["Some text."], extractor, "reads audio, and .* holds text. Give `corpus` a folder of audio"),
        (model, clips, support.tokenizer(), "Pass its feature extractor"),
        (model, clips, None, "needs its feature extractor"),
        (hf.ASTModel(hf.ASTConfig(**sizes)), clips, extractor, "which states belong to which time"),
    ):
        with pytest.raises(RepanaError, match=message):
            repana.capture(source, corpus, tmp_path / "out", tokenizer=processor)


@pytest.mark.parametrize(("own", "expected"), [(0.02, [1, 3, 5]), (0.04, [0, 1, 2, 3, 4, 5])])
def test_frames_of_different_lengths_are_matched_by_time(own, expected):
    units = pd.DataFrame({"word_index": range(6), "row": range(6)})
    models = [{"frame_seconds": 0.02}, {"frame_seconds": 0.04}]
    aligned = modality_named("audio").align_units(units, {"frame_seconds": own}, models)
    assert aligned["row"].tolist() == expected and aligned["word_index"].tolist() == list(range(len(expected)))


def test_hiding_a_frame_from_whisper_equals_masking_it_by_hand(clips, tmp_path):
    """The padding takes part in attention, as it does in Whisper, but is not among the states that are compared."""
    model, encoder, extractor = speech_model("whisper")
    path, inputs = clips / "low" / "000.wav", Inputs(tokenizer=extractor)
    with planned_capture(model, inputs.read(path), inputs) as job:
        store = job.write(tmp_path, False)
        states = job.replay(store, "encoder").with_hidden(np.array([3]), np.arange(len(store.tokens)), [1])
    output, frames = run_alone(encoder, extractor, path)
    mask = torch.zeros(1, 1, 50, 50)
    mask[..., torch.arange(50) != 3, 3] = -torch.inf
    with torch.no_grad():
        expected = encoder.layers[0](output.hidden_states[0], mask)
    torch.testing.assert_close(states[1][1], expected[0, :frames])


def test_every_study_that_suits_audio_runs_and_speaks_of_clips_and_frames(tmp_path, undrawn):
    folder = write_clips(tmp_path / "clips", np.random.default_rng(0).integers(4000, 8000, 100))
    for family in ("wav2vec2", "whisper"):
        model, _, extractor = speech_model(family)
        model.save_pretrained(tmp_path / family)
        extractor.save_pretrained(tmp_path / family)
    run = repana.compare(tmp_path / "wav2vec2", tmp_path / "whisper", corpus=folder, out=tmp_path / "run", layers="1,2")
    studies = {"information", "change", "neighbours", "geometry", "influence", "projection", "probes", "similarity"}
    assert studies <= set(run.results) and not run.skipped
    probes = run.results["probes"].query("measure == 'accuracy'")
    assert set(probes["model"]) == {"wav2vec2", "whisper"} and probes["value"].min() > 0.9
    assert set(run.results["information"]["measure"]) == {"clip_third", "class"}
    assert run.record["models"][0]["examples"] == "clips"
    saved = " ".join(path.read_text() for path in (tmp_path / "run" / "results").glob("*.json"))
    texts = re.findall(r'"(?:title|caption|reading|sample)": "([^"]*)"', saved)
    assert any("frames" in text for text in texts) and any("clips" in text for text in texts)
    assert [text for text in texts if re.search(r"\b(sentence|word|token)s?\b", text)] == []
