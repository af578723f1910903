"""The program that a study starts for work in another process."""

import sys

from stitchwork.cli.main import short_messages, without_collecting

if __name__ == "__main__":
    with short_messages():
        with without_collecting():
            import stitchwork.studies.study  # noqa: F401 (the libraries, which unpickling the work would load later)
            from stitchwork.studies.processes import serve

        serve(sys.argv[1])
