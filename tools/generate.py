"""Writes the files that are derived from the code; with --check, fails if any is stale."""

import importlib
import pkgutil
import sys
from pathlib import Path

from tools import generated

ROOT = Path(__file__).parent.parent


def main() -> None:
    stale = []
    for module in pkgutil.iter_modules(generated.__path__):
        for name, content in importlib.import_module(f"{generated.__name__}.{module.name}").files().items():
            path = ROOT / name
            if path.exists() and path.read_text() == content:
                continue
            if "--check" in sys.argv:
                stale.append(name)
            else:
                path.write_text(content)
    if stale:
        sys.exit(f"Stale, run `make generate`: {', '.join(stale)}")


if __name__ == "__main__":
    main()
