# Runs after an install or an upgrade.
/usr/lib/sentinel/bin/python -I -m compileall -q -j 0 /usr/lib/sentinel/packages >/dev/null || true
/usr/bin/sentinel -c /etc/sentinel service upgrade || true
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    systemctl start sentinel-reap.timer || true
    # A minion that could not be stopped is restarted once the job's command has ended.
    if grep -q '/sentinel-minion.service$' /proc/self/cgroup; then
        minion=$(systemctl show --value --property=MainPID sentinel-minion.service)
        command=$$
        while parent=$(sed -n 's/^PPid:\t//p' /proc/$command/status) &&
            [ "$parent" != "$minion" ] && [ "$parent" -gt 1 ]; do
            command=$parent
        done
        systemd-run --quiet --collect --description='Restart the Sentinel minion after its job' \
            sh -c "while [ -d /proc/$command ]; do sleep 1; done; sleep 5
                systemctl try-restart sentinel-minion.service" || true
    fi
fi
