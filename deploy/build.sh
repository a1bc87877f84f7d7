# shellcheck shell=bash
# Source this file from the repository's root for `build_folder` and `configure`.

# Prints the path of a build folder: in the checkout, or in the cache if the checkout is read-only.
build_folder() {
    if [[ -w $1 || (! -e $1 && -w .) ]]; then
        echo "$PWD/$1"
    else
        echo "${XDG_CACHE_HOME:-$HOME/.cache}/calibrant/$(cksum <<<"$PWD" | cut -d' ' -f1)/$1"
    fi
}

# configure FOLDER [CMAKE-OPTION...]. These variables bear only on a new folder.
configure() (
    if command -v ninja >/dev/null; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
    if command -v ccache >/dev/null; then export CMAKE_C_COMPILER_LAUNCHER=ccache; fi
    cmake -S . -B "$@" >/dev/null
)
