"""`make generate`: writes the files that are derived from the code. Each generator is in `tools/generated/`.

With --check, it writes nothing, and fails if any file is stale. `make lint` runs it that way.
"""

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
