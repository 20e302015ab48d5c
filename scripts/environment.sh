# Sourced by the scripts beside it: makes and enters a virtual environment.
# The default JAX is the last with both Triton attention and a ROCm compiler.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

if [[ $(uname -sm) == "Linux x86_64" ]]; then
  : "${EXTRAS:=test,cuda,rocm}"
fi
: "${PYTHON:=python3}" "${VENV:=.venv}" "${JAX:=jax<0.12}" "${EXTRAS:=test}"

[[ -x $VENV/bin/pip ]] || "$PYTHON" -m venv "$VENV"
source "$VENV/bin/activate"
echo "Installing $JAX and .[$EXTRAS] into $VENV" >&2
export PIP_DISABLE_PIP_VERSION_CHECK=1
${INSTALLER:-pip} install --quiet --editable ".[$EXTRAS]" "$JAX"
export EXTRAS  # The tests fail if a compiler that it names is missing.
unset PYTHONDONTWRITEBYTECODE  # The tests start hundreds of processes.
