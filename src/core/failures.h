/* The messages of failed sandboxes and operations. They can quote a guest or a request, so they are stored
 * under the organization's key. Do not call these in a transaction. */
#pragma once

#include "core/core.h"

/* What stands for a message that there was no key to seal. */
#define FAILURE_NOT_STORED                                                                                   \
    "the cause was not stored, since the organization's encryption key was revoked or unavailable"

/* Comes before a command's output, at the end of a message. */
#define FAILURE_OUTPUT_LEAD "; it wrote: "

/* For "%.*s" in the server's log: the size of a message without that output. */
int failure_public_size(const char *message);

/* `id` is the sandbox's or the operation's. NULL if the key cannot be had. */
GBytes *failure_seal(Core *core, const Uuid *org, const Uuid *id, const char *message);
/* The message, or else why it cannot be shown. `sealed` may be NULL. */
char *failure_open(Core *core, const Ctx *ctx, const Uuid *org, const Uuid *id, GBytes *sealed);
