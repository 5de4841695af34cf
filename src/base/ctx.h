/* The deadline and the cancellations that every wait obeys.
 *
 * A Ctx is an immutable value, usually on the stack. It borrows its parent and its latch, which must
 * outlive it. Any number of threads may use one at once. */
#pragma once

#include "base/clock.h"
#include "base/latch.h"

#include <poll.h>

#define CTX_NO_DEADLINE INT64_MAX

typedef struct Ctx {
    const struct Ctx *parent;
    int64_t deadline_us; /* monotonic; never later than the parent's */
    Latch *cancel;
    int peer_fd;
} Ctx;

/* Never ends. */
const Ctx *ctx_background(void);
/* Ends with TIMEOUT. */
Ctx ctx_with_timeout(const Ctx *parent, int64_t timeout_ms);
/* Ends when the latch fires: with its cause, or else CANCELLED. */
Ctx ctx_with_cancel(const Ctx *parent, Latch *cancel);
/* Ends with CANCELLED when the peer of this socket hangs up. Only waits notice that. */
Ctx ctx_with_peer(const Ctx *parent, int socket_fd);

/* False if the deadline has passed or a latch has fired. Makes no system call. */
bool ctx_check(const Ctx *ctx, GError **error);

/* poll(2) on up to 8 descriptors. True when one of them has `revents`; false when the Ctx ends first. */
bool ctx_poll(const Ctx *ctx, struct pollfd *fds, size_t count, GError **error);
bool ctx_wait_fd(const Ctx *ctx, int fd, short events, GError **error);
/* True once the latch has fired, whatever its cause. */
bool ctx_wait_latch(const Ctx *ctx, Latch *latch, GError **error);
/* For timers, not for polling. True when the time has passed; false when the Ctx ends first. */
bool ctx_sleep(const Ctx *ctx, int64_t duration_ms, GError **error);
