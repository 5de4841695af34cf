#!/bin/bash
# Builds the system images in the directory that holds this script. build.c runs it as root of new mount and
# PID namespaces, and shows the lines that start with "step:".
#
#   reads   packages, dpkg.cfg, customize.sh   the recipe
#           sources.list                       empty for mmdebstrap's default
#           apt.conf                           the host's settings, for the build alone
#   writes  out/{vmlinuz,boot-modules/,modules.ext4,base.ext4}
set -euo pipefail
umask 022

# A plain path, which apt's unprivileged downloader can reach wherever the cache is.
mount --bind "$(dirname "$0")" /var/tmp
cd /var/tmp
chmod 755 .

suite=$1
boot_modules=(ext4 virtio_mmio virtio_blk virtio_net virtio_balloon)

# mmdebstrap runs this under sh, while its apt is still set up.
download_kernel() {
    echo "step: downloading the kernel"
    export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
    apt-get download "$(apt-cache depends linux-image-cloud-amd64 | awk '$1 == "Depends:" { print $2; exit }')"
}

install_packages() {
    echo "step: downloading Debian $suite"
    local packages sources=()
    packages=$(sed '/^#/d; /^$/d' packages | paste -sd,)
    [[ -s sources.list ]] && sources=(sources.list)
    # Our namespaces already keep the mounts private, but this mode also copes with having no real root.
    mmdebstrap --mode=unshare --format=directory --variant=apt --architectures=amd64 --verbose \
        --keyring=/usr/share/keyrings/debian-archive-keyring.gpg --aptopt="$PWD/apt.conf" \
        --dpkgopt="$PWD/dpkg.cfg" --include="$packages" \
        --customize-hook="$(declare -f download_kernel); download_kernel" \
        "$suite" root "${sources[@]}"
}

# The tools are the template's own, which match the kernel whatever the host is.
unpack_kernel() {
    echo "step: unpacking the kernel"
    local tree=root/kernel version module number=10
    mkdir -p $tree/usr/lib out/boot-modules modules
    ln -s usr/lib $tree/lib
    dpkg-deb --fsys-tarfile linux-image-*.deb | tar -x --keep-directory-symlink -C $tree
    version=$(ls $tree/lib/modules)
    chroot root find /kernel -name '*.ko.xz' -exec unxz {} +
    chroot root depmod --basedir /kernel "$version"

    chroot root modprobe --dirname /kernel --set-version "$version" --show-depends --all "${boot_modules[@]}" |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        while read -r module; do
            cp "root$module" "out/boot-modules/$((number++))-${module##*/}"
        done
    cp "$tree/boot/vmlinuz-$version" out/vmlinuz
    mv "$tree/lib/modules/$version" modules/
    rm -r $tree
    mkdir -p root/usr/lib/modules
}

forget_host() {
    rm -f root/etc/{hostname,resolv.conf,machine-id,ssh/ssh_host_*,apt/apt.conf.d/99mmdebstrap}
    find root/var/lib/apt/lists root/var/log -type f -delete
    find root/etc/apt -name '*.list' -exec sed -i -E 's|://[^/ ]*@|://|' {} +
}

# Usage: make_disk TREE FILE SIZE MORE_FEATURES [OPTION...]
# The features are spelled out so that the host's mke2fs.conf has no say.
make_disk() {
    local features=none,ext_attr,dir_index,filetype,extent,64bit,flex_bg,sparse_super,large_file,huge_file
    features+=,dir_nlink,extra_isize,metadata_csum$4
    truncate --size "$3" "$2"
    mke2fs -q -F -t ext4 -T default -b 4096 -I 256 -i 16384 -m 0 -O "$features" \
        -E lazy_itable_init=0,lazy_journal_init=0,root_owner=0:0 -d "$1" "${@:5}" "$2"
    e2fsck -fn "$2"
}

install_packages
unpack_kernel
echo "step: setting up the template"
chroot root /bin/sh <customize.sh
forget_host

echo "step: writing the disks"
make_disk modules out/modules.ext4 "$(($(du -sm --apparent-size modules | cut -f1) * 5 / 4 + 16))M" ""
# No resize_inode: using it takes a larger transaction than this journal allows. The kernel grows the file
# system without it.
make_disk root out/base.ext4 16G ,has_journal -J size=16
