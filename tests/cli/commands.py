"""A program that runs a JSON list of command lines, one after the other, in one set of processes."""

import json
import sys
from pathlib import Path

from stitchwork.cli.main import main

if __name__ == "__main__":
    for words in json.loads(Path(sys.argv[1]).read_text()):
        main(words)
