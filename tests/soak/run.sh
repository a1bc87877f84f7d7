#!/usr/bin/env bash
# Sets up, builds, and runs the long checks at full size. Each prints its figures, or fails.
#   tests/soak/run.sh NAME...    runs NAME_soak.py
set -euo pipefail
cd "$(dirname "$0")/../.."
source deploy/packages.sh
source deploy/build.sh
source tests/env.sh

groups=(build test)
for name in "${@:-}"; do
    if [[ ! -f tests/soak/${name}_soak.py ]]; then
        echo "Usage: tests/soak/run.sh NAME..." >&2
        echo "Names: $(basename -s _soak.py tests/soak/*_soak.py | xargs)" >&2
        exit 2
    fi
    case $name in failover | image) groups+=("$name") ;; esac
done

need_packages "${groups[@]}"
need_python ""
# A build of its own, so that no sanitizer or debug setting of another is measured.
if [[ -z ${CALIBRANT_BUILD:-} ]]; then
    CALIBRANT_BUILD=$(build_folder build-soak)
    configure "$CALIBRANT_BUILD" -DCALIBRANT_TESTS=ON
    cmake --build "$CALIBRANT_BUILD" >&2
fi

export CALIBRANT_BUILD PYTHONPATH=$PWD/tests/support PYTHONDONTWRITEBYTECODE=1
for name in "$@"; do
    python -u "tests/soak/${name}_soak.py"
done
