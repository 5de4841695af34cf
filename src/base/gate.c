#include "base/gate.h"

#include "base/cleanup.h"

#include <sys/eventfd.h>

bool gate_init(Gate *gate, unsigned places, GError **error)
{
    gate->fd = eventfd(places, EFD_SEMAPHORE | EFD_CLOEXEC | EFD_NONBLOCK);
    return gate->fd >= 0 || fail_errno(error, "eventfd");
}

void gate_clear(Gate *gate)
{
    fd_close(&gate->fd);
}

GatePass *gate_enter(Gate *gate, const Ctx *ctx, GError **error)
{
    for (eventfd_t one; eventfd_read(gate->fd, &one) < 0;)
        if (!ctx_wait_fd(ctx, gate->fd, POLLIN, error))
            return NULL;
    return (GatePass *)gate;
}

void gate_leave(GatePass *pass)
{
    eventfd_write(((Gate *)pass)->fd, 1);
}
