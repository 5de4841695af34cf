/* Serves a disk as a file, for a VMM that wants one: a FUSE filesystem whose root is that file, and which is
 * mounted nowhere. Its I/O is direct, so the host caches none of it, and a write that has returned has
 * reached the disk. */
#pragma once

#include "vmm/disk.h"

/* Takes /dev/fuse, non-blocking, as opened in this user namespace, in which the caller must be able to mount.
 * The number stays good for fuse_abort(). Serves the disk in the background, and gives a descriptor of its
 * path, or -1. Processes of this user namespace and those below can open that through /proc/self/fd.
 *
 * The caller itself must never open it: a process that died with the file open would wait, past killing, for
 * its own answer. */
int fuse_start(int device_fd, const VmmDisk *disk, GError **error);

/* Fails the request in progress and all later ones. A process that waits for the disk cannot be killed, and
 * the disk may itself be waiting, for space or for a server. `null_fd` is /dev/null. Safe from any thread. */
void fuse_abort(int device_fd, int null_fd);
