#!/bin/sh
# slurm.sh start|stop FOLDER: a real one-node Slurm that keeps all its files in FOLDER. See README.md.
set -eu
mkdir -p "$2/state" "$2/spool"
dir=$(cd "$2" && pwd)
export SLURM_CONF="$dir/slurm.conf"

if [ "$1" = stop ]; then
    scancel --user "$(id -un)" || true
    for daemon in slurmd slurmctld munged; do
        [ ! -f "$dir/$daemon.pid" ] || kill "$(cat "$dir/$daemon.pid")" || true
        sleep 1
    done
    exit 0
fi

sed "s|@DIR@|$dir|g; s|@HOST@|$(hostname -s)|g" "$(dirname "$0")/slurm.conf" >"$SLURM_CONF"
# Slurm wants a device file for each card, and never opens it.
for file in null zero full urandom; do echo "Name=gpu File=/dev/$file"; done >"$dir/gres.conf"
[ -f "$dir/munge.key" ] || mungekey -c -k "$dir/munge.key"
munged --key-file "$dir/munge.key" --socket "$dir/munge.sock" --pid-file "$dir/munged.pid" \
    --log-file "$dir/munged.log" --seed-file "$dir/munged.seed"
slurmctld -c
# slurmd sees the cgroups read-only, in a mount namespace of its own, so it cannot change them.
unshare --mount --propagation private sh -euc '
    for mount in $(awk "\$2 ~ /^\/sys\/fs\/cgroup/ {print \$2}" /proc/mounts); do
        mount -o remount,bind,ro "$mount"
    done
    exec slurmd -c'
for _ in $(seq 100); do
    [ "$(sinfo -ho %t)" != idle ] || exit 0
    sleep 0.2
done
echo "the node did not become idle: see the logs in $dir" >&2
exit 1
