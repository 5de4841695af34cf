/* Finding, creating and deleting a server's sandboxes. An id is the API's: "sbx_" and a UUID. */
#pragma once

#include "cli/interrupts.h"
#include "cli/remote.h"

/* An array of all of them, newest first. `labels` is NULL, or KEY=VALUE strings that each must have. */
json_t *remote_sandbox_list(Remote *remote, const Ctx *ctx, char *const *labels, GError **error);
json_t *remote_sandbox_get(Remote *remote, const Ctx *ctx, const char *id, GError **error);

/* The id of the sandbox that has this id, or else this name, or else an id that starts so. Fails with
 * NOT_FOUND, or with CONFLICT and the matches. A whole id is not looked up. */
char *remote_sandbox_resolve(Remote *remote, const Ctx *ctx, const char *reference, GError **error);

/* Returns its id once it runs, and shows progress if that takes long. It refuses a name that is in use.
 * After a failure or the first interrupt it deletes what was made; a second interrupt abandons that. */
char *remote_sandbox_create(Remote *remote, const Interrupts *interrupts, const json_t *request,
                            GError **error);
/* Posts to the sandbox's `verb`, such as "pause", waits for the operation, and returns its result. `request`
 * may be NULL. */
json_t *remote_sandbox_act(Remote *remote, const Ctx *ctx, const char *id, const char *verb,
                           const json_t *request, GError **error);
bool remote_sandbox_update(Remote *remote, const Ctx *ctx, const char *id, const json_t *request,
                           GError **error);
bool remote_sandbox_delete(Remote *remote, const Ctx *ctx, const char *id, GError **error);
/* The same, where a sandbox that is already gone is no error, and any other only a warning. */
void remote_sandbox_discard(Remote *remote, const Ctx *ctx, const char *id);
