#!/bin/sh
# Install into .venv, which is made with $1 if it is absent. The other arguments go to pip.
set -eu
python=$1
shift
recent='import sys; sys.exit(sys.version_info < (3, 11))'

if [ -e .venv ]; then
    if ! .venv/bin/python -c "$recent" 2> /dev/null || [ ! -e .venv/bin/pip ]; then
        echo ".venv holds no working Python 3.11 or later with pip. Delete it, and run make again." >&2
        exit 1
    fi
else
    if ! "$python" -c "$recent" 2> /dev/null; then
        echo "Python 3.11 or later is needed, and $python gives: $("$python" --version 2>&1)" >&2
        echo "Name another, as in: make study PYTHON=python3.12" >&2
        exit 1
    fi
    # Half an environment would be taken up by the next try, whichever Python that names.
    trap 'rm -rf .venv' EXIT
    trap 'exit 130' HUP INT TERM
    "$python" -m venv .venv
    if [ "$(uname)" = Linux ]; then
        echo "On Linux, torch's usual build brings several GB of CUDA. The README says how to get the CPU build instead."
    fi
fi
.venv/bin/pip install "$@"
trap - EXIT
