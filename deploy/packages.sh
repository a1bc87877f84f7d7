#!/usr/bin/env bash
# Usage: deploy/packages.sh GROUP...
# Installs the Debian packages that these groups lack. Scripts source it and call `need_packages`.

# Prints a group's Debian packages.
packages_of() {
    case $1 in
    build) echo gcc libc6-dev make cmake ninja-build pkgconf libuv1-dev libmsgpack-dev libsqlite3-dev \
        libjansson-dev libutf8proc-dev uthash-dev libxxhash-dev zlib1g-dev libssl-dev \
        libmicrohttpd-dev libsystemd-dev libpq-dev ;;
    python) echo python3-dev python3-venv libopenblas-serial-dev ;;
    demo) echo dataset-fashion-mnist ;;
    test) echo bubblewrap curl g++ graphviz jq libcmocka-dev libhiredis-dev openssl prometheus python3-dev \
        ccache python3-venv util-linux mlir-22-tools libmlir-22-dev qemu-user libopenblas-serial-dev ;;
    postgres) echo postgresql libnss-wrapper ;;
    failover) echo postgresql patroni etcd-server python3-etcd iproute2 nftables ;;
    deploy) echo prometheus systemd ;;
    image) echo debootstrap ;;
    lint) echo clang-format clang-tidy shellcheck ;;
    web) echo chromium chromium-driver ;;
    neon) echo gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user ;;
    fuzz) echo clang libclang-rt-dev ;;
    bench) echo redis-server debian-reference-en espeak-ng sound-icons ;;
    *) echo "no package group is named $1" >&2 && return 1 ;;
    esac
}

is_installed() {
    dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
}

are_offered() {
    local package unknown=()
    for package in "$@"; do
        [[ $(apt-cache madison "$package") ]] || unknown+=("$package")
    done
    ((${#unknown[@]})) || return 0
    echo "No source of apt offers ${unknown[*]}. The names are those of Debian 12, which has" >&2
    echo "some only in its suite bookworm-security. Add that to /etc/apt/sources.list." >&2
    return 1
}

# Fails on Debian if packages are missing and it may not install them. Elsewhere it cannot tell
# what is missing, so it names them all and goes on.
need_packages() {
    local group package names wanted=() missing=() as_root=()
    for group in "$@"; do
        names=$(packages_of "$group") || return 1
        for package in $names; do
            [[ " ${wanted[*]} " == *" $package "* ]] || wanted+=("$package")
        done
    done
    if ! command -v dpkg-query >/dev/null || ! command -v apt-get >/dev/null; then
        echo "This is not Debian. Install your system's equivalents of: ${wanted[*]}" >&2
        return 0
    fi

    for package in "${wanted[@]}"; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    ((EUID == 0)) || as_root=(sudo)
    if { ((EUID == 0)) || command -v sudo >/dev/null; } &&
        echo "Installing ${missing[*]}" >&2 && "${as_root[@]}" apt-get update -qq; then
        are_offered "${missing[@]}" || return 1
        if "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null; then
            # Only promtool is wanted, but its package also starts a server on every address.
            if [[ " ${missing[*]} " == *" prometheus "* ]] && command -v systemctl >/dev/null; then
                "${as_root[@]}" systemctl -q disable prometheus || true
                [[ ! -d /run/systemd/system ]] || "${as_root[@]}" systemctl stop prometheus || true
            fi
            return 0
        fi
    fi
    echo "Packages are missing and could not be installed. Run this as root, then try again:" >&2
    echo "    apt-get update && apt-get install --no-install-recommends ${missing[*]}" >&2
    return 1
}

if [[ ${BASH_SOURCE[0]} == "$0" ]]; then
    if (($# == 0)); then
        echo "Usage: $0 GROUP..., such as build or python" >&2
        exit 2
    fi
    need_packages "$@"
fi
