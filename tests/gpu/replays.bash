# The GPU check's own daemon, and the replays of traces on it.
# shellcheck shell=bash disable=SC2154 # run-bundle sets what is not set here

status_out_of_memory=4
daemon_pid=

ctl() {
    ours client/ctl/gpucachectl --socket "$scratch/socket" "$@"
}

# start_daemon [ARGUMENT...]: returns once it listens, or has failed.
start_daemon() {
    : >"$scratch/daemon.log"
    LD_LIBRARY_PATH=$libraries "$bundle/daemon/gpucached" --socket "$scratch/socket" \
        --config /dev/null "$@" >>"$scratch/daemon.log" 2>&1 &
    daemon_pid=$!
    until grep -q listening "$scratch/daemon.log"; do
        kill -0 "$daemon_pid" 2>/dev/null || return 1
        sleep 0.05
    done
}

stop_daemon() {
    local pid=$daemon_pid
    daemon_pid=
    [[ -n $pid ]] || return 0
    kill "$pid" 2>/dev/null
    wait "$pid"
}

# For the simulator, a device that fits the traces. The probes and the tests set up their own.
set_up_devices() {
    [[ -z $simulator ]] || export CUDASIM_DIR=$scratch/cudasim.$BASHPID CUDASIM_DEVICES=81920,81920
}

print_stats() {
    set_up_devices
    start_daemon && ctl stats --json 2>>"$scratch/daemon.log" && stop_daemon
}

# values INDENT KEY: reads gpucachectl's JSON, where the indent tells the depth. There may be no jq.
values() {
    sed -En "s/^ {$1}\"$2\": \"?([^\"]*[^\",])\"?,?\$/\\1/p"
}

mib() {
    echo "$(($1 >> 20)) MiB"
}

describe_replay() {
    local leases times
    leases=$(values 2 leases <"$1")
    times=$(values 2 ns_per_operation <"$1")
    if grep -q '"passes"' "$1"; then
        leases=$(values 6 leases <"$1")
        times=$(values 6 ns_per_operation <"$1")
    fi
    printf '%s leases' "${leases//$'\n'/, then }"
    [[ -n $simulator ]] ||
        awk '{ printf "%s%.0f", (NR > 1 ? ", then " : "; "), $1 } END { printf " ns a call" }' <<<"$times"
}

# run_replay TRACE_in_PERCENT%: on a capacity of that share of the peak use.
run_replay() {
    local name=${1%_in_*} percent=${1##*_in_} json=$logs/replay-${1%\%}.json errors=$scratch/replay.log
    local arguments=(--passes=1) files=("$bundle/traces/$name.csv.xz") status=0 peak capacity
    [[ $percent != 400% ]] || arguments=(--passes=2)
    [[ $name != all_taking_turns ]] || arguments=(--take-turns) files=("$bundle"/traces/*.csv.xz)
    set_up_devices
    peak=$(ctl inspect --json "${files[@]}" | values 2 peak_requested)
    capacity=$((${peak:-0} * ${percent%\%} / 100))
    if ((capacity > gpu_capacity)); then
        echo "SKIP $1: it needs $(mib "$capacity")"
        return
    fi
    : >"$errors"
    start_daemon --set "cuda:0.capacity=$capacity" &&
        ctl replay --json --memory cuda:0 "${arguments[@]}" "${files[@]}" >"$json" 2>"$errors" || status=$?
    stop_daemon || status=1
    print_violations || status=1

    if ((status == 0)); then
        echo "PASS $1: $(mib "$capacity"), $(describe_replay "$json")"
    elif ((status == status_out_of_memory)) && grep -q 'outside gpucache' "$errors"; then
        echo "SKIP $1: other programs hold too much of the GPU"
    else
        echo "FAIL $1: status $status"
        cat "$errors" "$scratch/daemon.log"
    fi
}

plan_replays() {
    local trace name
    for trace in "$bundle"/traces/*.csv.xz; do
        name=$(basename "$trace" .csv.xz)
        plan replays "replay-$name" run_replay_each "$name"_in_{110,400}%
    done
    plan replays replay-turns run_replay_each all_taking_turns_in_112%
}

# run_replay_each TASK CASE...
run_replay_each() {
    local name
    for name in "${@:2}"; do
        run_replay "$name"
    done
}
