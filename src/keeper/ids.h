/* A user and group id of its own for each keeper, and so for its VMM.
 *
 * An id is held by a lock on one byte of a file that all of a host's servers share. The keeper inherits the
 * descriptor, so the kernel frees the id when the keeper ends, and not when a server does. */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/types.h>

typedef struct {
    uint32_t first_id, id_count; /* each serves as both a user and a group id */
    char *lock_file;
} KeeperIds;

typedef enum {
    KEEPER_IDS_USABLE,
    KEEPER_IDS_TURNED_OFF,
    KEEPER_IDS_NOT_ROOT,
    KEEPER_IDS_NO_CAPABILITY,
    KEEPER_IDS_NOT_MAPPED, /* in the server's user namespace */
} KeeperIdsState;

/* Unless they are usable, keepers run as the server's user. */
KeeperIdsState keeper_ids_state(const KeeperIds *ids);

/* Picks a free id, and gives the descriptor that holds it, or -1. Fails with CAPACITY if none is free. */
int keeper_ids_take(const KeeperIds *ids, uid_t *id, GError **error);
/* Makes it user and group 0, and the only one, of the namespace of a child that was spawned `unmapped`. */
bool keeper_ids_map(pid_t child, uid_t id, GError **error);
