"""The only process that imports juliacall: `child.py CHECK_JL PACKAGE_FOLDER`.

Each line of input is a JSON list of a function's name and its arguments. Each line of output is
[whether it succeeded, its text].
"""

import importlib
import json
import os
import sys


def main() -> None:
    # Julia makes its standard input non-blocking, and what it prints must stay out of the answers.
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    julia = importlib.import_module("juliacall").Main
    start = julia.seval("(script, package) -> (push!(LOAD_PATH, String(package)); include(String(script)))")
    module = start(*map(os.fsencode, sys.argv[1:]))
    for line in requests:
        succeeded, text = module.answer(*map(os.fsencode, json.loads(line)))
        print(json.dumps([succeeded, text]), file=answers, flush=True)


if __name__ == "__main__":
    main()
