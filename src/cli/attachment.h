/* The events of a command that a server runs. A command that takes input has a WebSocket; any other gets
 * server-sent events, which need one request in place of two. */
#pragma once

#include "cli/remote.h"

typedef struct Attachment Attachment;

/* Starts the command. It has the remote's connection to itself until it is freed. */
Attachment *attachment_open(Remote *remote, const Ctx *ctx, const char *sandbox_id, const json_t *command,
                            GError **error);
void attachment_free(Attachment *attachment);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Attachment, attachment_free)

/* The next event. The server's `error` event and the end of the stream are failures. */
json_t *attachment_next(Attachment *attachment, const Ctx *ctx, GError **error);
/* For a command with `stdin` or `pty`. One thread may send while another takes events. */
bool attachment_send(Attachment *attachment, const Ctx *ctx, const json_t *message, GError **error);
