#!/bin/sh
# Runs after the minion has stopped. Moves the jobs' commands that are still running to a scope of
# their own, since systemd warns of each process that it finds in a stopped unit.
while IFS=: read -r number _ path; do
    [ "$number" != 0 ] || group=/sys/fs/cgroup$path
done </proc/self/cgroup
[ -r "${group:-}/cgroup.procs" ] || exit 0

# The call fails if one of the processes has just ended, and misses one that has just started.
for attempt in 1 2 3 4 5; do
    set --
    while read -r pid; do
        [ "$pid" = $$ ] || set -- "$@" "$pid"
    done <"$group/cgroup.procs"
    [ $# != 0 ] || exit 0
    busctl --quiet call org.freedesktop.systemd1 /org/freedesktop/systemd1 \
        org.freedesktop.systemd1.Manager StartTransientUnit 'ssa(sv)a(sa(sv))' \
        "sentinel-commands-$$-$attempt.scope" fail 3 PIDs au $# "$@" \
        Description s "Commands of Sentinel's jobs" CollectMode s inactive-or-failed 0 2>/dev/null
    sleep 0.2
done
