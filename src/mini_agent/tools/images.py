"""Turning an image file into one that no request can be refused for.

A single bad image in a history would break every later request. So the file's own bytes are never
sent: it is decoded in full, scaled to fit, and encoded again. That also drops its metadata.
"""

import base64
import io
import os
import re
import warnings
from typing import TYPE_CHECKING, BinaryIO

from mini_agent.errors import ToolError
from mini_agent.types import Image, ToolResult

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

MAX_SIDE = 1568
MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 64 * 1024**2
_MAX_SENT_BYTES = 750_000
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_SIGNATURE = re.compile(rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)


def is_image(head: bytes) -> bool:
    return bool(_SIGNATURE.match(head))


def show_image(file: BinaryIO) -> ToolResult:
    """Raises `ToolError`. This can take a second or two."""
    if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:  # guard: unusable-image
        raise ToolError(f"This image is over {MAX_FILE_BYTES >> 20} MiB, so it cannot be shown.")
    try:
        with warnings.catch_warnings(action="ignore"):
            picture, description = _decode(file)
    except ToolError:
        raise
    except Exception:  # guard: unusable-image
        raise ToolError("This image is damaged, or too large to show.") from None
    return ToolResult(description, images=(_encode(picture),))


def _decode(file: BinaryIO) -> tuple["Picture", str]:
    from PIL import Image as Pillow
    from PIL import ImageOps

    opened = Pillow.open(io.BytesIO(file.read()), formats=_FORMATS)
    width, height = opened.size
    if width * height > MAX_PIXELS:  # guard: unusable-image
        raise ToolError(f"This image has over {MAX_PIXELS:,} pixels, so it cannot be shown.")
    description = f"{opened.format} image, {width}x{height} pixels"
    if getattr(opened, "is_animated", False):
        description += ", first frame only"
    # A JPEG can be decoded at a fraction of its size, which is several times quicker.
    opened.draft(None, (MAX_SIDE, MAX_SIDE))
    ImageOps.exif_transpose(opened, in_place=True)
    # Converting 16-bit grey would clip it, and show nearly all of it as white.
    picture = opened.point(lambda level: level / 256) if opened.mode == "I;16" else opened
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    picture.info.clear()
    if picture.size != (width, height):
        description += f", shown at {picture.width}x{picture.height}"
    return picture, f"[{description}.]"


def _encode(picture: "Picture") -> Image:
    """PNG keeps text and lines sharp. A photograph is too large that way, and becomes a JPEG."""
    from PIL import Image as Pillow

    media_type, data = "image/png", _saved(picture, "PNG", compress_level=3)
    if len(data) > _MAX_SENT_BYTES:
        flat = Pillow.new("RGB", picture.size, "white")
        flat.paste(picture, mask=picture if picture.mode == "RGBA" else None)
        media_type, data = "image/jpeg", _saved(flat, "JPEG", quality=80)
    return Image(media_type, base64.b64encode(data).decode(), *picture.size)


def _saved(picture: "Picture", kind: str, **options: int) -> bytes:
    output = io.BytesIO()
    picture.save(output, kind, **options)
    return output.getvalue()
