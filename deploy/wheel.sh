#!/usr/bin/env bash
# Usage: deploy/wheel.sh [FOLDER [PIP-OPTION...]]
# Writes a wheel that needs only Python and glibc 2.34 to FOLDER, by default dist/ in the checkout.
# Run it on Debian 12: the wheel takes that system's libraries, and their licences from dpkg.
set -euo pipefail
shopt -s inherit_errexit
out=$(realpath -m "${1:-$(dirname "$0")/../dist}")
cd "$(dirname "$0")/.."
source deploy/packages.sh
source deploy/build.sh

# These are compiled in, so auditwheel does not see them.
compiled_in=(libopenblas-serial-dev libxxhash-dev uthash-dev)

# bundled_packages FOLDER: those whose libraries auditwheel copied, with a hash in each name.
bundled_packages() {
    find "$1/calibrant.libs" -type f -printf '*-linux-gnu/%f\n' | sed -E 's/-[0-9a-f]{8}\././' |
        xargs dpkg-query -S | sed 's/: .*//'
}

# add_licences FOLDER: to an unpacked wheel, with the version of each source package.
add_licences() {
    local info=("$1"/*.dist-info) packages package
    local folder=${info[0]}/licenses
    packages=$({ bundled_packages "$1" && printf '%s\n' "${compiled_in[@]}"; } | sort -u)
    mkdir -p "$folder"
    echo "This wheel holds code of these Debian packages. Each has its licence in this folder," \
        "and its source at the address given." | fold -s >"$folder/README"
    for package in $packages; do
        cp "/usr/share/doc/${package%:*}/copyright" "$folder/${package%:*}"
        dpkg-query -W -f '${Package}: https://snapshot.debian.org/package/${source:Package}/${source:Version}/\n' \
            "$package"
    done >>"$folder/README"
    # Debian's files refer to these for the full texts.
    cp -rL /usr/share/common-licenses "$folder"
}

need_packages build python
tools=$(build_folder build-wheel)
[[ -x $tools/bin/pip ]] || /usr/bin/python3 -m venv "$tools"
PATH=$tools/bin:$PATH
pip install -q --disable-pip-version-check 'auditwheel>=6.5' 'patchelf>=0.17' wheel

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
pip wheel -q --disable-pip-version-check --no-deps -w "$scratch/linked" "${@:2}" .
auditwheel repair --plat "manylinux_2_34_$(uname -m)" --only-plat -z 0 -w "$scratch/repaired" \
    "$scratch"/linked/*.whl 2>"$scratch/log" || { cat "$scratch/log" >&2 && exit 1; }
wheel unpack -d "$scratch/files" "$scratch"/repaired/*.whl >/dev/null
add_licences "$scratch"/files/*
mkdir -p "$out"
wheel pack -d "$out" "$scratch"/files/*
