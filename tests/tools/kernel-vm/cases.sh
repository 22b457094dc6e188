# cases.sh v1|v2 CASE...
# Runs each case in a cgroup of 200 MiB, and keeps the kernel's record beside our recording.
[ $PPID = 1 ] && [ "$(hostname)" = guest ] || { echo "this changes cgroups, so it runs only inside the VM"; exit 1; }

version=$1
shift
if [ "$version" = v2 ]; then
    top=/sys/fs/cgroup limit=memory.max unlimited=max
    mount -t cgroup2 none $top
    echo +memory >$top/cgroup.subtree_control
else
    top=/sys/fs/cgroup/memory limit=memory.limit_in_bytes unlimited=-1
    mount -t tmpfs none /sys/fs/cgroup
    mkdir $top
    mount -t cgroup -o memory none $top
fi

RUN="stormlog-tui run --headless --sink sink --"
JOB="python3 /guest_jobs.py"

# inside CGROUP COMMAND...
inside() { sh -c 'echo $$ >$0/cgroup.procs; exec "$@"' "$@"; }
job() { inside "$group" $RUN $JOB "$@"; echo $? >exit; }
await() { until [ -s "$1" ]; do sleep 0.2; done; }
with_swap() { mkswap "$SWAP_DISK" >/dev/null; swapon "$SWAP_DISK"; "$@"; swapoff "$SWAP_DISK"; }

# Copies the kernel's files into a folder.
keep() {
    mkdir -p "$1"
    for file in "$group"/memory.* /proc/meminfo /proc/swaps; do cat "$file" >"$1/${file##*/}" 2>/dev/null; done
}

# Asks us and the kernel about the job, from outside its cgroup.
compare() {
    stormlog-tui status --json --pid "$(cat pid)" >status.json
    keep live
    cat "/proc/$(cat pid)/smaps_rollup" >live/smaps_rollup
    stat -f -c '%S %b %f' /dev/shm >live/shm
}

# Runs a job that waits to be measured.
measured_job() {
    (await waiting; compare; echo >measured) &
    job "$@"
    wait
}

case_max() { job leak 6 0.5; }
case_burst() { job burst 400; }
case_group() { echo 1 >"$group/memory.oom.group"; job leak 6 0.5; }
case_group_burst() { echo 1 >"$group/memory.oom.group"; job burst 400; }
case_worker() { job lose_worker 0; }
case_worker_slow() { job lose_worker 2; }
case_respawn() { job outlive_worker; }
case_global() { echo $unlimited >"$group/$limit"; job leak 16 0.4; }
case_swap() { with_swap job leak 8 0.5; }
case_swap_ok() { with_swap measured_job hold 288; }
case_cache() { measured_job read_a_data_set; }
case_spikes() { job spike_together 3 40; }
case_mapped_file() { job map_a_file 100; }
case_shm() { job worker_fills_shm; }
case_sigbus() { job fill_shm 8 0; rm /dev/shm/*; }
case_sigbus_unlinked() { job fill_shm 24 1; }

case_sibling() {
    (await pid; sleep 4; inside "$group" python3 -c 'b"x" * (300 << 20)') &
    job start_helpers 9
    wait
}

case_neighbour() {
    mkdir "$group-other"
    echo 50M >"$group-other/$limit"
    (await pid; sleep 2; inside "$group-other" python3 -c 'b"x" * (99 << 20)') &
    job kill_itself 8
    wait
}

# As in a container: the cgroup is the root of a namespace of its own.
case_namespace() {
    inside "$group" $JOB in_a_cgroup_namespace $RUN $JOB leak 12 0.4
    echo $? >exit
}

# As under Slurm: the limit is on an ancestor.
case_nested() {
    [ "$version" = v1 ] || echo +memory >"$group/cgroup.subtree_control"
    mkdir "$group/task"
    inside "$group/task" $RUN $JOB leak 12 0.4
    echo $? >exit
}

# As Slurm lays a job out: each step has a limit, within the job's. The other step holds 60 MiB.
case_slurm() {
    steps=$group/job_7
    [ "$version" = v1 ] || echo +memory >"$group/cgroup.subtree_control"
    echo $unlimited >"$group/$limit"
    mkdir "$steps"
    [ "$version" = v1 ] || echo +memory >"$steps/cgroup.subtree_control"
    mkdir "$steps/step_0" "$steps/step_1"
    echo 400M >"$steps/$limit"
    echo 200M >"$steps/step_0/$limit"
    inside "$steps/step_1" python3 -c 'import time; kept = b"x" * (60 << 20); time.sleep(600)' &
    inside "$steps/step_0" env SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_MEM_PER_NODE=400 $RUN $JOB leak 12 0.4
    echo $? >exit
    cat "$steps/memory.peak" "$steps/memory.max_usage_in_bytes" >job_peak 2>/dev/null
    kill $(cat "$steps/step_1/cgroup.procs")
}

case_inspect() {
    inside "$group" $JOB leak 6 0.5 &
    await pid
    stormlog-tui inspect "$(cat pid)" --yes --sink sink
    wait $!
    echo $? >exit
}

# A scope of 3 cannot be undone, so this sorts last.
case_yama() {
    as_user='import os, sys; os.setuid(1000); os.execvp(sys.argv[1], sys.argv[1:])'
    chmod -R a+rwX . /tmp
    python3 -c "$as_user" $JOB hold 20 &
    await waiting
    for scope in 1 3; do
        echo $scope >/proc/sys/kernel/yama/ptrace_scope
        python3 -c "$as_user" stormlog-tui inspect "$(cat pid)" --yes --duration 2 --sink sink 2>said_$scope
    done
    echo >measured
    wait $!
    echo $? >exit
}

case_pid() {
    inside "$group" $JOB leak 6 0.5 &
    await pid
    stormlog-tui record --pid "$(cat pid)" --sink sink
    wait $!
    echo $? >exit
}

case_high() {
    echo $unlimited >"$group/$limit"
    echo 120M >"$group/memory.high"
    (
        until grep -q '^high [1-9]' "$group/memory.events"; do sleep 0.2; done
        sleep 10
        compare
        kill -INT "$(cat pid)"
    ) &
    job leak 8 0.5
    wait
}

case_tmpfs() {
    mkdir /tmp/scratch
    mount -t tmpfs -o size=1g scratch /tmp/scratch
    job fill_a_tmpfs
    umount -l /tmp/scratch
}

for name in "$@"; do
    group=$top/$name
    mkdir -p "$group" "/disk/results/$name"
    cd "/disk/results/$name" || exit
    echo 200M >"$group/$limit"
    export XDG_STATE_HOME=$PWD/state XDG_CONFIG_HOME=$PWD/config
    dmesg -c >/dev/null
    "case_$name" >log 2>&1
    keep end
    dmesg >dmesg
    kill -KILL $(cat "$group/cgroup.procs") 2>/dev/null
    echo "$version $name: exit status $(cat exit), $(cut -d' ' -f1 /proc/uptime) s after boot"
done
