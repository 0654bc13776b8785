"""Turns a file's bytes into bytes that TensorFlow decodes, or into pixels. Bad content raises Unusable."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardsmith.errors import Unusable
from shardsmith.images import geometry, jpeg, jpeg_kernel, likeness, location, png, shrinking, signatures
from shardsmith.images.header import Header, Identity, Origin, Repair
from shardsmith.images.options import ImageOptions
from shardsmith.images.raster import Picture, Raster, show

_TENSORFLOW_MAX_PIXELS = (1 << 29) // 3
_SIDE_TO_HASH = 20  # pixels that the check must leave for the perceptual hash
_SIDE_TO_KNOW = 64  # an image that is shrunk below it has another signature than its file


class PreparedImage(NamedTuple):
    data: bytes
    format: str  # JPEG, PNG, RAW (uint8 RGB, row-major) or TENSOR (serialised)
    height: int
    width: int
    source: Header
    repairs: tuple[Repair, ...]
    decoded: np.ndarray | None  # what the check or the conversion saw: maybe reduced and grey
    warning: str = ""  # what the decoder said of a JPEG that `lenient` kept as it is
    bands: int = 3  # that a reader gets
    identity: Identity | None = None  # stands in place of `decoded`, if it was prepared in a batch or a first pass

    @property
    def is_plain(self) -> bool:
        """Says whether it is its file as it is, with nothing to note."""
        return not (self.source.origin or self.source.signs or self.repairs or self.warning)

    @property
    def sha256(self) -> str:
        return self.identity.sha256 if self.identity else hashlib.sha256(self.data).hexdigest()

    @property
    def source_sha256(self) -> str:
        """Gives the digest of the file that it came from."""
        if self.identity:
            return self.identity.source_sha256 or self.identity.sha256
        return hashlib.sha256(self.source.origin.file if self.source.origin else self.data).hexdigest()

    def with_data(self, data: bytes, format: str, repairs: tuple[Repair, ...]) -> "PreparedImage":
        """Gives the same picture in other bytes."""
        if identity := self.identity:
            identity = Identity(hashlib.sha256(data).hexdigest(), identity.signature, self.source_sha256)
        return self._replace(data=data, format=format, repairs=repairs, identity=identity)


class Pixels(NamedTuple):
    array: np.ndarray  # uint8 of shape (height, width, 1 or 3), turned and resized as asked; or a tensor's values
    source: Header
    repairs: tuple[Repair, ...]


def read_header(data: bytes, max_pixels: int) -> Header:
    if data.startswith(jpeg.SIGNATURE):
        header = jpeg.read_header(data)
    elif data.startswith(png.SIGNATURE):
        header = png.read_header(data)
    elif not data:
        raise Unusable("empty", "the file has no bytes")
    elif data.startswith(signatures.TIFF):
        from shardsmith.images import tiff

        header = tiff.read_header(data, max_pixels)
    else:
        from shardsmith.images import other

        header = other.read_header(data)
    if header.height <= 0 or header.width <= 0:
        raise Unusable("damaged", f"it claims to be {header.width}x{header.height} pixels")
    if header.height * header.width > max_pixels:
        raise Unusable("oversized", f"{header.width}x{header.height} pixels is over --max_pixels {max_pixels}")
    return header


def prepare_image(data: bytes, options: ImageOptions) -> PreparedImage:
    """Gives the file's own bytes wherever they will do, and a conversion otherwise."""
    header = read_header(data, options.max_pixels)
    size = target_size(full := full_size(header, options), options)
    _check_decodable(size, options)
    if _can_keep(header, size, options) and (kept := _kept(data, header, options)):
        kept = kept if options.keep_location else without_location(kept)
        return kept if kept.data is data else kept._replace(source=kept.source._replace(origin=Origin(data)))
    quick = size != full and _hides_rough_resizing(header, options)
    return _encoded(_convert(data, header, options, quick), options, quick)


def prepare_pixels(pixels: Pixels, options: ImageOptions) -> PreparedImage:
    """Does for upright pixels at their full size what `prepare_image` does for a file."""
    size = target_size(full := pixels.array.shape[:2], options)
    _check_decodable(size, options)
    quick = size != full and _hides_rough_resizing(pixels.source, options)
    return _encoded(pixels._replace(array=resized(pixels.array, size, options, quick)), options, quick)


def _check_decodable(size: tuple[int, int], options: ImageOptions) -> None:
    if size[0] * size[1] > _TENSORFLOW_MAX_PIXELS and options.encoding != "raw":
        raise Unusable("oversized", f"TensorFlow does not decode {size[1]}x{size[0]} pixels; use --max_side")


def _hides_rough_resizing(header: Header, options: ImageOptions) -> bool:
    encoding, quality = _encoding_and_quality(header, options)
    return encoding == "jpeg" and quality <= shrinking.HIGHEST_QUALITY


def _encoded(pixels: Pixels, options: ImageOptions, quick: bool) -> PreparedImage:
    image = encode_pixels(pixels, options)
    return image._replace(decoded=shrinking.preview(pixels.array)) if quick else image


def is_kept(header: Header, options: ImageOptions) -> bool:
    """Says whether the header alone shows that the file needs no conversion, unless it is damaged."""
    size = target_size(full_size(header, options), options)
    return _can_keep(header, size, options) and size[0] * size[1] <= _TENSORFLOW_MAX_PIXELS and not header.deep_or_clear


def inspect_kept(files: Sequence[bytes], options: ImageOptions) -> list[jpeg_kernel.Inspected | None]:
    """Gives the kernel's answer for the JPEGs that `is_kept` would pass and that are checked at 1/8 scale."""
    if options.check == "header" or options.size or not _is_wanted("JPEG", options):
        return [None] * len(files)
    return jpeg_kernel.inspect(files, 8 * _SIDE_TO_HASH, options.max_side or options.max_pixels, options.max_pixels)


def flawless_pixels(data: bytes, header: Header, options: ImageOptions) -> np.ndarray | None:
    """Gives what the check of a kept file sees, or None if there is anything to say of it."""
    reduction = _reduction_to_check(header[1:3])
    try:
        if header.format == "JPEG":
            return jpeg.decode_strictly(data, header, True, reduction)
        picture, clean = _decode(data, header, options, grey=True, reduction=reduction)
    except (Unusable, ValueError):
        return None
    return picture.pixels if clean is data and not picture.signs else None


def _kept(data: bytes, header: Header, options: ImageOptions) -> PreparedImage | None:
    """Checks a file that needs no conversion by its header. Gives None if its pixels show that it does."""
    size = header.height, header.width
    if options.check == "header" and not header.deep_or_clear:
        return PreparedImage(data, header.format, *size, header, (), None)
    reduction = _reduction_to_check(size)
    if options.lenient and header.format == "JPEG":
        decoded, warning = jpeg.decode_leniently(data, header, grey=True, reduction=reduction)
        return PreparedImage(data, header.format, *size, header, (), decoded, warning)
    picture, clean = _decode(data, header, options, grey=True, reduction=reduction)
    if clean is None:
        return None
    repairs = () if clean is data else (_STRAY_BYTES,)
    return PreparedImage(clean, header.format, *size, _with_signs(header, picture), repairs, picture.pixels)


def _reduction_to_check(size: tuple[int, int]) -> int:
    most = min(size) // _SIDE_TO_HASH
    return 8 if most >= 8 else 4 if most >= 4 else 2 if most >= 2 else 1


def without_location(image: PreparedImage) -> PreparedImage:
    if not image.source.has_metadata or (data := location.removed(image.data)) == image.data:
        return image
    return image.with_data(data, image.format, (*image.repairs, _LOCATION))


def encode_pixels(pixels: Pixels, options: ImageOptions) -> PreparedImage:
    """With the encoding "keep", pixels from a lossy file become a JPEG, and others a PNG."""
    encoding, quality = _encoding_and_quality(pixels.source, options)
    size = pixels.array.shape[0], pixels.array.shape[1]
    if encoding == "raw":
        encoded = geometry.to_rgb(pixels.array).tobytes()
    elif encoding == "png":
        encoded = png.encode(np.ascontiguousarray(pixels.array))
    elif max(size) > 65500:
        raise Unusable("oversized", f"{size[1]}x{size[0]} pixels: a side is longer than JPEG allows")
    else:
        encoded = jpeg.encode(pixels.array, quality)
    return PreparedImage(encoded, encoding.upper(), *size, pixels.source, pixels.repairs, pixels.array)


def read_pixels(data: bytes, options: ImageOptions) -> Pixels:
    return _convert(data, read_header(data, options.max_pixels), options)


def read_raster(data: bytes, header: Header, options: ImageOptions) -> Raster:
    """Gives the values of any file but a JPEG, as they are stored."""
    if header.format == "PNG":
        return png.read_raster(data, header)
    if header.format == "TIFF":
        from shardsmith.images import tiff

        return tiff.read_raster(data, header, options.bands, options.max_pixels)
    from shardsmith.images import other

    return other.read_raster(data, header)


_LOCATION = Repair("location", "removed its GPS position; the pixels are the same")
_STRAY_BYTES = Repair("stray_bytes", "dropped bytes that belong to no part of the JPEG")


def _encoding_and_quality(header: Header, options: ImageOptions) -> tuple[str, int]:
    encoding = options.encoding if options.encoding != "keep" else "jpeg" if header.lossy else "png"
    return encoding, options.quality or options.conversion_quality


def _orientation(header: Header, options: ImageOptions) -> int:
    return header.orientation if options.apply_exif else 1


def full_size(header: Header, options: ImageOptions) -> tuple[int, int]:
    return header.upright_size if options.apply_exif else (header.height, header.width)


def target_size(full: tuple[int, int], options: ImageOptions) -> tuple[int, int]:
    size = options.size or full
    return geometry.fit_within(size, options.max_side) if options.max_side else size


def _can_keep(header: Header, size: tuple[int, int], options: ImageOptions) -> bool:
    as_stored = size == (header.height, header.width) and _orientation(header, options) == 1
    return as_stored and _is_wanted(header.format, options) and not header.needs_conversion


def _is_wanted(format: str, options: ImageOptions) -> bool:
    is_asked_for = options.encoding == format.lower() and (options.encoding == "png" or options.quality is None)
    return is_asked_for or options.encoding == "keep"


def _decode(
    data: bytes, header: Header, options: ImageOptions, grey: bool, reduction: int
) -> tuple[Picture, bytes | None]:
    """Gives the picture, and bytes from which TensorFlow gets it too, if there are any.

    `grey` and `reduction` are shortcuts that a decoder may take.
    """
    if header.format == "JPEG":
        pixels, clean = jpeg.decode(data, header, grey, reduction)
        return Picture(pixels), clean
    picture = show(read_raster(data, header, options), options)
    return picture, data if header.format == "PNG" and not picture.repairs else None


def _with_signs(header: Header, picture: Picture) -> Header:
    return header._replace(signs=picture.signs) if picture.signs else header


def _convert(data: bytes, header: Header, options: ImageOptions, quick: bool = False) -> Pixels:
    """With `quick`, resizing need be no more exact than a JPEG is."""
    size = target_size(full := full_size(header, options), options)
    shrink = min(full[0] / size[0], full[1] / size[1])
    reduction = next((factor for factor in (8, 4, 2) if factor <= shrink), 1)
    clean: bytes | None = data
    if options.lenient and header.format == "JPEG":
        picture = Picture(jpeg.decode_leniently(data, header, header.grey, reduction)[0])
    else:
        picture, clean = _decode(data, header, options, header.grey, reduction)

    array, repairs = picture.pixels, []
    if header.needs_conversion:
        source = "CMYK" if header.needs_conversion == "cmyk" else header.format
        repairs.append(Repair(header.needs_conversion, f"converted from {source}"))
    elif clean is None and header.format == "JPEG":
        repairs.append(Repair("irregular", "converted from a JPEG with unusual sampling or padding"))
    elif clean is not None and clean is not data:
        repairs.append(_STRAY_BYTES)
    repairs += picture.repairs
    if (orientation := _orientation(header, options)) != 1:
        array = geometry.orient(array, orientation)
        repairs.append(Repair("exif_orientation", f"applied EXIF orientation {orientation}"))
    is_changed = options.size or min(size) < min(*full, _SIDE_TO_KNOW)
    origin = Origin(data, likeness.signature(array, full) if is_changed else None)
    is_reduced = orientation == 1 and array.shape[:2] == (-(-full[0] // reduction), -(-full[1] // reduction))
    extent = (full[0] / reduction, full[1] / reduction) if is_reduced else None
    header = header._replace(signs=picture.signs or header.signs, origin=origin)
    return Pixels(resized(array, size, options, quick, extent), header, tuple(repairs))


def resized(
    array: np.ndarray,
    size: tuple[int, int],
    options: ImageOptions,
    quick: bool = False,
    extent: tuple[float, float] | None = None,
) -> np.ndarray:
    """`extent` is how much of the array the picture fills, if a decoder that reduced it has rounded up."""
    part = geometry.centre_crop(array, size) if options.size else array
    if quick:
        part = shrinking.shrink(part, size, extent if extent and part.shape == array.shape else part.shape[:2])
    return geometry.resize(part, size)


def check_image(data: bytes, options: ImageOptions) -> PreparedImage:
    """Raises Unusable unless it is a JPEG or a PNG that TensorFlow decodes."""
    header = read_header(data, options.max_pixels)
    size = header.height, header.width
    if header.needs_conversion == "format" or header.format not in ("JPEG", "PNG"):
        kind = "lossless JPEG" if header.format == "JPEG" else header.format
        raise Unusable("unsupported", f"it is in {kind} format, and readers decode only ordinary JPEG and PNG")
    if size[0] * size[1] > _TENSORFLOW_MAX_PIXELS:
        raise Unusable("oversized", f"TensorFlow does not decode {size[1]}x{size[0]} pixels")
    decoded, warning = None, ""
    if options.check != "header" and header.format == "PNG":
        decoded = png.decode(data, header)
    elif options.check != "header":
        decoded, warning = jpeg.decode_leniently(data, header, grey=True, reduction=_reduction_to_check(size))
    return PreparedImage(data, header.format, *size, header, (), decoded, warning)
