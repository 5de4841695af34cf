#include "base/duplex.h"

#include "base/thread.h"

typedef struct {
    DuplexFunc *func;
    void *data;
    const Ctx *ctx;
    Latch *stop;
} Direction;

static void run_direction(void *data)
{
    const Direction *direction = data;
    g_autoptr(GError) failure = NULL;
    if (!direction->func(direction->data, direction->ctx, &failure))
        latch_fire(direction->stop, failure);
}

bool duplex_run(const Ctx *ctx, DuplexFunc *first, DuplexFunc *second, void *data, DuplexEnd end,
                GError **error)
{
    g_autoptr(Latch) stop = latch_new();
    Ctx shared = ctx_with_cancel(ctx, stop);
    Direction other = { first, data, &shared, stop };
    {
        g_autoptr(ThreadGroup) thread = thread_group_new();
        if (!thread_start(thread, "duplex", run_direction, &other, error))
            return false;
        run_direction(&(Direction){ second, data, &shared, stop });
        if (end == DUPLEX_UNTIL_SECOND)
            latch_fire(stop, NULL);
    }
    return !latch_cause(stop) || fail_with(error, latch_cause(stop));
}
