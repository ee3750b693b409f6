"""Streams frames into an MP4 or GIF file. A failure leaves any existing file unchanged."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from rlrobot.core.errors import UsageError
from rlrobot.core.storage import copy_file, report_write_errors
from rlrobot.core.temporary import create_temp_directory

# Browser-compatible H.264, with an explicit color space.
_H264_ARGUMENTS = (
    "-vf scale=out_color_matrix=bt709 -c:v libx264 -preset veryfast -crf 20 -pix_fmt yuv420p "
    "-colorspace bt709 -color_primaries bt709 -color_trc bt709 -movflags +faststart"
)


class NoEncoderError(UsageError):
    """ffmpeg is not installed, so no video can be written."""


def write_video(
    path: Path, frames: Iterable[np.ndarray], size: tuple[int, int], fps: float
) -> None:
    """Encode `frames` to `path`, an .mp4 or .gif file, at `fps` frames per second.

    `size` is (width, height) in pixels. Each frame is uint8 RGB of shape (height, width, 3).
    """
    suffix = path.suffix.lower()
    if suffix not in (".mp4", ".gif"):
        raise UsageError(f"The video's file name must end in .mp4 or .gif, not {path.name!r}.")
    input_arguments = f"-f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -r {fps} -i -".split()
    with report_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    # Encode in the system's temporary directory, which later commands clean up if this one is
    # killed.
    with report_write_errors(path), create_temp_directory() as directory:
        output = directory / f"output{suffix}"
        if suffix == ".mp4":
            _run_ffmpeg([*input_arguments, *_H264_ARGUMENTS.split(), str(output)], frames)
        else:
            # A global palette is computed in a separate pass; in a single pass, ffmpeg would buffer
            # every frame.
            clip, palette = f"{directory}/clip.mkv", f"{directory}/palette.png"
            lossless = ["-c:v", "libx264rgb", "-preset", "ultrafast", "-qp", "0"]
            _run_ffmpeg([*input_arguments, *lossless, clip], frames)
            _run_ffmpeg(["-i", clip, "-vf", "palettegen", "-update", "1", palette])
            _run_ffmpeg(
                ["-i", clip, "-i", palette, "-lavfi", "paletteuse=dither=none", str(output)]
            )
        copy_file(output, path)


def _find_ffmpeg() -> str:
    try:
        import imageio_ffmpeg  # imported lazily, since training does not need this large package

        executable = imageio_ffmpeg.get_ffmpeg_exe()
        if not shutil.which(executable):
            raise RuntimeError(f"{executable} is not an executable file")
    except (ImportError, RuntimeError) as error:
        raise NoEncoderError(
            f"Video needs ffmpeg ({' '.join(str(error).split())}). Install it with: "
            "pip install --force-reinstall imageio-ffmpeg"
        ) from None
    return executable


def _run_ffmpeg(arguments: list[str], frames: Iterable[np.ndarray] = ()) -> None:
    command = [_find_ffmpeg(), "-y", "-loglevel", "error", *arguments]
    with tempfile.TemporaryFile() as error_file:
        # On a broken pipe, ffmpeg's own error message is reported below.
        with (
            suppress(BrokenPipeError),
            subprocess.Popen(command, stdin=subprocess.PIPE, stderr=error_file) as process,
        ):
            assert process.stdin
            for frame in frames:
                process.stdin.write(frame.tobytes())
        if process.wait():
            error_file.seek(0)
            cause = " ".join(error_file.read().decode(errors="replace").split())
            raise UsageError(f"Encoding failed, with status {process.returncode}: {cause}")
