#!/bin/sh
# Runs Sentinel's environment on a Python that this host has: the system's own, or else the newest.
chosen=
for python in @PYTHONS@; do
    if [ -x /usr/bin/$python ]; then
        chosen=$python
        [ /usr/bin/$python -ef /usr/bin/python3 ] && break
    fi
done
[ -z "$chosen" ] || exec /usr/lib/sentinel/bin/$chosen "$@"
echo "sentinel: none of @PYTHONS@ is installed" >&2
exit 1
