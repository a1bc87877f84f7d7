#!/bin/sh
# Builds the kernel checks for arm64 and runs them, under QEMU unless this machine is one.
# Needs Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user.
set -eu
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

aarch64-linux-gnu-gcc -std=c11 -O2 -ffp-contract=off -fopenmp-simd \
    -Wall -Wextra -Wpedantic -Wshadow -Werror \
    -D_GNU_SOURCE -I. -static -o "$work/check" \
    tests/neon/check.c solver/kernels/*.c solver/stats/*.c solver/types/*.c \
    solver/base/error.c solver/base/buffer.c solver/base/array.c solver/base/tensor.c -lm
if [ "$(uname -m)" = aarch64 ]; then
    "$work/check"
else
    qemu-aarch64 "$work/check"
fi
