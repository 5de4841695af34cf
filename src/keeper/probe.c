#include "keeper/probe.h"

#include "base/cleanup.h"
#include "base/io.h"
#include "keeper/seal.h"

void probe_order_codec(Codec *codec, void *message)
{
    ProbeOrder *order = message;
    vmm_shape_codec(codec, &order->shape);
    targets_codec(codec, &order->targets);
}

/* A VMM is not given its base's disk, but a keeper that had been taken over could pass that on. */
static Channel *start_stand_in(const Jail *jail, const char *program, Child *child, GError **error)
{
    auto_fd int ours = -1;
    auto_fd int theirs = -1;
    if (!io_socket_pair(&ours, &theirs, error))
        return NULL;
    int fds[KEEPER_FD_COUNT];
    for (int i = 0; i < KEEPER_FD_COUNT; i++)
        fds[i] = i == KEEPER_FD_ROOT_FILE || i == KEEPER_FD_MEMORY ? i : -1;
    fds[KEEPER_FD_OWNER] = theirs;
    JailCommand command = { (const char *[]){ program, ATTEMPTS_COMMAND, NULL }, fds, KEEPER_FD_COUNT };
    return jail_spawn(jail, child, &command, error) ? channel_new(g_steal_fd(&ours)) : NULL;
}

bool probe_carry_out(const ProbeOrder *order, Channel *owner, GError **error)
{
    Ctx ctx = ctx_with_peer(ctx_background(), channel_fd(owner));
    Jail *jail = vmm_confine(&order->shape, keeper_take_devices(), error);
    g_auto(Child) vmm = CHILD_INIT;
    g_autoptr(Channel) channel = jail ? start_stand_in(jail, order->shape.program, &vmm, error) : NULL;
    if (!channel || !keeper_seal(jail, error))
        return false;

    Outcomes of_vmm;
    if (!attempts_ask(channel, &ctx, &order->targets, &of_vmm, error))
        return fail_prefix(error, "the program in the VMM's place did not answer");
    /* Its number could be mistaken for the neighbour's. */
    child_clear(&vmm);
    Outcomes of_keeper = attempts_make(&order->targets);
    return channel_send(owner, &ctx, KEEPER_OK, outcomes_codec, &of_vmm, error) &&
           channel_send(owner, &ctx, KEEPER_OK, outcomes_codec, &of_keeper, error);
}
