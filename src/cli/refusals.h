/* Telling the user what a sandbox was refused. */
#pragma once

#include "cli/remote.h"

/* "HOST:PORT" of an entry of the egress log, safe for a terminal. */
char *egress_destination(const json_t *entry);
/* Names the destinations on standard error, and the options that would allow them. Silent if there are none.
 */
void refusals_say(Remote *remote, const Ctx *ctx, const char *sandbox_id);
