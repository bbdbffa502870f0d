# Shares the GPU check's time among its stages, and keeps count of what has run.
#
# A stage has tasks, and a task has cases. A task's function gets the task's name and the cases that
# are left, and prints "PASS CASE", "FAIL CASE" or "SKIP CASE" for each, with an optional ": NOTE".
# Lines that begin with "NOTE " go into the report too.
# shellcheck shell=bash disable=SC2154 # run-bundle sets what is not set here

stages=() tasks=()
declare -A weight_of=() title_of=()
declare -A stage_of=() function_of=() cases_of=() was_cut=()
declare -A pid_of=() start_of=() deadline_of=() log_of=() # of those that run
passed=0 failed=0 skipped=0 unreached=0
rounds_max=3
round=0
least_ms=500 # worth starting a task for

# It does not follow the wall clock, and needs no bash 5.
now_ms() {
    local seconds
    read -r seconds _ </proc/uptime
    echo $((10#${seconds/./}0))
}

seconds_since() {
    echo $((($(now_ms) - $1 + 500) / 1000))
}

indent() {
    sed 's/^/     /'
}

# stage NAME WEIGHT TITLE: adds one, after those so far.
stage() {
    stages+=("$1")
    weight_of[$1]=$2 title_of[$1]=$3
}

# plan STAGE TASK FUNCTION CASE...: adds a task with those cases that pass --only and --except.
plan() {
    local name chosen=()
    for name in "${@:4}"; do
        [[ (-z $only || $name =~ $only) && (-z $except || ! $name =~ $except) ]] && chosen+=("$name")
    done
    ((${#chosen[@]})) || return 0
    tasks+=("$2")
    stage_of[$2]=$1 function_of[$2]=$3 cases_of[$2]=${chosen[*]}
}

# ---- Processes ----

# start_task TASK DEADLINE LOG COMMAND...: all that it starts inherits a mark, by which it is ended.
start_task() {
    start_of[$1]=$(now_ms) deadline_of[$1]=$2 log_of[$1]=$3
    rm -f "$scratch/status.$1"
    (
        trap - EXIT HUP INT TERM
        export GPU_CHECK_TASK=$scratch/$1 GPU_CHECK_SECONDS=$((($2 - ${start_of[$1]}) / 1000))
        "${@:4}"
        echo $? >"$scratch/status.$1"
    ) >"$3" 2>&1 </dev/null &
    pid_of[$1]=$!
    disown
}

# Daemons and workers have sessions of their own. It waits for none: one may be stuck in the driver.
end_task() {
    local files file folder attempt
    [[ -s $scratch/status.$1 ]] || kill -KILL "${pid_of[$1]}" 2>/dev/null
    unset "pid_of[$1]"
    for ((attempt = 0; attempt < 3; attempt++)); do
        files=$(timeout 1 grep -lszxF "GPU_CHECK_TASK=$scratch/$1" /proc/[0-9]*/environ)
        [[ -n $files ]] || break
        for file in $files; do
            folder=$(readlink "${file%/*}/cwd")
            kill -KILL "${file//[^0-9]/}" 2>/dev/null
            [[ ! $folder =~ ^/tmp/gpucache-test\.[^/]{6}$ ]] || rm -rf "$folder" # its sandbox
        done
    done
}

end_all_tasks() {
    local task
    for task in "${!pid_of[@]}"; do
        end_task "$task"
    done
}

is_over() {
    [[ -s $scratch/status.$1 ]] || (($(now_ms) >= ${deadline_of[$1]}))
}

# run_until DEADLINE LOG COMMAND...: fails if the command does, or has not ended by then.
run_until() {
    start_task step "$@"
    until is_over step; do sleep 0.02; done
    end_task step
    [[ $(cat "$scratch/status.step" 2>/dev/null) == 0 ]]
}

# ---- Verdicts ----

# Takes the cases that have a verdict off the task, and sets counts to those of each verdict.
count_verdicts() {
    local word name left=" ${cases_of[$1]} "
    counts=([PASS]=0 [FAIL]=0 [SKIP]=0)
    while read -r word name _; do
        [[ $left == *" ${name%:} "* ]] || continue
        left=${left/" ${name%:} "/ }
        counts[$word]=$((${counts[$word]} + 1))
    done < <(grep -aE '^(PASS|FAIL|SKIP) ' "${log_of[$1]}")
    read -r "cases_of[$1]" <<<"$left"
}

judge_task() {
    local task=$1 log=${log_of[$1]} status left word=PASS text
    local -A counts
    status=$(cat "$scratch/status.$task" 2>/dev/null)
    end_task "$task"
    count_verdicts "$task"
    read -ra left <<<"${cases_of[$task]}"
    if [[ -z $status ]] && (($(now_ms) - ${start_of[$task]} >= program_timeout_s * 1000)); then
        status="none, after --timeout"
    fi
    # One that crashes or hangs has failed, whatever its cases said. The case under way is to blame.
    if [[ -n $status ]] && ((${#left[@]})); then
        echo "FAIL ${left[0]}: the program ended without its verdict" >>"$log"
        cases_of[$task]=${left[*]:1}
        counts[FAIL]=$((counts[FAIL] + 1))
    elif [[ -n $status && $status != 0 ]] && ((counts[FAIL] == 0)); then
        counts[FAIL]=1
    fi
    passed=$((passed + counts[PASS])) failed=$((failed + counts[FAIL]))
    skipped=$((skipped + counts[SKIP]))

    text="${counts[PASS]} passed, ${counts[FAIL]} failed, ${counts[SKIP]} skipped"
    ((counts[PASS] > 0)) || word=SKIP
    if [[ -z $status ]]; then
        word=TIME text+="; stopped with ${#left[@]} left" was_cut[$task]=true
        # The first may be what hangs, so next time it goes last, where the program allows that.
        ((${#left[@]} < 2)) || cases_of[$task]="${left[*]:1} ${left[0]}"
    fi
    ((counts[FAIL] == 0)) || word=FAIL text+="; status ${status:-none}"
    echo "$word $task ($(seconds_since "${start_of[$task]}") s): $text"
    {
        sed -n 's/^NOTE //p; s/^PASS \([^ ]*: .\)/\1/p' "$log"
        sed -n 's/^SKIP [^:]*: /skipped: /p' "$log" | sort | uniq -c | sed 's/^ *//'
        [[ $word != FAIL ]] || grep -aEv '^(PASS|SKIP|NOTE) ' "$log" | head -n 60
    } | indent
}

print_unreached() {
    local name task cases lines=()
    for name in "${stages[@]}"; do
        for task in $(tasks_left "$name"); do
            read -ra cases <<<"${cases_of[$task]}"
            unreached=$((unreached + ${#cases[@]}))
            lines+=("$task${was_cut[$task]+ (stopped while it ran)}: ${cases[*]}")
        done
    done
    : >"$logs/not-reached.txt"
    ((unreached > 0)) || return 0
    printf '\n== Not reached in %s minutes; not-reached.txt has the whole list\n' "$minutes"
    printf '%s\n' "${lines[@]}" | tee "$logs/not-reached.txt" |
        awk '{ sub(/: /, "\t"); split($0, part, "\t"); count = split(part[2], cases, " ")
               print "LEFT " part[1] ": " (count > 6 ? count " cases" : part[2]) }'
}

# ---- Stages ----

tasks_left() {
    local task
    for task in "${tasks[@]}"; do
        [[ ${stage_of[$task]} != "$1" || -z ${cases_of[$task]} ]] || echo "$task"
    done
}

# await_fewer_than COUNT: of running tasks.
await_fewer_than() {
    local task
    while ((${#pid_of[@]} >= $1)); do
        sleep 0.05
        for task in "${!pid_of[@]}"; do
            if is_over "$task"; then judge_task "$task"; fi
        done
    done
}

# run_stage NAME DEADLINE: no task but the last gets more than half, so one that hangs leaves time.
run_stage() {
    local queue task cases now deadline width again='' half_ms=$((($2 - $(now_ms)) / 2))
    mapfile -t queue < <(tasks_left "$1")
    ((2 * half_ms >= least_ms)) || return 0
    ((round == 1)) || again=.$round
    printf '\n== %s%s\n' "${title_of[$1]}" "${again:+, continued}"
    for task in "${queue[@]}"; do
        width=1
        [[ ${function_of[$task]} != run_test_program ]] || width=$jobs
        await_fewer_than "$width"
        now=$(now_ms)
        (($2 - now >= least_ms)) || break
        deadline=$2
        [[ $task == "${queue[-1]}" ]] || ((now + half_ms > deadline)) || deadline=$((now + half_ms))
        ((now + program_timeout_s * 1000 > deadline)) || deadline=$((now + program_timeout_s * 1000))
        read -ra cases <<<"${cases_of[$task]}"
        start_task "$task" "$deadline" "$logs/$task$again.log" "${function_of[$task]}" "$task" "${cases[@]}"
    done
    await_fewer_than 1
}

# run_stages DEADLINE: each gets its weight's share of the time that is left. What is left after the
# last goes to those that did not finish, in the same order.
run_stages() {
    local name open weights now
    for ((round = 1; round <= rounds_max; round++)); do
        open=() weights=0
        for name in "${stages[@]}"; do
            [[ -n $(tasks_left "$name") ]] || continue
            open+=("$name") weights=$((weights + ${weight_of[$name]}))
        done
        for name in "${open[@]}"; do
            now=$(now_ms)
            run_stage "$name" $((now + ($1 - now) * ${weight_of[$name]} / weights))
            weights=$((weights - ${weight_of[$name]}))
        done
    done
}
