/* Keeps the host from running out of memory, which overcommit would otherwise allow.
 *
 * Memory is short when the host has less available than its reserve, or when the guests have written more
 * than
 * `[capacity] memory_mib` less that reserve. Then nothing is admitted, the pools are emptied, and the least
 * recently used sandboxes are suspended until enough is on its way back. */
#pragma once

#include "core/core.h"

/* Watches until the core closes. */
bool pressure_start(Core *core, GError **error);
