#!/usr/bin/env bash
# Builds calibrant, starts a daemon of its own, and runs client/examples/fashion against it.
#   CALIBRANT_BUILD  the build folder (default build)
#   FASHION_MNIST    a folder with the data set's four .gz files (default Debian's)
set -euo pipefail
cd "$(dirname "$0")/.."
source deploy/packages.sh
source deploy/build.sh

if [[ -n ${FASHION_MNIST:-} ]]; then need_packages build; else need_packages build demo; fi
data=${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}
if [[ ! -e $data/train-images-idx3-ubyte.gz ]]; then
    echo "Fashion-MNIST is not in $data. Name its folder in FASHION_MNIST." >&2
    exit 1
fi

build=${CALIBRANT_BUILD:-$(build_folder build)}
echo "Building in $build"
[[ -x $build/bin/example-fashion ]] || configure "$build" -DCALIBRANT_EXAMPLES=ON
if ! log=$(cmake --build "$build" -j "$(nproc)" --target calibrantd example-fashion 2>&1); then
    echo "$log" >&2
    exit 1
fi

scratch=$(mktemp -d)
clean_up() {
    local job
    for job in $(jobs -p); do kill "$job" 2>/dev/null || true; done
    wait
    rm -rf "$scratch"
}
trap clean_up EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

mkfifo "$scratch/ready"
"$build/bin/calibrantd" --db "$scratch/demo.db" --listen 127.0.0.1:0 --http off \
    >"$scratch/ready" 2>"$scratch/log" &
exec 3<"$scratch/ready"
if ! read -r -t 30 line <&3; then
    echo "calibrantd did not start:" >&2
    cat "$scratch/log" >&2
    exit 1
fi
printf 'calibrantd is %s\n\n' "$line"

# In the background, because bash holds a signal back while a command runs in the foreground.
CALIBRANT_ADDR=${line##* } "$build/bin/example-fashion" "$data" &
wait $!
