# Sourced by the other scripts. `use_environment EXTRAS` activates .venv, with the project and those extras in it.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_environment() {
  local venv="$root/.venv"
  local stamp="$venv/installed$1"
  [ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"
  export PATH="$venv/bin:$PATH"
  if ! cmp -s "$root/pyproject.toml" "$stamp"; then
    echo "Installing synthetic-zipf$1 into $venv" >&2
    python -m pip install --quiet --editable "$root$1" >&2
    cp "$root/pyproject.toml" "$stamp"
  fi
}
