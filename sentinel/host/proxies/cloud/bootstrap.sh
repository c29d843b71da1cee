#!/bin/sh
# Makes this host a minion: installs the package, pins the master, and enrols. Safe to run again.
set -eu

usage() {
    cat <<'END'
usage: bootstrap.sh --master ADDRESS --master-finger FINGERPRINT [OPTION...]

  --package FILE|URL   the .deb or .rpm; leave it out if Sentinel is installed
  --sha256 DIGEST      of the package; needed with a URL
  --id NAME            by default, the host's name
  --token-file FILE    holds a token from `sentinel key token`; - for standard input
END
}

refuse() {
    echo "bootstrap: $*" >&2
    exit 2
}

# Takes a name, a value and a pattern. The values go into YAML, so nothing else may pass.
require() {
    [ "$(printf '%s\n' "$2" | wc -l)" = 1 ] && printf '%s\n' "$2" | grep -Eqx "$3" ||
        refuse "$1 is missing or malformed; see --help"
}

master= finger= package= digest= id= token_file= token=
while [ $# -gt 0 ]; do
    case $1 in -h | --help) usage && exit 0 ;; esac
    [ $# -gt 1 ] || refuse "$1 needs a value; see --help"
    case $1 in
    --master) master=$2 ;;
    --master-finger) finger=$2 ;;
    --package) package=$2 ;;
    --sha256) digest=$2 ;;
    --id) id=$2 ;;
    --token-file) token_file=$2 ;;
    *) refuse "there is no option $1; see --help" ;;
    esac
    shift 2
done
require --master "$master" '[A-Za-z0-9_.:-]+'
require --master-finger "$finger" '([0-9A-Fa-f]{2}:?){32}'
[ -z "$id" ] || require --id "$id" '[A-Za-z0-9][A-Za-z0-9_.-]{0,252}'
case $package in *://*) require --sha256 "$digest" '[0-9A-Fa-f]{64}' ;; esac
if [ -n "$token_file" ]; then
    token=$(cat -- "$token_file" | tr -d '\357\273\277 \r')
    token=$(printf '%s\n' "$token" | grep .) || true
    require "the token in $token_file" "$token" '[A-Za-z0-9_.=+/-]+'
fi
[ "$(id -u)" = 0 ] || refuse "run this as root"

if [ -n "$package" ]; then
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    if command -v dpkg >/dev/null; then file=$work/sentinel.deb; else file=$work/sentinel.rpm; fi
    case $package in
    *://*) if command -v curl >/dev/null; then
        curl -fsSL -o "$file" "$package"
    else
        wget -q -O "$file" "$package"
    fi ;;
    *) cp -- "$package" "$file" ;;
    esac
    [ -z "$digest" ] || echo "$digest  $file" | sha256sum -c --status ||
        refuse "$package does not have that SHA-256; nothing was installed"
    case $file in
    *.deb) DEBIAN_FRONTEND=noninteractive apt-get install -y -q "$file" >&2 ;;
    *) dnf install -y "$file" >&2 ;;
    esac
fi
command -v sentinel >/dev/null || refuse "Sentinel is not installed; give --package"

umask 077
export SENTINEL_CONFIG=/etc/sentinel
sentinel init --minion >/dev/null
mkdir -p /etc/sentinel/minion.d
settings=/etc/sentinel/minion.d/enrolment.conf
{
    echo "master: '$master'"
    echo "master_finger: '$finger'"
    [ -z "$id" ] || echo "id: '$id'"
    [ -z "$token" ] || echo "enrol_token: '$token'"
} >"$settings.new"
mv "$settings.new" "$settings"
sentinel check >&2

if command -v systemctl >/dev/null && systemctl -q enable sentinel-minion.service &&
    [ -d /run/systemd/system ]; then
    systemctl restart sentinel-minion.service
    echo "The minion is started. 'sentinel key -L' on the master shows whether it is accepted."
else
    echo "systemd does not run Sentinel here, so start the minion with: sentinel minion"
fi
