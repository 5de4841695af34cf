#!/bin/sh
# Runs as root inside the template, once its packages are installed.
set -eu

python3 -m compileall -qq -j 0 /usr/lib/python3/dist-packages /usr/lib/python3.* || true

mkdir -p /opt/berth
gcc -shared -fPIC -o /opt/berth/reseed.node /tmp/reseed.c

# The first import lists the fonts, and keeps the list.
HOME=/root python3 -c 'import matplotlib.pyplot'
mkdir -p /home/user/.cache
cp -r /root/.cache/matplotlib /home/user/.cache/

# Python looks in these only if they are there when it starts.
mkdir -p "$(HOME=/home/user python3 -c 'import site; print(site.getusersitepackages())')" \
    "$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"
chown -R user:user /home/user/.cache /home/user/.local/lib
