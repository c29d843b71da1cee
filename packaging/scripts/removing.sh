# Runs before a removal, and not before an upgrade. Nothing could end a lease afterwards.
stopped=
if [ -d /run/systemd/system ]; then
    for unit in sentinel-minion.service sentinel-master.service sentinel-reap.timer; do
        if systemctl -q is-active "$unit"; then
            systemctl stop "$unit"
            stopped="$stopped $unit"
        fi
    done
fi
if [ -z "${SENTINEL_KEEP_LEASES:-}" ] && { [ -d /var/lib/sentinel/minion ] ||
    grep -qis '^[^#]*root_dir' /etc/sentinel/minion /etc/sentinel/minion.d/*; }; then
    status=0
    said=$(/usr/bin/sentinel -c /etc/sentinel lease release --all --local 2>&1) || status=$?
    # 3 means that there was none.
    [ $status = 3 ] || echo "$said" >&2
    if [ $status = 0 ] || [ $status = 3 ]; then
        # This ends those that are overdue, which `release` does not count.
        status=0
        /usr/bin/sentinel -c /etc/sentinel lease reap >&2 || status=$?
    fi
    if [ $status != 0 ]; then
        echo "Sentinel stays installed, since its leases could not all be released." >&2
        echo "Mend that, or set SENTINEL_KEEP_LEASES=1 to remove it and leave them." >&2
        [ -z "$stopped" ] || systemctl start $stopped || true
        exit 1
    fi
fi
if [ -d /run/systemd/system ]; then
    systemctl stop sentinel-leases.service || true
fi
find /usr/lib/sentinel -name __pycache__ -prune -exec rm -rf {} +
rm -f /etc/systemd/system/multi-user.target.wants/sentinel-master.service \
    /etc/systemd/system/multi-user.target.wants/sentinel-minion.service
