#!/bin/sh
# Stands in for ssh: runs a command on the lab host with this address, in a fresh environment.
# It dies with mpirun and has its own process ids, so that no rank outlives a job.
# LAB_HOSTS lists ADDRESS=NAMESPACE pairs.
set -eu
address=$1
shift
for entry in $LAB_HOSTS; do
    if [ "${entry%%=*}" = "$address" ]; then
        # shellcheck disable=SC2016 # The inner shell expands them.
        exec env -i PATH="$PATH" XDG_CACHE_HOME="$XDG_CACHE_HOME" TMPDIR="$TMPDIR" HOME="$TMPDIR" \
            setpriv --pdeathsig KILL \
            nsenter --net="${entry#*=}" unshare --uts --pid --kill-child --mount-proc sh -c \
            'mount -t sysfs sysfs /sys && hostname "host-${0##*.}" && exec sh -c "$1"' "$address" "$*"
    fi
done
echo "no lab host has the address $address" >&2
exit 1
