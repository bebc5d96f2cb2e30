"""The names that an export has given out."""

import sqlite3


class Names:
    """They differ even where a file system ignores case. A temporary database holds them, so memory does not grow."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.executescript("PRAGMA cache_size = -512; CREATE TABLE names (name PRIMARY KEY) WITHOUT ROWID")

    def claim(self, name: str) -> bool:
        """False if it is taken."""
        key = name.casefold().encode(errors="surrogatepass")
        return bool(self._database.execute("INSERT OR IGNORE INTO names VALUES (?)", [key]).rowcount)

    def close(self) -> None:
        self._database.close()
