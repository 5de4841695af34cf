#include "base/throttle.h"

#define NS_PER_US 1000
#define NS_PER_SECOND (US_PER_SECOND * NS_PER_US)

void throttle_init(Throttle *throttle, uint64_t per_second)
{
    throttle->per_second = per_second;
    throttle->paid_until_ns = 0;
}

/* Gives the wait in nanoseconds. Unless `in_any_case`, a charge that needs one is not made. */
static int64_t charge(Throttle *throttle, uint64_t amount, bool in_any_case)
{
    if (throttle->per_second == 0)
        return 0;
    int64_t cost_ns = (int64_t)((double)amount * NS_PER_SECOND / (double)throttle->per_second);
    int64_t now_ns = clock_monotonic_us() * NS_PER_US;
    int64_t before_ns = throttle->paid_until_ns, after_ns;
    do
        after_ns = MAX(before_ns, now_ns - NS_PER_SECOND) + cost_ns;
    while ((in_any_case || after_ns <= now_ns) &&
           !atomic_compare_exchange_weak(&throttle->paid_until_ns, &before_ns, after_ns));
    return MAX(after_ns - now_ns, 0);
}

int64_t throttle_charge_us(Throttle *throttle, uint64_t amount)
{
    return charge(throttle, amount, true) / NS_PER_US;
}

bool throttle_try(Throttle *throttle, uint64_t amount)
{
    return charge(throttle, amount, false) == 0;
}

bool throttle_wait(Throttle *throttle, const Ctx *ctx, uint64_t amount, GError **error)
{
    /* What is less than a millisecond stays owed, and is waited for later. */
    int64_t wait_ms = throttle_charge_us(throttle, amount) / US_PER_MS;
    return wait_ms == 0 || ctx_sleep(ctx, wait_ms, error);
}
