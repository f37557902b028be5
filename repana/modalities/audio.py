"""Audio: one token for each frame of a clip, as wav2vec2, HuBERT and Whisper's encoder read it."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import nn

from repana._utils.errors import RepanaError, option
from repana.corpus.media.audio import READER, Clip
from repana.corpus.sentence import Corpus, Sentence
from repana.modalities import modality_named
from repana.modalities.base import Modality, Noun, TokenGrouping, TokenLabel
from repana.modalities.featurizer import Featurizer
from repana.modalities.tokens import Encoded, Token

THIRD = "clip_third"
_THIRDS = ("first third", "middle third", "last third")
_TRIAL_FRAMES = 12
_DEFAULT_SECONDS = 30  # wav2vec2 accepts any length, but a long recording would exhaust the memory
_WHISPER_STRIDE = 2  # spectrogram steps per frame


class FrameFeaturizer(Featurizer):
    """Turns clips into a speech model's inputs. Frames are numbered from 1, and that number is their id.

    Args:
        extractor: The model's feature extractor.
        hop: The number of samples from one frame to the next.
        first_frame: The number of samples that a clip needs to have one frame.
        padded_frames: The number of frames to which the extractor pads or cuts every clip, if it does.
    """

    tags = (THIRD,)
    # wav2vec2 normalises over time, so padding would change its states. For Whisper, one clip fills a batch.
    max_batch_size = 1

    def __init__(self, extractor: Any, hop: int, first_frame: int, padded_frames: int | None = None) -> None:
        self._extractor, self._rate = extractor, extractor.sampling_rate
        self._hop, self._first_frame, self._padded_frames = hop, first_frame, padded_frames
        self.limit: int = padded_frames or _DEFAULT_SECONDS * self._rate // hop
        self.settings = extractor.to_dict()

    def read(self, examples: Sequence[Sentence]) -> list[Encoded]:
        """Return the frames that lie within each clip. Their number follows from its length, so nothing is decoded."""
        encoded = []
        for example in examples:
            whole = self._frame_count(_clip_of(example))
            count = min(whole, self.limit)
            encoded.append(Encoded([self._frame(index, count) for index in range(count)], cut=count < whole))
        return encoded

    def run(self, model: nn.Module, examples: Sequence[Sentence]) -> Any:
        """Run the model on a single clip, resampled to the model's rate and cut at the limit."""
        (example,) = examples
        waveform = _clip_of(example).waveform(self._rate)[: self._first_frame + self.limit * self._hop - 1]
        features = self._extractor(waveform, sampling_rate=self._rate, return_tensors="pt")
        return model(features[self._extractor.model_input_names[0]].to(next(model.parameters())))

    def trial_examples(self) -> list[Sentence]:
        """Return one short clip of noise."""
        length = self._first_frame + (_TRIAL_FRAMES - 1) * self._hop
        noise = np.random.default_rng(0).uniform(-0.5, 0.5, length).astype(np.float32)
        return [Sentence("trial", media=Clip(noise, "", length, self._rate))]

    def calibrate(self, lengths: set[int]) -> None:
        """Check that every layer has as many frames as the configuration implies."""
        if lengths != {self._padded_frames or _TRIAL_FRAMES}:
            raise RepanaError("its blocks do not keep one state for each frame.", hint=Audio.model_hint)

    def with_limit(self, max_length: int | None) -> Self:
        """Return a copy that keeps at most `max_length` frames of each clip."""
        limited = copy.copy(self)
        if max_length:
            limited.limit = min(max_length, self._padded_frames or max_length)
        return limited

    def layout(self) -> dict[str, Any]:
        """Return the time from one frame to the next."""
        return {"frame_seconds": self._hop / self._rate}

    def _frame_count(self, clip: Clip) -> int:
        """Return the number of frames in a whole clip."""
        return max(0, (clip.length_at(self._rate) - self._first_frame) // self._hop + 1)

    def _frame(self, index: int, count: int) -> Token:
        """Return the token for one of a clip's `count` frames, with its time in milliseconds."""
        start, end = (round(1000 * step * self._hop / self._rate) for step in (index, index + 1))
        return Token(index + 1, f"{start} ms", start, end, False, tags=(_THIRDS[int(3 * (index + 0.5) / count)],))


class Audio(Modality):
    """Speech and other sound, read by a model that keeps one state for each frame."""

    name = "audio"
    example = Noun("clip", "clips")
    unit = token = Noun("frame", "frames")
    is_sequential = True
    poolings = ("mean",)
    processor_name = "feature extractor"
    model_hint = "Choose a model such as wav2vec2, HuBERT or Whisper, with its own feature extractor."
    unused_weights = ("masked_spec_embed",)

    def find_tower(self, model: nn.Module) -> nn.Module | None:
        """Return the encoder of a speech model, without its head or decoder."""
        if getattr(model, "main_input_name", None) not in ("input_values", "input_features"):
            return None
        return next((module for module in model.modules() if _reads_waveform(module) or _is_whisper(module)), model)

    def load_processor(self, name: str, **options: Any) -> Any:
        """Load a feature extractor."""
        from transformers import AutoFeatureExtractor

        return AutoFeatureExtractor.from_pretrained(name, **options)

    def wrap_processor(self, processor: Any, model: nn.Module) -> FrameFeaturizer:
        """Return a featurizer, given a feature extractor or a processor that contains one."""
        from transformers import SequenceFeatureExtractor

        extractor = getattr(processor, "feature_extractor", processor)
        if not isinstance(extractor, SequenceFeatureExtractor):
            raise RepanaError(
                f"tokenizer is a {type(processor).__name__}, and the model reads audio.",
                hint="Pass its feature extractor.",
            )
        config: Any = getattr(model, "config", None)
        if _reads_waveform(model):
            strides = config.conv_stride
            spans = ((kernel - 1) * math.prod(strides[:depth]) for depth, kernel in enumerate(config.conv_kernel))
            return FrameFeaturizer(extractor, math.prod(strides), first_frame=1 + sum(spans))
        if _is_whisper(model) and hasattr(extractor, "hop_length"):
            # Whisper centres a frame on each multiple of the hop, starting at the first sample.
            return FrameFeaturizer(extractor, _WHISPER_STRIDE * extractor.hop_length, 1, config.max_source_positions)
        raise RepanaError(
            f"{type(model).__name__} with {type(extractor).__name__}: cannot tell which states belong to which time.",
            hint=self.model_hint,
        )

    def recognizes_config(self, config: Mapping[str, Any]) -> bool:
        """Recognise wav2vec2, its relatives and Whisper. To a text model, a table with transcripts is text."""
        return "conv_stride" in config or config.get("model_type") == "whisper"

    def adapt_corpus(self, corpus: Corpus) -> Corpus | None:
        """Accept clips, or a table of text in which some column holds the paths of clips."""
        if corpus.domain == self.name:
            return corpus
        return READER.read_path_column(corpus) if modality_named(corpus.domain).is_written else None

    def corpus_hint(self, corpus: Corpus) -> str:
        """Ask for audio files."""
        return (
            f"Give {option('corpus')} a folder of audio files, a table with a column of their paths, or spoken-digits."
        )

    def missing_label_hint(self) -> str:
        """Explain the two sources of classes."""
        return f"Put each class in a folder, or name a column of metadata.csv with {option('label')}."

    def token_labels(self, tokens: pd.DataFrame) -> list[TokenLabel]:
        """Label each frame with the third of the clip that it lies in."""
        return [TokenLabel(THIRD, "third of the clip", pd.factorize(tokens[THIRD])[0])]

    def token_grouping(self, tokens: pd.DataFrame) -> TokenGrouping:
        """Group frames by the third of the clip that they lie in."""
        return TokenGrouping("time", tokens[THIRD])

    def align_units(
        self, units: pd.DataFrame, model: Mapping[str, Any], models: Sequence[Mapping[str, Any]]
    ) -> pd.DataFrame:
        """Keep, for each frame of the model with the longest frames, the frame that contains its centre."""
        ratio = max(other["frame_seconds"] for other in models) / model["frame_seconds"]
        frames = units["word_index"].to_numpy()
        coarse = ((frames + 0.5) / ratio).astype(int)
        return units.assign(word_index=coarse)[((coarse + 0.5) * ratio).astype(int) == frames]


MODALITY = Audio()


def _clip_of(example: Sentence) -> Clip:
    """Return the clip of an example from a corpus of audio."""
    assert isinstance(example.media, Clip)
    return example.media


def _reads_waveform(module: nn.Module) -> bool:
    """Return whether a module is a headless model that, like wav2vec2, convolves the raw samples into frames."""
    children = dict(module.named_children())
    return {"feature_extractor", "encoder"} <= children.keys() and hasattr(
        getattr(module, "config", None), "conv_stride"
    )


def _is_whisper(module: nn.Module) -> bool:
    """Return whether a module is Whisper's encoder, which convolves a spectrogram of fixed length."""
    return {"conv1", "conv2", "embed_positions"} <= dict(module.named_children()).keys()
