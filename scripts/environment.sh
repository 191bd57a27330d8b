# shellcheck shell=bash
# Sourced by the other scripts.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv="$root/.venv"
oldest_python=$(sed -n 's/^requires-python = ">=\([0-9.]*\)".*/\1/p' "$root/pyproject.toml")
# Python compiles and keeps the few modules that are imported; pip would compile them all.
unset PYTHONDONTWRITEBYTECODE

is_supported() {
  "$1" -c "import sys; sys.exit(sys.version_info < (${oldest_python/./, }))" 2>/dev/null
}

# `use_environment EXTRAS [PIP OPTIONS]` activates $venv, with the project and those extras in it.
use_environment() {
  local python=${PYTHON:-python3} stamp="$venv/installed$1"
  if ! is_supported "$venv/bin/python"; then
    if ! is_supported "$python"; then
      echo "$python is not Python $oldest_python or newer: name one that is, as in PYTHON=python$oldest_python $0" >&2
      exit 1
    fi
    "$python" -m venv --clear "$venv"
  fi
  export PATH="$venv/bin:$PATH"
  if ! cmp -s "$root/pyproject.toml" "$stamp"; then
    echo "Installing synthetic-zipf$1 into $venv" >&2
    [ -x "$venv/bin/pip" ] || python -m ensurepip >&2
    python -m pip install --quiet --no-compile --editable "$root$1" "${@:2}" >&2
    cp "$root/pyproject.toml" "$stamp"
  fi
}
