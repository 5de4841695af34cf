/* The two directions of one connection, each on a thread. */
#pragma once

#include "base/ctx.h"

typedef bool DuplexFunc(void *data, const Ctx *ctx, GError **error);

typedef enum {
    DUPLEX_UNTIL_BOTH,   /* have returned */
    DUPLEX_UNTIL_SECOND, /* has returned; the first is then cancelled, which is no failure */
} DuplexEnd;

/* Runs `first` on a new thread and `second` on this one. A failure of either cancels the other. */
bool duplex_run(const Ctx *ctx, DuplexFunc *first, DuplexFunc *second, void *data, DuplexEnd end,
                GError **error);
