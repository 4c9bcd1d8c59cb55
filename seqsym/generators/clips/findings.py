"""Reading a source gives findings: the files that were skipped, and those that are in doubt."""

NAMES_SHOWN = 5


class Unreadable(Exception):
    """A file gives no frames. The message is a clause that follows "Cannot read FILE: "."""


class Findings:
    """Findings are gathered by their message, so that a thousand like files make one notice."""

    def __init__(self) -> None:
        self._names: dict[str, dict[str, None]] = {}

    def add(self, message: str, *names: object) -> None:
        """Note that a message concerns some files. It has places for their {count} and {names}."""
        for name in names:
            self._names.setdefault(message, {})[str(name)] = None

    def notices(self, shown: int | None = NAMES_SHOWN) -> list[str]:
        """Fill in each message, with the first `shown` of its names, or with None all of them."""
        notices = []
        for message, names in self._names.items():
            first = list(names)[:shown]
            more = f" and {len(names) - len(first):,} more" if len(first) < len(names) else ""
            counted = message.replace("{count}", f"{len(names):,}")
            notices.append(counted.replace("{names}", ", ".join(first) + more))
        return notices
