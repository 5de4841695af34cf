/* Two network namespaces, joined to each other and to nothing else.
 *
 *   near: this process, its server and the keepers ── veth ── far: the mocks
 *
 * The far one answers for all of ISLAND_RANGE. Every address is one of those reserved for documentation. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"

#define ISLAND_NEAR_ADDRESS "192.0.2.1"
#define ISLAND_FAR_ADDRESS "192.0.2.2"
#define ISLAND_RANGE "203.0.113.0/24"

typedef struct {
    int near_fd, far_fd;
    bool borrowed_privilege; /* from a user namespace, in which our ids stay what they were */
} Island;

#define ISLAND_INIT ((Island){ -1, -1 })

/* Moves this process, which must have one thread, into the near namespace for good. */
bool island_enter(Island *island, GError **error);
/* Runs lines for `ip` in a namespace. They can name the other one as ISLAND_PEER. */
#define ISLAND_PEER "/proc/self/fd/3"
bool island_run_ip(int namespace_fd, int peer_fd, const char *commands, GError **error);
/* A non-blocking IPv4 socket of the far namespace, or -1 with errno. */
int island_far_socket(const Island *island, int type, int protocol);
/* Leaves this thread, and those that it starts, the privileges that the process began with. No far socket can
 * be made or bound afterwards. */
bool island_settle(const Island *island, GError **error);
void island_clear(Island *island);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Island, island_clear)
