"""`python -m src`: the `stitchwork` command, run from this checkout."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

from stitchwork.cli.main import main

if __name__ == "__main__":
    main()
