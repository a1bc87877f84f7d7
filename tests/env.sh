# shellcheck shell=bash
# Source this file, then call `need_python [torch]` to put the tests' Python first on PATH.
#
# The environment is made once, in the user's cache, and follows tests/requirements*.txt. To use
# one of your own as it is, name its folder in CALIBRANT_TEST_ENV.

# PyPI's torch brings gigabytes of CUDA libraries, so conda-forge's CPU build is preferred.
make_python() {
    local env=$1 extra=$2 here=${BASH_SOURCE[0]%/*} wanted
    if [[ ! -e $env/created ]]; then
        echo "Making a Python environment in $env" >&2
        rm -rf "$env"
        if [[ $extra == torch ]] && command -v micromamba >/dev/null; then
            micromamba create -q -y -p "$env" --override-channels -c conda-forge \
                python=3.12 pip pytorch-cpu || return 1
        else
            python3 -m venv "$env" || return 1
            [[ -z $extra ]] || "$env/bin/python" -m pip install -q "$extra" || return 1
        fi
        touch "$env/created"
    fi
    wanted=$(cat "$here/requirements.txt" ${extra:+"$here/requirements-$extra.txt"}) || return 1
    [[ -e $env/requirements.txt && $(<"$env/requirements.txt") == "$wanted" ]] && return 0
    "$env/bin/python" -m pip install -q --disable-pip-version-check -r <(echo "$wanted") &&
        echo "$wanted" >"$env/requirements.txt"
}

need_python() {
    local extra=${1:-} env=${CALIBRANT_TEST_ENV:-}
    if [[ -z $env ]]; then
        env=${XDG_CACHE_HOME:-$HOME/.cache}/calibrant/python${extra:+-$extra}
        mkdir -p "${env%/*}" || return 1
        (flock 9 && make_python "$env" "$extra") 9>"$env.lock" || return 1
    elif [[ ! -x $env/bin/python ]]; then
        echo "CALIBRANT_TEST_ENV is $env, which has no bin/python" >&2
        return 1
    fi
    export PATH=$env/bin:$PATH
}
