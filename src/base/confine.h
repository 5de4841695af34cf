/* Taking privileges, files and system calls away from a process that reads hostile bytes. */
#pragma once

#include "base/spawn.h"
#include "base/syscalls.h"

/* Starts this program again, as child_spawn() would, in new namespaces of every kind and with an empty
 * environment. It has no network. It must call confine_self() before it reads anything. */
bool confine_spawn(Child *child, const char *const *argv, const int *fds, size_t fd_count, GError **error);
/* Leaves that process an empty root, no capabilities, and the system calls to compute and to read, write,
 * resize and flush the descriptors that it has. Opening any file fails with ENOENT. End with _exit(), since a
 * sanitizer's checks at exit need more. */
bool confine_self(GError **error);

/* The steps of which that is made, and the jails of keepers and VMMs too. */

/* A new root is put together here: a directory that every host has, and that nothing is taken from. */
#define CONFINE_STAGE "/sys"
/* Mounts an empty filesystem on the stage. */
bool confine_stage_root(uint64_t size_bytes, GError **error);
/* Makes the stage the root, and detaches the old one, so that no path leads back to the host's files. */
bool confine_enter_root(GError **error);

/* Rules out core dumps and gaining any privilege, for this thread and those that it starts. It keeps the
 * capabilities that it has until it execs. Only makes system calls, and sets errno if it fails. */
bool confine_forgo_privileges(void);
/* Lowers a resource limit, unless it is lower already. Likewise. */
bool confine_limit(int resource, uint64_t most);
/* The same for the threads of this user namespace. Before Linux 5.14 that would count all of the user's, so
 * there it does nothing. */
bool confine_limit_threads(uint64_t most);
/* After that, takes every capability from every thread, hides the process's memory from others of its user,
 * and applies the allow-list. Needs /proc if there are other threads. */
bool confine_seal(const SyscallRule *const *lists, GError **error);
