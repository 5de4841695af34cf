/* The disk of the `code-interpreter-v1` template: a copy of the `base` disk with more packages, which is kept
 * in the cache. Its server is not on it. */
#pragma once

#include "image/system.h"

#define TEMPLATE_INTERPRETER "code-interpreter-v1"

/* Changes with the base's disk and with the recipe. */
Digest interpreter_disk_key(const Digest *base_digest);
/* A read-only descriptor, or -1. If the cache lacks it, it is built, which takes a minute or two and needs
 * Debian's archive. Safe beside other processes that use the same cache, and after a kill at any point. */
int interpreter_disk_open(const ImageSettings *settings, const Ctx *ctx, int base_fd,
                          const Digest *base_digest, const Progress *progress, GError **error);
