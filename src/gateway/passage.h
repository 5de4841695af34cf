/* Carries a connection's bytes both ways, untouched. */
#pragma once

#include "base/duplex.h"
#include "http/stream.h"

typedef struct {
    Stream *guest, *upstream;
    /* Neither has TLS or holds bytes that it has read, so bulk can go from socket to socket in the kernel. */
    bool bare;
    /* As WebConnection's. It is called from two threads. */
    bool (*pass)(void *flow, const Ctx *ctx, bool outward, size_t size, GError **error);
    void *flow;
    /* If set, nothing goes outward until it has returned, while bytes already come in. If it fails, so does
     * the passage, but the guest's stream is left as it is. */
    DuplexFunc *open_outward;
    void *open_data;

    uint64_t sent_bytes, received_bytes; /* are added to */
} Passage;

/* Returns when both directions have ended. The end of one is passed on as a half-close. After a failure,
 * which may be a reset from either side, both streams have been aborted. Uses a second thread. */
bool passage_run(Passage *passage, const Ctx *ctx, GError **error);
