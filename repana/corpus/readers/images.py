"""Images: a folder with a subfolder for each class, or IDX files."""

import hashlib
import math
import os
import re
import struct
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from repana._utils.errors import RepanaError, first_line
from repana._utils.progress import track
from repana.corpus.readers.textfile import bytes_of, check_expansion
from repana.corpus.sentence import Corpus, Sentence, skipped_note

LABEL = "label"
_FORMATS = {"png": "PNG", "jpg": "JPEG", "jpeg": "JPEG", "bmp": "BMP", "gif": "GIF", "webp": "WEBP"}
_FORMATS |= {"tif": "TIFF", "tiff": "TIFF", "ppm": "PPM", "pgm": "PPM", "jfif": "JPEG"}
_NOT_DECODED = ("heic", "heif", "avif", "jxl")  # known as images, so that they are counted
_IDX_BYTES = b"\0\0\x08"
_LARGEST_IDX = 1 << 32


@dataclass(frozen=True, eq=False)
class Picture:
    source: Path | np.ndarray
    sha256: str

    def open(self) -> Image.Image:
        """Upright, and grey or RGB with 8 bits a channel."""
        if isinstance(self.source, np.ndarray):
            return Image.fromarray(self.source)
        try:
            return _decode(self.source)
        except Exception as error:
            raise RepanaError(f"{self.source}: can no longer be read ({first_line(error)}). Restore it.") from None

    def pixels(self, size: int, channels: int) -> np.ndarray:
        """(channels, size, size) bytes of the central square."""
        square = ImageOps.fit(self.open().convert("L" if channels == 1 else "RGB"), (size, size))
        return np.atleast_3d(np.asarray(square)).transpose(2, 0, 1)


def image_files(folder: Path) -> list[Path]:
    """Hidden files and folders, such as a file manager's thumbnails, are passed over."""
    found, visited = [], set()
    for root, folders, files in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(root))
        folders[:] = [n for n in folders if n[0] != "." and os.path.realpath(Path(root, n)) not in visited]
        found += [
            Path(root, n) for n in files if n[0] != "." and n.rpartition(".")[2].lower() in (*_FORMATS, *_NOT_DECODED)
        ]
    return sorted(found)


def read_folder(folder: Path, files: Sequence[Path]) -> Corpus:
    """An image's class is the name of its folder, or of the nearest one above whose names differ."""
    sentences, faults = [], []
    parents = {path.relative_to(folder).parts[:-1] for path in files}
    level = next(
        (up for up in range(1, 1 + max(map(len, parents))) if len({own[-up:][:1] for own in parents}) > 1), None
    )
    for path in track(files, "Checking images"):
        name = os.fsencode(path.relative_to(folder).as_posix()).decode(errors="backslashreplace")
        try:
            _decode(path)
            picture = Picture(path, hashlib.sha256(path.read_bytes()).hexdigest())
        except Exception as error:  # each decoder fails in its own way
            cause = "not an image of a known format" if isinstance(error, UnidentifiedImageError) else first_line(error)
            faults.append(f"{name} ({cause})")
            continue
        label = next(iter(name.split("/")[:-1][-(level or 1) :]), None)
        sentences.append(Sentence(name, fields={LABEL: label} if level else {}, picture=picture))
    if not sentences:
        raise RepanaError(f"{folder}: none of its {len(files):,} images can be read, such as {faults[0]}. Check them.")
    return as_corpus(
        str(folder), sentences, skipped_note(str(folder), faults, len(files), "images that cannot be read")
    )


def as_corpus(name: str, sentences: Sequence[Sentence], notes: tuple[str, ...] = ()) -> Corpus:
    corpus = Corpus.survey(name, lambda: iter(sentences), notes)
    return replace(corpus, domain="images", label=LABEL if LABEL in corpus.fields else None)


def is_idx(path: Path) -> bool:
    with bytes_of(path) as stream:
        return stream.read(3) == _IDX_BYTES


def labels_beside(path: Path) -> Path | None:
    """The file that MNIST's way of naming would give."""
    name = re.sub(r"idx[34]", "idx1", path.name.replace("images", "labels")).removesuffix(".gz")
    twins = (path.with_name(name), path.with_name(f"{name}.gz"))
    return next((twin for twin in twins if twin != path and twin.is_file()), None)


def read_idx(
    path: Path, labels: Path | None, classes: Sequence[str] = (), first: int | None = None
) -> Iterator[Sentence]:
    images = _array(path)
    if images.ndim < 3 or images.shape[3:] not in ((), (3,)) or not images.size:
        raise RepanaError(f"{path}: holds an array of shape {images.shape}, not images. Give the file of the images.")
    numbers = None if labels is None else _array(labels)
    if numbers is not None and numbers.shape != images.shape[:1]:
        raise RepanaError(
            f"{labels}: has {numbers.size:,} labels for {len(images):,} images. Check that they belong together."
        )
    for index, pixels in enumerate(images[:first]):
        fields = {} if numbers is None else {LABEL: classes[numbers[index]] if classes else str(numbers[index])}
        digest = hashlib.sha256(pixels.data).hexdigest()
        # Named by its pixels, so that the file may be renamed, and a repeated image is known as one.
        yield Sentence(f"image {digest[:12]}", fields=fields, picture=Picture(pixels, digest))


def _array(path: Path) -> np.ndarray:
    check_expansion(path)
    with bytes_of(path) as stream:
        magic = stream.read(4)
        header = stream.read(4 * magic[3]) if magic[:3] == _IDX_BYTES and len(magic) == 4 else b""
        if not header or len(header) < 4 * magic[3]:
            raise RepanaError(f"{path}, byte 0: not the header of an IDX file of bytes. Fetch it again.")
        shape = struct.unpack(f">{magic[3]}I", header)
        if (size := math.prod(shape)) > _LARGEST_IDX:
            raise RepanaError(f"{path}, byte 4: announces {size:,} bytes, and the limit is {_LARGEST_IDX:,}. Split it.")
        content = bytearray()
        while len(content) < size and (piece := stream.read(min(size - len(content), 1 << 24))):
            content += piece
    if len(content) < size:
        raise RepanaError(
            f"{path}: ends after {len(content):,} of the {size:,} bytes that it announces. Fetch it again."
        )
    return np.frombuffer(content, np.uint8).reshape(shape)


def _decode(path: Path) -> Image.Image:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # on odd metadata
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        with Image.open(path, formats=sorted(set(_FORMATS.values()))) as file:
            image = ImageOps.exif_transpose(file)
    if image.mode in ("I", "F") and file.format != "PPM":
        raise ValueError("32 bits a pixel, whose range is unknown")
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
        return Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)
