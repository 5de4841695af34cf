/* A token bucket: holds work of any kind, such as bytes or requests, to a rate. Safe from any thread. */
#pragma once

#include "base/ctx.h"

#include <stdatomic.h>

/* One that is zeroed has no limit. */
typedef struct {
    uint64_t per_second;
    _Atomic int64_t paid_until_ns; /* monotonic */
} Throttle;

/* After a quiet spell, a second's worth passes at once. 0 is no limit. Call it before any other use. */
void throttle_init(Throttle *throttle, uint64_t per_second);
/* Charges for `amount`, and waits until the rate allows it. False if the Ctx ends first. */
bool throttle_wait(Throttle *throttle, const Ctx *ctx, uint64_t amount, GError **error);
/* Charges for it all the same, and says how long the caller should now hold back. */
int64_t throttle_charge_us(Throttle *throttle, uint64_t amount);
/* Charges only if that needs no wait. */
bool throttle_try(Throttle *throttle, uint64_t amount);
