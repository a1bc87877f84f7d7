# shellcheck shell=bash
# Source this file, then call `need_kubernetes` to put the chart's test tools on PATH.

need_kubernetes() {
    local env=${XDG_CACHE_HOME:-$HOME/.cache}/calibrant/kubernetes
    local packages=(kubernetes-helm=4 kubernetes-server=1.34 kubernetes-client=1.34 etcd)
    if [[ $(cat "$env/created" 2>/dev/null) != "${packages[*]}" ]]; then
        if ! command -v micromamba >/dev/null; then
            echo "The chart's tests need micromamba, to install from conda-forge: ${packages[*]}" >&2
            return 1
        fi
        rm -rf "$env"
        micromamba create -q -y -p "$env" --override-channels -c conda-forge "${packages[@]}" ||
            return 1
        echo "${packages[*]}" >"$env/created"
    fi
    PATH=$env/bin:$PATH
}
