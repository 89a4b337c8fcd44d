"""TorchCodec: decoding a video that is written on the spot. That takes FFmpeg's libraries, which no wheel brings."""

import re
import tempfile
from pathlib import Path
from typing import Any, Optional

from package_checks import NotTested, ToolMissing

_NO_FFMPEG = "it needs FFmpeg's libraries, and none of a release that it knows were found. Install ffmpeg"
_SIDE = 64


def _lacks_ffmpeg(error: Exception) -> bool:
    """Tell whether each of its libraries, one for each release of FFmpeg, failed for want of that release."""
    text = str(error)
    has_other_cause = re.search(r"undefined symbol|lib(cu|np|nv|torch|c10)[\w-]*\.so[.\d]*: cannot open", text)
    return "Could not load libtorchcodec" in text and not has_other_cause


try:
    import torchcodec.decoders
except RuntimeError as import_error:
    if _lacks_ffmpeg(import_error):
        raise ToolMissing(_NO_FFMPEG) from None
    raise


def check_video_decoding(device: Optional[int]) -> Any:
    """Decode a black and a white frame. Return their brightness and the expected one.

    The GPU's decoder takes only compressed video, so this runs on the CPU alone.
    """
    if device is not None:
        return None
    colour = bytes([128]) * (_SIDE * _SIDE // 2)
    frames = [b"FRAME\n" + bytes([level]) * (_SIDE * _SIDE) + colour for level in (16, 235)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "video.y4m")
        path.write_bytes(f"YUV4MPEG2 W{_SIDE} H{_SIDE} F25:1 Ip A1:1 C420jpeg\n".encode() + b"".join(frames))
        try:
            decoder = torchcodec.decoders.VideoDecoder(str(path))
        except RuntimeError as error:
            if _lacks_ffmpeg(error):  # newer releases decode images without it
                raise NotTested(_NO_FFMPEG) from None
            raise
        brightness = [float(decoder[index].float().mean()) / 255 for index in range(len(frames))]
        del decoder  # Windows cannot delete a file that is open
    return brightness, [0, 1]
