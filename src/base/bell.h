/* Wakes one background thread to look at shared state again. Rings that it has not yet heard count as one. */
#pragma once

#include "base/ctx.h"

typedef struct {
    int fd;
} Bell;

bool bell_init(Bell *bell, GError **error);
void bell_clear(Bell *bell);
/* Safe from any thread; does not block. */
void bell_ring(const Bell *bell);
/* Waits for a ring. */
bool bell_await(const Bell *bell, const Ctx *ctx, GError **error);
/* Waits for a ring, or for the time to pass. False once the Ctx has ended. */
bool bell_wait(const Bell *bell, const Ctx *ctx, int64_t timeout_ms);
