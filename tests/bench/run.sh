#!/usr/bin/env bash
# Sets up, builds, and prints calibrant's speed beside its peers. It ends with the table of goals.
#   tests/bench/run.sh [NAME...]    runs NAME_bench.py; with no name, all of them
#   tests/bench/run.sh goals        runs only what the table of goals lacks
#   tests/bench/run.sh table        prints that table from the kept ratios, and measures nothing
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=deploy/packages.sh
source deploy/packages.sh
# shellcheck source=tests/env.sh
source tests/env.sh

[[ $* == table ]] && exec python3 -B tests/bench/goals_table.py

benchmarks=()
for name in "$@"; do
    [[ $name == goals ]] && kind=missing || kind=bench
    benchmarks+=("tests/bench/${name}_$kind.py")
    if [[ ! -f ${benchmarks[-1]} ]]; then
        echo "There is no ${benchmarks[-1]}." >&2
        exit 2
    fi
done
(($#)) || benchmarks=(tests/bench/*_bench.py)

need_packages build test demo bench postgres web
need_python torch
need_llama
python -m pip install -q --disable-pip-version-check -r tests/bench/requirements.txt
# A build of its own, so that no sanitizer or debug setting of another is measured.
export CALIBRANT_BUILD=$PWD/build/bench
cmake -S . -B "$CALIBRANT_BUILD" -G Ninja -DCMAKE_BUILD_TYPE=Release -DCALIBRANT_TESTS=ON >/dev/null
cmake --build "$CALIBRANT_BUILD" >&2

export OMP_NUM_THREADS=1
status=0
for benchmark in "${benchmarks[@]}"; do
    (
        [[ $benchmark != */pt2e_bench.py ]] || need_edge
        python "$benchmark"
    ) || status=$?
done
python tests/bench/goals_table.py
exit "$status"
