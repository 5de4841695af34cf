/* A build's context: the directory of this host that COPY reads from. No path or link leads out of it: ".."
 * stops at its root, and an absolute link starts there. */
#pragma once

#include "cli/remote.h"
#include "recipe/ignore.h"

typedef struct {
    const char *directory;
    const Ignore *ignore; /* or NULL */
} Context;

/* These two upload, unless the server has it already, and give the hash. The first sends a tar of what the
 * patterns match, and fails with NOT_FOUND if one that has no wildcard matches nothing. */
char *context_upload(Remote *remote, const Ctx *ctx, const Context *context, char *const *patterns,
                     GError **error);
char *context_upload_file(Remote *remote, const Ctx *ctx, const char *path, GError **error);
