#!/bin/bash
# Makes a copy of the `base` disk that has more packages. It is run as build.sh is.
#
#   reads   packages, customize.sh, reseed.c   the recipe
#           sources.list, apt.conf             as for build.sh
#           descriptor 4                       base.ext4
#   writes  out/disk.ext4
#
# Only root could mount the disk. So its files are copied out, the packages are installed among them, and what
# has changed is written into the copy. All other blocks stay as they were, and are shared with `base`.
set -euo pipefail
umask 022

mount --bind "$(dirname "$0")" /var/tmp
cd /var/tmp
chmod 755 .

# It exits with 0 whatever happens.
run_debugfs() {
    debugfs "$@" 2>&1 >/dev/null | sed '/^debugfs [0-9]/d' | tee debugfs.errors
    [[ ! -s debugfs.errors ]]
}

unpack_base() {
    echo "step: unpacking the base template"
    mkdir root out
    cp --sparse=always /proc/self/fd/4 out/disk.ext4
    chmod 600 out/disk.ext4
    run_debugfs -R 'rdump / root' out/disk.ext4
    mount --rbind /dev root/dev
    mount -t proc proc root/proc
}

# One line for each file, which differs if the file has been touched.
list_files() {
    local scratch=(-path root/tmp -o -path root/run -o -path root/var/log -o -path root/var/cache/apt
        -o -path root/var/lib/apt/lists)
    find root -xdev -mindepth 1 \( "${scratch[@]}" \) -prune -o \
        -type d -printf '/%P\td\t%m\t%U\t%G\n' -o -printf '/%P\t%y\t%m\t%U\t%G\t%Ts\t%l\t%C@\n' | LC_ALL=C sort
}

# The host's apt does the work, since its settings name the host's files.
install_packages() {
    echo "step: installing the code interpreter's packages"
    cat >>apt.conf <<EOF
Dir "$PWD/root";
Dir::State::status "$PWD/root/var/lib/dpkg/status";
DPkg::Chroot-Directory "$PWD/root";
DPkg::Options { "--path-exclude=*/dist-packages/pandas/tests/*"; "--path-exclude=*/dist-packages/sympy/*/tests/*"; };
DPkg::Use-Pty "false";
APT::Architecture "amd64";
APT::Install-Recommends "false";
APT::Sandbox::User "root";
EOF
    [[ ! -s sources.list ]] || echo "Dir::Etc::SourceList \"$PWD/sources.list\"; Dir::Etc::SourceParts \"-\";" >>apt.conf
    export APT_CONFIG=$PWD/apt.conf DEBIAN_FRONTEND=noninteractive
    apt-get update --error-on=any
    # customize.sh compiles all the bytecode at once, on every core.
    mount --bind root/usr/bin/true root/usr/bin/py3compile
    sed '/^#/d' packages | xargs apt-get install --yes --no-upgrade
    umount root/usr/bin/py3compile
}

# Prints the commands of debugfs that turn the first list into the second.
plan_changes() {
    LC_ALL=C comm -23 "$1" "$2" | tac | awk -F '\t' '
        { gsub(/"/, "\"\"", $1); print ($2 == "d" ? "rmdir" : "rm"), "\"" $1 "\"" }'
    LC_ALL=C comm -13 "$1" "$2" | awk -F '\t' '
        { gsub(/"/, "\"\""); path = "\"" $1 "\"" }
        $2 == "d" { print "mkdir", path }
        $2 == "d" && $3 != 755 { printf "sif %s mode 04%04d\n", path, $3 }
        $2 == "l" { print "symlink", path, "\"" $7 "\"" }
        $2 == "f" { print "write \"root" $1 "\"", path; print "sif", path, "mtime @" $6 }
        $4 != 0 { print "sif", path, "uid", $4 }
        $5 != 0 { print "sif", path, "gid", $5 }'
}

unpack_base
list_files >before
install_packages
echo "step: compiling the code interpreter's bytecode"
cp reseed.c root/tmp/
chroot root /bin/sh <customize.sh
list_files >after

echo "step: writing the code interpreter's disk"
plan_changes before after >changes
run_debugfs -w -f changes out/disk.ext4
e2fsck -fn out/disk.ext4
chmod 444 out/disk.ext4
