#!/bin/sh
# Runs as root inside the `base` template, once its packages are installed.
set -eu

useradd --uid 1000 --user-group --create-home --shell /bin/bash user
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user

# The machine is disposable, so pip and npm may install without a virtual environment or sudo. Both then put
# programs in ~/.local/bin, which a login shell adds to PATH if it exists.
cat >/etc/pip.conf <<'EOF'
[global]
break-system-packages = true
disable-pip-version-check = true
root-user-action = ignore
EOF
echo 'prefix=/home/user/.local' >/home/user/.npmrc
mkdir -p /home/user/.local/bin
chown -R user:user /home/user

# Spares every login shell a process.
# shellcheck disable=SC2016
sed -i 's/"$(id -u)"/"${EUID:-$(id -u)}"/' /etc/profile

cat >/etc/hosts <<'EOF'
127.0.0.1 localhost
::1 localhost ip6-localhost ip6-loopback
EOF

echo 'Acquire::Languages "none";' >/etc/apt/apt.conf.d/no-translations
echo 'debconf debconf/frontend select Noninteractive' | debconf-set-selections
