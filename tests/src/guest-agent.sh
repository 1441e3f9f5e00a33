# shellcheck shell=bash
# Runs in the siw guest: starts job0.sh, job1.sh and so on as the host writes them.

# The share caches writes until the file is closed, so each line reopens it.
record() {
    local line
    while IFS= read -r line || [[ $line ]]; do
        printf '%s\n' "$line" >>"$1"
    done
}

run_job() {
    set -o pipefail
    { bash "$1.sh" 2>&1 >&3 3>&- | record "$1.err"; } 3>&1 | record "$1.out"
    echo $? >"$1.status"
}

# Starting `sleep` is costly under emulation; a read that times out is not.
mkfifo /run/never
touch ready
for ((job = 0; ; job++)); do
    until [[ -e job$job.sh ]]; do
        read -rt 0.05 <>/run/never
    done
    run_job "job$job" &
done
