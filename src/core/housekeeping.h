/* The one thread that acts on the passing of time: idle timeouts, and the expiry of old rows. */
#pragma once

#include "core/core.h"

/* How far behind the catalog's record of a sandbox's last use can be. */
#define ACTIVITY_SAVE_INTERVAL_MS (5 * MS_PER_SECOND)
#define OPERATION_LIFETIME_MS (7 * MS_PER_DAY)

typedef struct Housekeeping Housekeeping;

Housekeeping *housekeeping_new(Core *core, GError **error);
/* After the core's workers have ended. */
void housekeeping_free(Housekeeping *housekeeping);

/* A sandbox has been given this idle timeout, which may run out before the thread next looks. */
void housekeeping_note_timeout(Housekeeping *housekeeping, int64_t timeout_ms);
