# shellcheck shell=bash
# Source this file from the repository's root, then call `need_python [torch]` or `need_kubernetes`
# to put those tools first on PATH, or `need_llama` to name llama.cpp's programs in LLAMA_BIN.
# After `need_python torch`, `need_edge` adds ExecuTorch and LiteRT's converter.
#
# Each environment is made once, in the user's cache. To use a Python environment of your own as it
# is, name its folder in CALIBRANT_TEST_ENV.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/calibrant
# So that no test finds the spool or the local daemon of whoever runs it.
export XDG_DATA_HOME=$cache/data/$$
unset CALIBRANT_SPOOL CALIBRANT_DB
export ORT_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1

# make_once MAKER NAME [PACKAGE...]: makes an environment, unless it is there with these packages.
make_once() (
    env=$cache/$2
    mkdir -p "$cache" && exec 9>"$env.lock" && flock 9 || exit
    [[ -e $env/created && $(<"$env/created") == "${*:3}" ]] && exit
    echo "Making the environment $env" >&2
    rm -rf "$env"
    "$1" "$env" "${@:3}" && echo "${*:3}" >"$env/created"
)

pip_install() {
    "$1/bin/python" -m pip install -q --disable-pip-version-check "${@:2}"
}

from_pypi() {
    python3 -m venv "$1" && { (($# == 1)) || pip_install "$@"; }
}

# For what Debian 12 lacks: Kubernetes, and a recent PyTorch without gigabytes of CUDA libraries.
from_conda_forge() {
    make_once from_pypi installer 'py-rattler==0.30.*' &&
        "$cache/installer/bin/python" tests/conda_install.py "$@"
}

# follow_requirements FOLDER FILE...
follow_requirements() (
    exec 9>"$1.lock" && flock 9 && wanted=$(cat "${@:2}") || exit
    [[ -e $1/requirements.txt && $(<"$1/requirements.txt") == "$wanted" ]] && exit
    pip_install "$1" -r <(echo "$wanted") && echo "$wanted" >"$1/requirements.txt"
)

need_python() {
    local env=${CALIBRANT_TEST_ENV:-}
    if [[ $env && ! -x $env/bin/python ]]; then
        echo "CALIBRANT_TEST_ENV is $env, which has no bin/python" >&2
        return 1
    elif [[ ! $env && ${1:-} == torch ]]; then
        env=$cache/python-torch
        make_once from_conda_forge python-torch python=3.12 pip pytorch-cpu &&
            follow_requirements "$env" tests/requirements{,-torch}.txt || return
    elif [[ ! $env ]]; then
        env=$cache/python
        make_once from_pypi python && follow_requirements "$env" tests/requirements.txt || return
    fi
    export PATH=$env/bin:$PATH
}

on_top_of_python() {
    python -m venv --system-site-packages --without-pip "$1"
}

# ExecuTorch and LiteRT's converter pin old packages, so they lie over the environment with torch.
need_edge() {
    [[ ${CALIBRANT_TEST_ENV:-} ]] && return
    make_once on_top_of_python python-edge &&
        PIP_COMPILE=false follow_requirements "$cache/python-edge" tests/requirements-edge.txt &&
        PATH=$cache/python-edge/bin:$PATH
}

# Its folder is not put on PATH, where the rest of it would hide the system's programs.
need_llama() {
    make_once from_conda_forge llama 'llama.cpp[build=cpu*]' && export LLAMA_BIN=$cache/llama/bin
}

need_kubernetes() {
    make_once from_conda_forge kubernetes \
        kubernetes-helm=4 kubernetes-server=1.34 kubernetes-client=1.34 etcd &&
        PATH=$cache/kubernetes/bin:$PATH
}
