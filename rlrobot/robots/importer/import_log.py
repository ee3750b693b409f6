"""The assumptions and repairs of an import, for the user to review."""

from collections import defaultdict
from collections.abc import Iterator

MAX_LISTED_NAMES = 4


class ImportLog:
    """Collects messages. Iteration yields each once, with the names of the affected parts."""

    def __init__(self) -> None:
        self._names_by_message: dict[str, list[str]] = defaultdict(list)

    def add(self, message: str, *part_names: str) -> None:
        """Record that `message` applies to the bodies, joints or files in `part_names`."""
        self._names_by_message[message] += part_names

    def __iter__(self) -> Iterator[str]:
        for message, part_names in self._names_by_message.items():
            names = list(dict.fromkeys(part_names))
            suffix = (
                f" and {len(names) - MAX_LISTED_NAMES} more"
                if len(names) > MAX_LISTED_NAMES
                else ""
            )
            yield (
                f"{message}: {', '.join(names[:MAX_LISTED_NAMES])}{suffix}."
                if names
                else f"{message}."
            )
