# shellcheck shell=bash
# For scripts/fuzz and scripts/tsan: . scripts/sanitized.sh address|thread SECONDS
# Builds the library with that sanitizer. Then `driver` runs a test of tests/driver on it, and
# `python` imports it as drupe. Each such run ends if it takes over SECONDS, or 4 GB.
sanitizer=$1 seconds=$2
interpreter=${PYTHON:-.venv/bin/python}
command "$interpreter" tests/support/driver_program.py "$sanitizer"

caps=hard_rss_limit_mb=4096:max_allocation_size_mb=2048:allocator_may_return_null=1
export ASAN_OPTIONS=$caps TSAN_OPTIONS=$caps:halt_on_error=1 DRUPE_TEST_CPUS=256
export OPENBLAS_NUM_THREADS=1  # the sanitizers cannot see how its threads wait for each other

# Some versions of the sanitizers need address randomisation to be off.
capped() { timeout --foreground --verbose "$seconds" setarch -R "$@"; }

driver() { capped "build/$sanitizer/driver" "$@"; }

# The sanitizer must be the first library, and must find C++'s exceptions, for ONNX Runtime's sake.
# Python does not free all that it has allocated.
python() {
    local preloaded
    preloaded=$(ldd "build/$sanitizer/driver" | awk '/lib[at]san/ { print $3 }')
    capped env LD_PRELOAD="$preloaded libstdc++.so.6" ASAN_OPTIONS="$caps:detect_leaks=0" \
        PYTHONPATH="$PWD/build/$sanitizer/python${PYTHONPATH:+:$PYTHONPATH}" "$interpreter" "$@"
}
