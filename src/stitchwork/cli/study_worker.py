"""The program that a study starts for work in another process."""

import sys

from stitchwork.cli.main import short_messages

if __name__ == "__main__":
    with short_messages():
        from stitchwork.studies.processes import serve

        serve(sys.argv[1])
