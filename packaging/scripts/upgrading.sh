# Runs before an upgrade. Sentinel loads code as it needs it, so it must not outlive its files.
if [ -d /run/systemd/system ]; then
    for unit in sentinel-reap.timer sentinel-minion.service sentinel-master.service; do
        case $(systemctl is-active "$unit") in
        active | activating) ;;
        *) continue ;;
        esac
        # If this upgrade is a job of 0.1.0, stopping its minion would kill the package manager.
        if [ -e /usr/lib/sentinel/bin/keep-commands ] || ! grep -q "/$unit\$" /proc/self/cgroup; then
            echo "$unit" >>/run/sentinel-stopped-for-upgrade
            systemctl stop "$unit"
        fi
    done
    # The package manager may fail before it runs this package's last script.
    systemd-run --quiet --collect --unit=sentinel-after-upgrade --on-active=15m \
        --description='Start Sentinel again after an unfinished upgrade' sh -c '
            sentinel -c /etc/sentinel service upgrade; systemctl daemon-reload
            xargs -r systemctl --no-block start </run/sentinel-stopped-for-upgrade
            rm /run/sentinel-stopped-for-upgrade' 2>/dev/null || true
    # It may be undoing a lease, so it is left to finish.
    while [ "$(systemctl is-active sentinel-reap.service)" = activating ]; do sleep 1; done
fi
