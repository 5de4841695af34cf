/* Takes over from the last server, however it ended. */
#pragma once

#include "core/core.h"

/* Matches the catalog's sandboxes with the keepers that are alive. A running sandbox gets its machine back,
 * or is recovered; an unfinished delete is finished; an unfinished create is undone; a machine that belongs
 * to no sandbox is ended. Each step can be repeated, so a kill midway does no harm. */
bool adopt_all(Core *core, GPtrArray *machines, GError **error);
