/* What a VMM can see of the host. */
#pragma once

#include "base/spawn.h"

/* Replaces this mount namespace's root with a read-only one that holds the program, the system's libraries,
 * `data_dirs` under the program's prefix, a few devices and a /proc of this PID namespace. */
bool jail_enter_root(const char *program, const char *const *data_dirs, bool with_kvm, GError **error);

/* Starts a program from that root in new user, mount, PID, IPC, host-name and network namespaces, with no
 * capabilities, no way to gain any, an empty environment and only these descriptors. */
bool jail_spawn(Child *child, const char *const *argv, const int *fds, size_t fd_count, GError **error);
