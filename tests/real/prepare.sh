# Sourced by the `run` scripts that install Debian packages or need a network namespace.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/geng-tests
python=$(python3 -c 'import sys; print(sys.executable)')
PATH=$PATH:/usr/sbin:/sbin

# from_apt PROGRAM PACKAGE...: install the packages unless the program is there.
from_apt() {
    command -v "$1" > /dev/null && return
    shift
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600)
    [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
    "${apt[@]}" update
    "${apt[@]}" install -y --no-install-recommends "$@"
}

# in_own_network [NAME=VALUE...] COMMAND...: run with an empty environment and no network but loopback.
in_own_network() {
    local user=()
    [ "$(id -u)" = 0 ] || user=(--map-root-user)
    env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8 \
        unshare --net "${user[@]}" sh -c 'ip link set lo up && exec env "$@"' sh "$@"
}
