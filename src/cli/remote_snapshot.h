/* Finding, taking and deleting a server's snapshots. An id is the API's: "snap_" and a UUID. */
#pragma once

#include "cli/remote.h"

/* An array of a sandbox's, or of all if `sandbox_id` is NULL; newest first. */
json_t *remote_snapshot_list(Remote *remote, const Ctx *ctx, const char *sandbox_id, GError **error);

/* As remote_sandbox_resolve(), with a label for a name. Given a `sandbox_id`, it looks among that sandbox's
 * snapshots first. */
char *remote_snapshot_resolve(Remote *remote, const Ctx *ctx, const char *sandbox_id, const char *reference,
                              GError **error);
/* Resolves the `snapshot` of a create request in place, if it has one. */
bool remote_snapshot_resolve_in(Remote *remote, const Ctx *ctx, json_t *request, GError **error);

/* Takes a checkpoint, and returns its id. */
char *remote_snapshot_take(Remote *remote, const Ctx *ctx, const char *sandbox_id, const json_t *request,
                           GError **error);
bool remote_snapshot_delete(Remote *remote, const Ctx *ctx, const char *id, GError **error);
