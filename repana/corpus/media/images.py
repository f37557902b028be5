"""Read images from a folder with a subfolder for each class, or from IDX files such as MNIST's."""

import hashlib
import math
import re
import struct
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from repana._utils.errors import RepanaError, first_line
from repana.corpus.catalogue import Entry
from repana.corpus.media.base import LABEL, MediaReader, TableReader
from repana.corpus.media.folders import attach_media, label_by_folder
from repana.corpus.readers.textfile import bytes_of, check_expansion
from repana.corpus.sentence import Corpus, Sentence

_FORMATS = {"png": "PNG", "jpg": "JPEG", "jpeg": "JPEG", "bmp": "BMP", "gif": "GIF", "webp": "WEBP"}
_FORMATS |= {"tif": "TIFF", "tiff": "TIFF", "ppm": "PPM", "pgm": "PPM", "jfif": "JPEG"}
_NOT_DECODED = ("heic", "heif", "avif", "jxl")  # recognised, so that they are reported as unreadable
_IDX_MAGIC = b"\0\0\x08"
_MAX_IDX_BYTES = 1 << 32


@dataclass(frozen=True, eq=False)
class Picture:
    """An image file or an array of pixels. A file is decoded each time that it is used."""

    source: Path | np.ndarray
    sha256: str

    def open(self) -> Image.Image:
        """Return the image upright, in grey or RGB with 8 bits per channel."""
        if isinstance(self.source, np.ndarray):
            return Image.fromarray(self.source)
        try:
            return _decode(self.source)
        except Exception as error:
            raise RepanaError(f"{self.source}: can no longer be read ({first_line(error)}).", "Restore it.") from None

    def pixels(self, size: int, channels: int) -> np.ndarray:
        """Return the central square, resized, as bytes of shape (channels, size, size)."""
        square = ImageOps.fit(self.open().convert("L" if channels == 1 else "RGB"), (size, size))
        return np.atleast_3d(np.asarray(square)).transpose(2, 0, 1)


def picture_of(example: Sentence) -> Picture:
    """Return the image of an example from a corpus of images."""
    assert isinstance(example.media, Picture)
    return example.media


class ImageReader(MediaReader):
    """Reads folders of images and IDX files."""

    domain = "images"
    suffixes = (*_FORMATS, *_NOT_DECODED)
    catalogue_format = "idx"

    def read_folder(self, folder: Path, files: Sequence[Path], read_table: TableReader) -> Corpus:
        """Read images, with the names of their folders as classes."""
        return self.as_corpus(str(folder), *attach_media(str(folder), label_by_folder(folder, files), _load, "images"))

    def read_file(self, path: Path) -> Corpus | None:
        """Read an IDX file, with the file of labels beside it if there is one."""
        with bytes_of(path) as stream:
            if stream.read(3) != _IDX_MAGIC:
                return None
        return self.as_corpus(str(path), _read_idx(path, _labels_beside(path)))

    def read_entry(self, entry: Entry, files: Sequence[Sequence[Path]]) -> Iterator[Sentence]:
        """Read pairs of IDX files, of pixels and of labels."""
        for pixels, labels in files:
            yield from _read_idx(pixels, labels, entry.classes, entry.first)


READER = ImageReader()


def _load(path: Path) -> Picture:
    """Check that an image file can be decoded, and return a handle to it."""
    try:
        _decode(path)
    except UnidentifiedImageError:
        raise ValueError("not an image of a known format") from None
    return Picture(path, hashlib.sha256(path.read_bytes()).hexdigest())


def _labels_beside(path: Path) -> Path | None:
    """Return the file of labels for an IDX file of images, if one is named as in MNIST."""
    name = re.sub(r"idx[34]", "idx1", path.name.replace("images", "labels")).removesuffix(".gz")
    candidates = (path.with_name(name), path.with_name(f"{name}.gz"))
    return next((file for file in candidates if file != path and file.is_file()), None)


def _read_idx(
    path: Path, labels: Path | None, classes: Sequence[str] = (), first: int | None = None
) -> Iterator[Sentence]:
    """Yield the images of an IDX file, or only the `first` of them. `classes` names the numeric labels."""
    images = _read_idx_array(path)
    if images.ndim < 3 or images.shape[3:] not in ((), (3,)) or not images.size:
        raise RepanaError(
            f"{path}: holds an array of shape {images.shape}, not images.", "Give the file of the images."
        )
    numbers = None if labels is None else _read_idx_array(labels)
    if numbers is not None and numbers.shape != images.shape[:1]:
        raise RepanaError(
            f"{labels}: has {numbers.size:,} labels for {len(images):,} images.", "Check that they belong together."
        )
    for index, pixels in enumerate(images[:first]):
        fields = {} if numbers is None else {LABEL: classes[numbers[index]] if classes else str(numbers[index])}
        digest = hashlib.sha256(pixels.data).hexdigest()
        # The name comes from the pixels, so that it survives renaming the file and is shared by duplicates.
        yield Sentence(f"image {digest[:12]}", fields=fields, media=Picture(pixels, digest))


def _read_idx_array(path: Path) -> np.ndarray:
    """Read an IDX file of unsigned bytes, without trusting the size in its header."""
    check_expansion(path)
    with bytes_of(path) as stream:
        magic = stream.read(4)
        header = stream.read(4 * magic[3]) if magic[:3] == _IDX_MAGIC and len(magic) == 4 else b""
        if not header or len(header) < 4 * magic[3]:
            raise RepanaError(f"{path}, byte 0: not the header of an IDX file of bytes.", "Fetch it again.")
        shape = struct.unpack(f">{magic[3]}I", header)
        if (size := math.prod(shape)) > _MAX_IDX_BYTES:
            raise RepanaError(
                f"{path}, byte 4: declares {size:,} bytes, and the limit is {_MAX_IDX_BYTES:,}.", "Split it."
            )
        content = bytearray()
        while len(content) < size and (piece := stream.read(min(size - len(content), 1 << 24))):
            content += piece
    if len(content) < size:
        raise RepanaError(
            f"{path}: ends after {len(content):,} of the {size:,} bytes that its header declares.", "Fetch it again."
        )
    return np.frombuffer(content, np.uint8).reshape(shape)


def _decode(path: Path) -> Image.Image:
    """Decode an image file to upright 8-bit grey or RGB, with any transparency on white."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # on odd metadata
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        with Image.open(path, formats=sorted(set(_FORMATS.values()))) as file:
            image = ImageOps.exif_transpose(file)
    if image.mode in ("I", "F") and file.format != "PPM":
        raise ValueError("32 bits per pixel, whose range is unknown")
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
        return Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)
