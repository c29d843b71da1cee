# Runs last, also after a removal or a failed unpacking. It starts only what was running.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    if [ -e /run/sentinel-stopped-for-upgrade ]; then
        systemctl --no-block start $(cat /run/sentinel-stopped-for-upgrade) || true
        rm /run/sentinel-stopped-for-upgrade
    fi
    systemctl stop sentinel-after-upgrade.timer 2>/dev/null || true
fi
