#!/usr/bin/env bash
# Usage: tests/run.sh [STAGE...]
# Installs what is missing and runs the stages named, or all of them:
#   lint     clang-format, clang-tidy, ruff, mypy, biome and shellcheck
#   release  unit and integration tests, the demo and installation, on an optimized build
#   python   the Python package and the manual's examples, on the same build
#   asan     unit and integration tests under AddressSanitizer and UndefinedBehaviorSanitizer
#   tsan     integration tests under ThreadSanitizer
#   neon     the kernels' tests for 64-bit Arm, under qemu
#   web      the daemon's page in Chromium
#   fuzz     each fuzzer for a few seconds
#   helm     the Helm chart, on a real Kubernetes API server
set -uo pipefail
cd "$(dirname "$0")/.." || exit
source deploy/packages.sh
source deploy/build.sh
source tests/env.sh

jobs=$(nproc)
passed=0
failed=0
failures=()

record() {
    passed=$((passed + $2))
    failed=$((failed + $3))
    (($3 == 0)) || failures+=("$stage: $1")
}

# check NAME COMMAND...: counts a command as one test.
check() {
    echo "== $stage: $1"
    if "${@:2}"; then record "$1" 1 0; else record "$1" 0 1 && return 1; fi
}

# suite NAME COMMAND...: counts the tests in $report, which the command writes as JUnit XML.
# A skipped test counts as failed, and so does a suite that fails or is empty without naming one.
suite() {
    echo "== $stage: $1"
    local status=0 total=0 bad=0
    rm -f "$report"
    "${@:2}" || status=1
    if [[ -e $report ]]; then
        total=$(grep -o '<testcase ' "$report" | wc -l)
        bad=$(grep -oE '<(failure|error|skipped)[ />]' "$report" | wc -l)
    fi
    record "$1" $((total > bad ? total - bad : 0)) $((bad ? bad : status || !total))
}

# Sets $build, and configures it with warnings as errors.
prepare() {
    build=$(build_folder "build-$1")
    configure "$build" -DCALIBRANT_TESTS=ON -DCALIBRANT_EXAMPLES=ON -DCALIBRANT_WERROR=ON "${@:2}"
}

compile() {
    prepare "$@" && cmake --build "$build" -j "$jobs" | { grep -v '^\[' || true; }
}

unit_tests() {
    suite "unit tests" "${launcher[@]}" ctest --test-dir "$build" -j "$jobs" --timeout 300 \
        --output-on-failure --output-junit "$report"
}

# pytests NAME OPTION...
pytests() {
    suite "$1" env CALIBRANT_BUILD="$build" "${launcher[@]}" \
        python -m pytest -q -p no:cacheprovider --junitxml "$report" "${@:2}"
}

integration_tests() {
    pytests "integration tests${CALIBRANT_TEST_STORE:+ on $CALIBRANT_TEST_STORE}" \
        -n "$jobs" --dist loadfile "$@"
}

sources() {
    find solver proto server client tests deploy -type f -name "$1" | sort
}

# Lints what this machine's build compiles, which leaves out other processors' kernels, but not what
# the build generates.
tidy() {
    prepare release && cmake --build "$build" --target cal_header >/dev/null || return
    sed -n 's/^ *"file": "\(.*\.c\)",\?$/\1/p' "$build/compile_commands.json" | sort -u |
        grep -vF "$build/" |
        xargs -d '\n' -P "$jobs" -n 4 clang-tidy --quiet -p "$build" 2>&1 |
        { grep -v 'warnings\? generated\.$' || true; }
}

stage_lint() {
    local c_files scripts
    mapfile -t c_files < <(sources '*.[ch]')
    mapfile -t scripts < <(sources '*.sh')
    check clang-format clang-format --dry-run --Werror "${c_files[@]}"
    check clang-tidy tidy
    check "ruff check" ruff check --no-cache --quiet
    check "ruff format" ruff format --no-cache --quiet --diff
    check mypy mypy --cache-dir "$scratch/mypy"
    check biome env -C server/web biome ci --error-on-warnings --colors=off
    check shellcheck shellcheck -x .ci/run "${scripts[@]}"
}

stage_release() {
    check build compile release || return
    unit_tests
    integration_tests
    CALIBRANT_TEST_STORE=postgres integration_tests --ignore=tests/integration/test_{demo,install}.py
}

stage_python() {
    check build compile release || return
    check llama.cpp need_llama || return
    pytests package -n "$jobs" --dist loadfile tests/python --ignore=tests/python/edge
    local PATH=$PATH
    check "ExecuTorch and LiteRT" need_edge || return
    pytests "edge runtimes" -n "$jobs" --dist loadfile tests/python/edge
}

# Reports go to files, since a test may not see how a process that it started has ended.
# In a forked child, LeakSanitizer also remarks that the parent's threads are not there.
no_sanitizer_reports() {
    ! find "$scratch" -name "$stage.*" -exec cat {} + | grep -v 'thread [0-9]* was not suspended' |
        grep .
}

sanitized_integration_tests() {
    # The first three run programs of their own, without sanitizers, and the comparisons
    # spend their time in MLIR and ONNX Runtime. The last two only measure sizes.
    integration_tests --ignore=tests/integration/test_{demo,deploy,install,mlir,onnx_values}.py \
        --deselect tests/integration/test_storage.py::test_the_file_levels_off_in_a_long_run \
        --deselect tests/integration/test_heavy_users.py::test_what_is_written_and_rewritten_is_linear
}

stage_asan() {
    check build compile asan -DCALIBRANT_SANITIZE=address,undefined "${sanitized[@]}" || return
    local -x ASAN_OPTIONS=log_path=$scratch/asan:exitcode=99
    local -x UBSAN_OPTIONS=log_path=$scratch/asan:exitcode=99:print_stacktrace=1
    unit_tests
    sanitized_integration_tests
    check "sanitizer reports" no_sanitizer_reports
}

stage_tsan() {
    check build compile tsan -DCALIBRANT_SANITIZE=thread "${sanitized[@]}" || return
    # A forked child of the library starts a thread, which ThreadSanitizer forbids by default.
    local -x TSAN_OPTIONS=log_path=$scratch/tsan:exitcode=99:die_after_fork=0:atexit_sleep_ms=0
    sanitized_integration_tests
    check "sanitizer reports" no_sanitizer_reports
}

stage_web() {
    check build compile release || return
    pytests "browser tests" tests/web
}

stage_neon() {
    check kernels tests/neon/run.sh
}

stage_fuzz() {
    check fuzzers env FUZZ_SEED=1 tests/fuzz/run.sh 4
}

stage_helm() {
    local PATH=$PATH
    check tools need_kubernetes && check build compile release || return
    pytests chart tests/helm
}

stages=("$@")
((${#stages[@]})) || stages=(lint release python web asan tsan neon fuzz helm)
groups=(build test postgres)
extra=
for stage in "${stages[@]}"; do
    if ! declare -F "stage_$stage" >/dev/null; then
        sed -n '2,/^set /s/^# //p' tests/run.sh >&2
        exit 2
    fi
    case $stage in
    lint | web | neon | fuzz) groups+=("$stage") ;;
    release | python) groups+=(demo deploy) ;;
    esac
    [[ $stage == lint || $stage == python ]] && extra=torch
done
need_packages "${groups[@]}" || exit
need_python "$extra" || exit

scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT
report=$scratch/report.xml
sanitized=(-DCMAKE_C_FLAGS_RELEASE=-O1)
export PYTHONDONTWRITEBYTECODE=1
# So that a new clone compiles only what has changed.
export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1

for stage in "${stages[@]}"; do
    # The sanitizers of GCC 12 cannot map their memory under the address randomization of newer
    # kernels, so it is turned off for them where that is allowed.
    launcher=()
    if [[ $stage == ?san ]] && setarch -R true 2>/dev/null; then launcher=(setarch -R); fi
    SECONDS=0
    "stage_$stage"
    echo "== $stage took $SECONDS s"
done

for failure in "${failures[@]}"; do echo "FAILED $failure"; done
echo "$passed passed, $failed failed"
((failed == 0))
