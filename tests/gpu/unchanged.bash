# Runs programs that know nothing of gpucache alone, counted, cached and tortured, and compares.
# shellcheck shell=bash disable=SC2154 # run-bundle sets what is not set here

unchanged_cases=(nvcc torch jax cupy numba torch-expandable torch-async)
limit_mib=2048 held_mib=512 excess_mib=2304
code_out_of_memory=2
torture_period=13

# choose_program CASE: sets program, and work to steps that it answers the same in any mode.
choose_program() {
    program=(python3 -B "$bundle/tests/shim/frameworks.py" "${1%%-*}") work=(compute)
    case $1 in
    nvcc)
        program=("$bundle/tests/shim/ordinary-static")
        [[ -z $simulator ]] || program=("$bundle/tests/shim/ordinary-simulated")
        export CUDASIM_STALL=cudaFree:sync,cudaFreeHost:sync # as on a GPU
        work=(frees_wait in_stream_order other_kinds graphs "churn 8")
        ;;
    torch-expandable) export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True ;;
    torch-async) export PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync ;;
    esac
}

# why_not CASE: prints nothing if it can run here.
why_not() {
    if [[ -n $simulator ]] && is_among "$1" jax cupy numba torch-async; then
        echo "the simulator cannot run it"
    elif [[ $1 != nvcc ]] && ! python_has numpy "${1%%-*}"; then
        echo "it needs a python3 with numpy and ${1%%-*}"
    elif ((gpu_capacity >> 20 < 5 * limit_mib)); then
        echo "it needs $((5 * limit_mib)) MiB"
    fi
}

# ask STEP...: prints each with the program's answer.
ask() {
    local step answer
    for step; do
        echo "$step" >&"$to_program" && read -r answer <&"$from_program" || return
        echo "$step: $answer"
    done
}

live_mib() {
    local stats
    stats=$(ctl stats --json)
    echo $((($(values 6 live <<<"$stats" | head -n 1) + $(values 6 asleep <<<"$stats" | head -n 1)) >> 20))
}

# take_steps MODE: prints what the program answers and what its own daemon counts, in $scratch.
take_steps() {
    local launcher=() pid
    [[ $1 == alone ]] || launcher=("$bundle/client/ctl/gpucachectl" run "--limit=${limit_mib}MiB")
    [[ $1 != cached ]] || launcher+=(--preload)
    [[ $1 != tortured ]] || launcher=(env "GPUCACHE_TORTURE=$torture_period" "${launcher[@]}" --swap)
    # Or it would take most of the GPU from the others. Under the limit it sizes itself.
    [[ $1 != alone ]] || export XLA_PYTHON_CLIENT_PREALLOCATE=false
    mkfifo "$scratch"/{in,out} && start_daemon || return
    GPUCACHE_SOCKET=$scratch/socket CUPY_CACHE_DIR=$scratch/cupy \
        "${launcher[@]}" "${program[@]}" <"$scratch/in" >"$scratch/out" &
    pid=$!
    exec {to_program}>"$scratch/in" {from_program}<"$scratch/out"
    ask start "${work[@]}" "hold $held_mib" && echo "live: $(live_mib)" &&
        ask total_mib let_go "hold $excess_mib" "hold $held_mib" let_go "${work[@]}"
    exec {to_program}>&-
    wait "$pid"
    echo "status: $?"
    ctl stats --json | values 6 wakes | head -n 1 >"$scratch/wakes"
    stop_daemon
}

# differs FOLDER MODE: says why, if the mode did not do as the program alone, but for the limit.
differs() {
    local live
    live=$(sed -n 's/^live: //p' "$1/$2/answers")
    sed -E "s/^(total_mib:).*/\1 $limit_mib/; s/^(hold $excess_mib:).*/\1 $code_out_of_memory/
        s/^(live:).*/\1 $live/" "$1/alone/answers" >"$1/$2/expected"
    if [[ $(<"$1/$2/answers") != "$(<"$1/$2/expected")" ]]; then
        echo "$2, it answers $(paste -sd ';' "$1/$2/answers"), not $(paste -sd ';' "$1/$2/expected")"
    elif ((live < held_mib || live > limit_mib)); then
        echo "$2, it holds $held_mib MiB, and $live MiB are counted"
    elif [[ $2 == tortured && $(<"$1/$2/wakes") == 0 ]]; then
        echo "$2, it has never slept"
    else
        return 1
    fi
}

# judge_modes CASE FOLDER
judge_modes() {
    local why step
    if [[ $1 != nvcc ]] && ! grep -qx 'start: 0' "$2/alone/answers"; then
        echo "SKIP $1: it does not start even alone: $(tail -n 1 "$2/alone/errors")"
        return
    fi
    for step in "hold $held_mib" "hold $excess_mib" let_go live status; do
        [[ $(sed -n "s/^$step: //p" "$2/alone/answers" | sort -u) == 0 ]] ||
            why="alone, it answers $(paste -sd ';' "$2/alone/answers")"
    done
    if [[ ${why-} ]] || why=$(differs "$2" counted || differs "$2" cached ||
        differs "$2" tortured || ! print_violations); then
        echo "FAIL $1: $why"
        tail -n 15 "$2"/*/errors
    else
        echo "PASS $1: $(sed -n 's/^live: //p' "$2/counted/answers") MiB counted for $held_mib;" \
            "$(<"$2/tortured/wakes") wakes under torture"
    fi
}

# run_unchanged TASK CASE: the modes run at once.
run_unchanged() {
    local why mode folder program work
    why=$(why_not "$2")
    if [[ $why ]]; then
        skip_cases "$why" "$2"
        return
    fi
    folder=$(mktemp -d "$scratch/$2.XXXXXX")
    choose_program "$2"
    set_up_frameworks
    for mode in alone counted cached tortured; do
        mkdir "$folder/$mode"
        (
            trap '' PIPE
            scratch=$folder/$mode take_steps "$mode"
        ) >"$folder/$mode/answers" 2>"$folder/$mode/errors" &
    done
    wait
    judge_modes "$2" "$folder"
}

plan_unchanged() {
    local name
    for name in "${unchanged_cases[@]}"; do
        plan shim "unchanged-$name" run_unchanged "$name"
    done
}
