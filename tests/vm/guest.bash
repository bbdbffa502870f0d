# What the checks share that run, as root, in the virtual machine of scripts/machine.bash.
# shellcheck shell=bash
set -Eeuo pipefail
if [[ $(</proc/cmdline) != *systemd.unit=check.service* ]]; then
    echo "This changes the system that it runs on; use scripts/vm-check or scripts/fleet-check." >&2
    exit 1
fi
# Only the outermost shell, as a condition in $(...) may fail.
trap '((BASH_SUBSHELL)) || { echo "FAILED at line $LINENO: $BASH_COMMAND"; journalctl -n 60 --no-pager; }' ERR
trap 'sleep 1' EXIT # for the serial line
export DEBIAN_FRONTEND=noninteractive
cd /opt

step() { echo "---- $* (at $SECONDS s)"; }
apt_get() { apt-get -qq -y -o Dpkg::Use-Pty=0 "$@" >/dev/null; }

await() {
    local deadline=$((SECONDS + 180))
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 1
    done
}
