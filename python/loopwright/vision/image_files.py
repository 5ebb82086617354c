"""Reads an image file as the bytes that a small greyscale camera would give."""

import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE

from loopwright.checks import validate_integer
from loopwright.errors import DataError
from loopwright.files import validate_path
from loopwright.nn.image_network import WHITE_LEVEL, InputShape, convert_to_pixels, validate_image_shape

_DEFAULT_SIDE = 32
# A JPEG decodes many times faster at a reduced size, which is kept well above any camera's.
_MIN_DECODED_SIZE = (512, 512)
_SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
_MAX_SAMPLE = 2**16 - 1


@dataclass(frozen=True)
class GreyImage:
    """Bytes, or if `max_sample` is set, 16-bit samples of unknown bit depth and their maximum before resizing."""

    pixels: np.ndarray
    max_sample: int | None = None

    def convert_to_bytes(self, bit_depth: int | None) -> np.ndarray:
        if self.max_sample is None:
            return self.pixels
        return convert_to_pixels(np.minimum(self.pixels / (2 ** (bit_depth or 16) - 1), 1))


def read_picture(
    path: str | os.PathLike[str], size: Sequence[int] | None = None, *, bit_depth: int | None = None
) -> np.ndarray:
    """Read an image file as the greyscale bytes that a small camera would give, oriented as its EXIF data says.

    Parameters
    ----------
    path : str or Path
        A file that Pillow reads, such as PNG, JPEG, BMP, PGM or TIFF.
    size : (int, int), optional
        The (rows, columns) in pixels, such as a network's `shape`. The default is at most 32 a side.
    bit_depth : int, optional
        The number of bits that the camera uses in a 16-bit file. If `size` is a network's `shape`, the default is that
        of its training images. Otherwise it is inferred from this image, with a warning if that gives less than 16.

    Returns
    -------
    ndarray
        Bytes of shape (rows, columns), from 0 for black to 255.

    Examples
    --------
    >>> from PIL import Image
    >>> Image.new("L", (640, 480), 90).save("grey.png")
    >>> lw.read_picture("grey.png").shape
    (24, 32)
    """
    bit_depth = validate_bit_depth(bit_depth) or (size.bit_depth if isinstance(size, InputShape) else None)
    image = read_grey_image(validate_path(path), size)
    if bit_depth is None:
        bit_depth = infer_bit_depth([image])
        if image.max_sample and bit_depth != 16:
            warnings.warn(
                f"{path} has 16-bit samples up to {image.max_sample}, so it is read with bit_depth={bit_depth}. "
                "Give the camera's bit_depth, so that dark and bright images get the same scale.",
                stacklevel=2,
            )
    elif (image.max_sample or 0) >= 2**bit_depth:
        warnings.warn(
            f"{path} has samples up to {image.max_sample}, which bit_depth={bit_depth} clips to white. "
            "Give the camera's bit_depth, to fit_pictures as well.",
            stacklevel=2,
        )
    return image.convert_to_bytes(bit_depth)


def validate_bit_depth(bit_depth: object) -> int | None:
    return None if bit_depth is None else validate_integer(bit_depth, "bit_depth", 16, minimum=8, error=DataError)


def infer_bit_depth(images: Sequence[GreyImage]) -> int | None:
    """Return the smallest sensor bit depth that holds every sample, or None if no image needs one."""
    maxima = [image.max_sample for image in images if image.max_sample is not None]
    return next(depth for depth in _SENSOR_BIT_DEPTHS if max(maxima) < 2**depth) if maxima else None


def read_grey_image(path: Path, size: Sequence[int] | None) -> GreyImage:
    requested_size = None if size is None else validate_image_shape(size)[:2]
    try:
        image, max_sample = _decode_image(path)
    except DataError as error:
        raise DataError(f"Cannot read {path}: {error}") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or "it is damaged, too large or not an image"
        raise DataError(f"Cannot read {path}: {reason}. Give a PNG, JPEG, BMP, PGM or TIFF file.") from None
    scale = min(1, _DEFAULT_SIDE / max(image.size))
    rows, columns = requested_size or (max(1, round(scale * side)) for side in image.size[::-1])
    # Each pixel is the mean of those that it covers, as a coarser sensor's is.
    pixels = np.asarray(image.resize((columns, rows), Image.Resampling.BOX))
    return GreyImage(pixels if max_sample is None else np.rint(pixels).astype(np.uint16), max_sample)


def _decode_image(path: Path) -> tuple[Image.Image, int | None]:
    """Return an image of bytes, or one of unscaled samples in mode F and their maximum."""
    with Image.open(path) as file:
        file.draft("L", _MIN_DECODED_SIZE)
        white = _get_declared_white(file)
        has_16_bit_colour = _select_byte(file, is_low=False)
        image = ImageOps.exif_transpose(file)
    if image.mode == "F":
        return Image.fromarray(convert_to_pixels(np.asarray(image))), None
    if image.mode.startswith("I"):
        samples = np.asarray(image)
        if samples.min() < -_MAX_SAMPLE or samples.max() > _MAX_SAMPLE:
            raise DataError(f"its samples range from {samples.min()} to {samples.max()}. Save it with 16 bits.")
        samples = np.maximum(samples, 0)
        if white:
            return Image.fromarray(convert_to_pixels(samples / white)), None
        return Image.fromarray(samples.astype(np.float32)), int(samples.max())
    if has_16_bit_colour and (image.mode == "RGB" or np.ptp(np.asarray(image)[..., 3]) == 0):
        with Image.open(path) as file:
            _select_byte(file, is_low=True)
            low_bytes = np.asarray(ImageOps.exif_transpose(file))
        samples = (256 * np.asarray(image, dtype=np.float32) + low_bytes)[..., :3]
        # ITU-R 601 luma, as in Pillow's conversion to mode L.
        return Image.fromarray((samples * np.array([0.299, 0.587, 0.114], np.float32)).sum(axis=2)), int(samples.max())
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, (WHITE_LEVEL,) * 3), image.convert("RGBA"))
    return image.convert("L"), None


def _get_declared_white(file: ImageFile.ImageFile) -> int | None:
    """Return the decoded value of white, if the header declares a range of fewer than 16 bits."""
    if file.format == "TIFF" and getattr(file, "tag_v2", {}).get(BITSPERSAMPLE) == (12,):
        return 2**12 - 1
    if file.format == "PPM" and file.mode == "I" and file.tile[0].codec_name != "raw":
        # Pillow scales the header's maximum value to 16 bits.
        max_value = tuple(file.tile[0].args or ())[-1]
        return _MAX_SAMPLE if max_value != _MAX_SAMPLE else None
    return None


def _select_byte(file: ImageFile.ImageFile, is_low: bool) -> bool:
    """Pillow keeps only the high byte of 16-bit colour. Decoding with the opposite byte order gives the low byte.

    Returns whether the file has such samples.
    """
    native_order = "L" if sys.byteorder == "little" else "B"
    tiles = []
    for tile in file.tile:
        if (tile.codec_name, tile.args) == ("ppm", ("RGB", _MAX_SAMPLE)):
            tiles.append(tile._replace(codec_name="raw", args="RGB;16L" if is_low else "RGB;16B"))
            continue
        raw_mode, *other_arguments = tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)
        mode, _, order = str(raw_mode).partition(";16")
        if mode not in ("RGB", "RGBA") or order not in ("B", "L", "N") or file.format not in ("PNG", "TIFF"):
            return False
        is_big_endian = order.replace("N", native_order) == "B"
        raw_mode = f"{mode};16{'B' if is_big_endian != is_low else 'L'}"
        tiles.append(tile._replace(args=(raw_mode, *other_arguments) if other_arguments else raw_mode))
    file.tile = tiles
    return bool(tiles)
