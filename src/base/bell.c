#include "base/bell.h"

#include "base/cleanup.h"

#include <sys/eventfd.h>

bool bell_init(Bell *bell, GError **error)
{
    bell->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return bell->fd >= 0 || fail_errno(error, "eventfd");
}

void bell_clear(Bell *bell)
{
    fd_close(&bell->fd);
}

void bell_ring(const Bell *bell)
{
    eventfd_write(bell->fd, 1);
}

bool bell_await(const Bell *bell, const Ctx *ctx, GError **error)
{
    if (!ctx_wait_fd(ctx, bell->fd, POLLIN, error))
        return false;
    eventfd_t rings;
    eventfd_read(bell->fd, &rings);
    return true;
}

bool bell_wait(const Bell *bell, const Ctx *ctx, int64_t timeout_ms)
{
    Ctx timer = ctx_with_timeout(ctx, timeout_ms);
    bell_await(bell, &timer, NULL);
    return ctx_check(ctx, NULL);
}
