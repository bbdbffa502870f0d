# What the GPU check runs, and in which order. schedule.bash says what a task's function prints.
# shellcheck shell=bash disable=SC2154 # run-bundle sets what is not set here

# These lists put first what has never passed on a GPU, and follow the table in docs/gpu-check.md.
first_probes=(
    hit-spares-captures reset-changes-ids destroyed-context reset-closes-imports no-current-context
    context-fence legacy-record-orders free-at-importer-exit free-while-imported peer-open-ipc
    event-exporter-ends capture-status context-fence-capture peer-kernel-ipc stalled-close
    remap-graph digest-kernel remap-texture rows-across-pages context-fence-reach
)
training_cases=(training wait_after_free take_turns)
shim_programs=(test-shim test-launch)
transport_programs=(test-api-transports test-transports test-api-paged test-api-buffers test-buffers)
passed_programs=(
    test-daemon test-pressure test-stress test-api-kinds test-api-per_thread test-api-random
)
bench_seconds_max=150

# is_wanted NAME...: whether any of them was asked for.
is_wanted() {
    local name
    for name; do
        [[ ${#parts[@]} == 0 || " ${parts[*]} " == *" $name "* ]] && return
    done
    return 1
}

# is_among WORD WORD...
is_among() {
    [[ " ${*:2} " == *" $1 "* ]]
}

# ours PROGRAM ARGUMENT...: only the bundle's own programs get its libraries.
ours() {
    LD_LIBRARY_PATH=$libraries "$bundle/$1" "${@:2}" </dev/null
}

# Fails if there are any.
print_violations() {
    [[ ! -s ${CUDASIM_DIR-/dev/null}/violations ]] || ! cat "$CUDASIM_DIR/violations"
}

# python_has MODULE...
python_has() {
    local has='import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))'
    timeout 5 python3 -c "$has" "$@" 2>/dev/null
}

# skip_cases REASON CASE...
skip_cases() {
    local name
    for name in "${@:2}"; do
        echo "SKIP $name: $1"
    done
}

# ---- Probes ----

# Only a vital probe fails by differing. On the simulator the notes say only what it was written to do.
run_probe() {
    local output status notes='^(AGREES|DIFFERS|BROKEN) ' word=PASS
    output=$(ours tests/gpu/gpucache-probe "$2" 2>&1)
    status=$?
    output=$(sed -En '/^(AGREES|DIFFERS|SKIPPED|BROKEN|There) /,/^$/p' <<<"$output")
    [[ -n $simulator && $status == 0 ]] || notes=.
    if [[ $status == 0 && $output == SKIPPED* ]]; then
        echo "SKIP $2: $(tail -n 1 <<<"$output" | sed 's/^ *//')"
        return
    fi
    grep -E "$notes" <<<"$output" | sed 's/^/NOTE /'
    ((status == 0)) || word=FAIL
    echo "$word $2"
}

plan_probes() {
    local name mark others=() names=()
    while read -r name mark _; do
        names+=("$name")
        is_among "$name" "${first_probes[@]}" || others+=("$name $mark")
    done < <(ours tests/gpu/gpucache-probe --help 2>&1 | grep '^  ')
    for name in "${first_probes[@]}"; do
        if is_among "$name" "${names[@]}"; then plan vital "probe-$name" run_probe "$name"; fi
    done
    for name in "${others[@]}"; do
        mark=probes
        [[ $name != *" (vital)" ]] || mark=vital
        plan "$mark" "probe-${name% *}" run_probe "${name% *}"
    done
}

# ---- Test programs ----

path_of_program() {
    grep -m 1 "/$1\$" "$bundle/tests.txt"
}

run_test_program() {
    local path
    path=$(path_of_program "$1")
    # The other suites start daemons of their own.
    [[ $path != tests/cxx/* ]] || export GPUCACHE_OPTIONS=daemon=off
    ours "$path" "${@:2}"
}

# plan_program STAGE NAME
plan_program() {
    local path cases left_out=$host_cases
    path=$(path_of_program "$2") || return 0
    is_wanted "$(basename "${path%/*}")" "$2" || return 0
    [[ -z $host_cases || $2 != *-host ]] || return 0
    # A case for two GPUs would start CUDA only to find that it must skip.
    ((gpu_count > 1)) || left_out+=${left_out:+|}/gpus/
    if ! cases=$(TEST_LIST=1 TEST_EXCEPT=$left_out ours "$path" 2>&1); then
        echo "FAIL $2 does not start: $cases"
        failed=$((failed + 1))
        return
    fi
    mapfile -t cases < <(sed -n 's/^CASE //p' <<<"$cases")
    plan "$1" "$2" run_test_program "${cases[@]}"
}

plan_programs() {
    local name
    for name in "${shim_programs[@]}"; do
        plan_program shim "$name"
    done
    for name in "${transport_programs[@]}"; do
        plan_program transports "$name"
    done
    while read -r name; do
        is_among "$name" "${shim_programs[@]}" "${transport_programs[@]}" "${passed_programs[@]}" ||
            plan_program tests "$name"
    done < <(sed 's|.*/||' "$bundle/tests.txt")
    for name in "${passed_programs[@]}"; do
        plan_program tests "$name"
    done
}

# ---- PyTorch, CuPy and the benchmark ----

# For the rest of the task. A framework may need a newer C++ runtime than the bundle's.
set_up_frameworks() {
    if [[ ! -d $scratch/lib ]]; then
        mkdir "$scratch/lib" && ln -s "$bundle"/lib/* "$scratch/lib"
        rm -f "$scratch"/lib/lib{stdc++,gcc_s}.*
    fi
    set_up_devices
    export LD_LIBRARY_PATH=${simulator:+$simulator:}$bundle/client:$scratch/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export LD_PRELOAD=${LD_PRELOAD-}${simulator:+ $simulator/libnoblas.so} CUDASIM_STRICT=0
    export XDG_CACHE_HOME=$scratch/cache
}

run_torch() {
    if ! python_has torch; then
        skip_cases "it needs a python3 with torch" "${@:2}"
        return
    fi
    set_up_frameworks
    GPUCACHE_BUILD_DIR=$bundle PYTHONPATH=$bundle/client/python \
        python3 -Bu "$bundle/tests/torch/gpu_check.py" "${@:2}" && print_violations
}

plan_torch() {
    local name features=()
    for name in $(timeout 5 python3 -B "$bundle/tests/torch/gpu_check.py" --list 2>/dev/null); do
        is_among "$name" "${training_cases[@]}" speed || features+=("$name")
    done
    plan training torch-training run_torch "${training_cases[@]}"
    plan timings torch-speed run_torch speed
    plan features torch-features run_torch "${features[@]}"
}

# The wheel goes into an environment of its own, which borrows the machine's packages.
run_package() {
    local python=$scratch/venv/bin/python site='import sysconfig; print(sysconfig.get_path("platlib"))'
    local tests=("${@:2}") file=$bundle/tests/python/test_gpu.py
    if [[ ! -d $bundle/wheel ]] || ! python_has numpy pip pytest; then
        skip_cases "it needs a real GPU, and a python3 with numpy, pip and pytest" "${tests[@]}"
        return
    fi
    if [[ ! -e $scratch/venv/ready ]]; then
        python3 -m venv --clear --without-pip "$scratch/venv" &&
            python3 -c "$site" >"$("$python" -c "$site")/machine.pth" &&
            "$python" -m pip install -q --no-index --no-deps "$bundle"/wheel/*.whl &&
            touch "$scratch/venv/ready" || return
    fi
    COLUMNS=200 XDG_CACHE_HOME=$scratch/cache "$python" -Bum pytest -p no:cacheprovider -v --tb=short -l \
        -o console_output_style=classic "${tests[@]/#/$file::}" |
        sed -Eu 's/^[^ ]*::([^ ]+) PASSED.*/PASS \1/; s/^[^ ]*::([^ ]+) (FAILED|ERROR).*/FAIL \1/
            s/^[^ ]*::([^ ]+) SKIPPED \((.*)\).*/SKIP \1: \2/'
}

plan_package() {
    local tests
    mapfile -t tests < <(sed -n 's/^def \(test_[a-z_0-9]*\)(.*/\1/p' "$bundle/tests/python/test_gpu.py")
    plan cupy python run_package "${tests[@]}"
}

# A missed target is no failure. PyTorch takes part if the python3 on PATH has it.
run_benchmark() {
    local seconds=$((GPU_CHECK_SECONDS * 3 / 4)) arguments=("${bench_arguments[@]}")
    if ! command -v python3 >/dev/null; then
        skip_cases "it needs python3" bench
        return
    fi
    ((seconds < bench_seconds_max)) || seconds=$bench_seconds_max
    ((${#arguments[@]})) || arguments=(gpu)
    # The simulator's times mean nothing, so this only shows that the bundle can run it.
    [[ -z $simulator ]] || arguments=(--rounds 1 paths)
    if LD_LIBRARY_PATH=$libraries python3 -Bu "$bundle/tests/bench/bench.py" --build "$bundle" \
        --traces "$bundle/traces" --json "$logs/bench.json" --seconds "$seconds" "${arguments[@]}" 2>&1 |
        sed -u 's/^/NOTE /'; then
        echo "PASS bench"
    else
        echo "FAIL bench"
    fi
}

plan_all() {
    stage vital 10 "The assumptions without which gpucache is unsafe"
    stage shim 22 "Programs that know nothing of gpucache: alone, counted and cached"
    stage training 16 "Training with PyTorch, under both allocators"
    stage transports 13 "The vmm and local transports, pages and buffers"
    stage cupy 8 "CuPy, DLPack and shared weights"
    stage timings 12 "Timings"
    stage features 8 "PyTorch's other features"
    stage probes 4 "The other probes"
    stage tests 5 "The other tests"
    stage replays 2 "Replays of PyTorch's traces on cuda:0"
    if is_wanted probe; then plan_probes; fi
    if is_wanted unchanged; then plan_unchanged; fi
    if is_wanted torch; then plan_torch; fi
    plan_programs
    if is_wanted python; then plan_package; fi
    if is_wanted bench; then plan timings bench run_benchmark bench; fi
    if is_wanted replay; then plan_replays; fi
}
