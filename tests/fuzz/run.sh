#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh [SECONDS] [NAME...]
# Builds the fuzzers with clang under AddressSanitizer and UndefinedBehaviorSanitizer, and runs
# each NAME_fuzz.c, or all of them, for SECONDS (default 60). What they learn is kept in
# build-fuzz/corpus for the next run. An input that fails is written to build-fuzz/findings;
# `build-fuzz/bin/NAME_fuzz FILE` runs it again. FUZZ_SEED fixes the random choices.
set -euo pipefail
cd "$(dirname "$0")/../.."
source deploy/packages.sh
source deploy/build.sh

seconds=60
if [[ ${1:-} =~ ^[1-9][0-9]*$ ]]; then
    seconds=$1
    shift
fi
names=("$@")
(($#)) || mapfile -t names < <(basename -s _fuzz.c tests/fuzz/*_fuzz.c)
for name in "${names[@]}"; do
    if [[ ! -f tests/fuzz/${name}_fuzz.c ]]; then
        sed -n '2,/^set /s/^# //p' tests/fuzz/run.sh >&2
        exit 2
    fi
done

need_packages build test fuzz
build=$(build_folder build-fuzz)
CC=clang configure "$build" -DCALIBRANT_TESTS=ON -DCMAKE_C_FLAGS_RELEASE=-O1 \
    -DCALIBRANT_SANITIZE=address,undefined,fuzzer-no-link
cmake --build "$build" -j "$(nproc)" --target "${names[@]/%/_fuzz}" | { grep -v '^\[' || true; }

# The sanitizers of clang 14 cannot map their memory under the address randomization of newer kernels.
launcher=()
if setarch -R true 2>/dev/null; then launcher=(setarch -R); fi

status=0
for name in "${names[@]}"; do
    mkdir -p "$build/corpus/$name" "$build/findings"
    log=$build/$name.log
    options=(-max_total_time="$seconds" -timeout=20 -artifact_prefix="$build/findings/$name-")
    options+=(-seed="${FUZZ_SEED:-0}")
    [[ ! -f tests/fuzz/$name.dict ]] || options+=(-dict="tests/fuzz/$name.dict")
    if "${launcher[@]}" "$build/bin/${name}_fuzz" "${options[@]}" "$build/corpus/$name" \
        "tests/fuzz/seeds/$name" >"$log" 2>&1; then
        echo "$name: no finding. $(tail -n 1 "$log")"
    else
        tail -n 60 "$log"
        echo "$name: FAILED; see $log"
        status=1
    fi
done
exit "$status"
