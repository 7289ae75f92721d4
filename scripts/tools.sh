# Sourced by scripts/test and .ci/run: the Python environments that the tests need.

tools=${EVALPIPE_TOOLS:-$PWD/.tools}
export DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1 MLFLOW_DISABLE_TELEMETRY=true

# environment NAME REQUIREMENTS: makes $tools/NAME, or brings it up to date.
environment() {
  if [ ! -x "$tools/uv/bin/uv" ]; then
    python3 -m venv "$tools/uv"
    "$tools/uv/bin/pip" install --quiet uv
  fi
  [ -d "$tools/$1" ] || python3 -m venv --without-pip "$tools/$1"
  "$tools/uv/bin/uv" pip install --quiet --compile-bytecode --python "$tools/$1/bin/python" --requirement "$2"
}
