"""The path of a video, which a notebook plays inline."""

import base64
import html
import os
from pathlib import Path
from urllib.parse import quote

# A larger file is linked, since an embedded one is stored in the notebook.
MAX_EMBEDDED_BYTES = 10 * 2**20
_TAGS = {
    ".mp4": '<video src="data:video/mp4;base64,{data}" title="{name}" style="max-width: 100%" '
    "controls autoplay loop muted playsinline></video>",
    ".gif": '<img src="data:image/gif;base64,{data}" alt="{name}" style="max-width: 100%">',
}


class VideoPath(Path):
    """The path of an .mp4 or .gif file. Paths that are derived from it are plain `Path`s."""

    def with_segments(self, *segments: str | os.PathLike[str]) -> Path:  # type: ignore[override]
        """Return a plain `Path`. pathlib creates every derived path with this method."""
        return Path(*segments)

    def _repr_html_(self) -> str | None:
        """Return a player or a link, or None if the file is not a readable video."""
        if (tag := _TAGS.get(self.suffix.lower())) is None:
            return None
        name = html.escape(os.fsencode(self.name).decode(errors="replace"))
        try:
            if (byte_count := self.stat().st_size) <= MAX_EMBEDDED_BYTES:
                return tag.format(data=base64.b64encode(self.read_bytes()).decode(), name=name)
            url = quote(os.fsencode(Path(os.path.relpath(self)).as_posix()))
        except (OSError, ValueError):
            return None
        return f'<a href="{url}">{name}</a> ({byte_count / 2**20:,.0f} MiB, too large to embed)'
