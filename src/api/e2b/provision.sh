# shellcheck shell=sh
# Runs as root at the start of a template that E2B's clients build. Gives an image what they take for granted.
missing=
for program in bash sudo curl git; do
    command -v $program >/dev/null || missing="$missing $program"
done

install_packages() {
    if command -v apt-get; then
        apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@" iproute2 procps
    elif command -v apk; then
        apk add --no-cache "$@" iproute2 procps
    else
        command -v dnf && dnf install -y "$@" iproute procps-ng
    fi
}

# shellcheck disable=SC2086
[ -z "$missing" ] || install_packages $missing ca-certificates >/dev/null || echo "could not install:$missing" >&2
command -v bash >/dev/null || { echo "E2B's clients run every command with bash, which the image lacks" >&2; exit 1; }

if [ -d /etc/sudoers.d ] && ! grep -qs '^user ' /etc/sudoers /etc/sudoers.d/*; then
    echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
    chmod 440 /etc/sudoers.d/user
fi
