/* A machine is a guest under a keeper, as the server holds it. It may be booting a base, waiting in a pool,
 * or running a sandbox, and it is never used twice. */
#pragma once

#include "core/core.h"
#include "keeper/launch.h"

typedef struct Machine Machine;

/* All of a server's machines. One thread watches them, so an idle one costs no thread. */
typedef struct Machines Machines;

/* Called, on a thread of its own, for a machine that has ended without being told to. */
typedef void MachineEndFunc(Core *core, Machine *machine);

Machines *machines_new(Core *core, MachineEndFunc *on_end, GError **error);
/* After the core's workers have ended. Machines that were claimed run on, and the rest are ended. */
void machines_free(Machines *machines);
/* Every machine that earlier servers left alive, in an array that holds a reference to each. */
GPtrArray *machines_adopt(Machines *machines, const Ctx *ctx, GError **error);

/* The arguments are keeper_launch()'s, but for the scratch file, which is made here. */
Machine *machine_launch(Machines *machines, const KeeperLaunch *launch, const int *fds, const Ctx *ctx,
                        GError **error);
Machine *machine_ref(Machine *machine);
void machine_unref(Machine *machine);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Machine, machine_unref)

/* Ends it and waits until it has gone. Calls under way fail with NOT_RUNNING and this reason. Repeatable. */
void machine_stop(Machine *machine, const char *reason);

/* `g_autoptr(MachineOnTrial)` also stops the machine, unless it has been stolen from the variable. */
typedef Machine MachineOnTrial;
void machine_discard(Machine *machine);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MachineOnTrial, machine_discard)

const Uuid *machine_id(const Machine *machine);
/* Fires once it has ended, with NOT_RUNNING and the reason. */
Latch *machine_ended(const Machine *machine);
/* 0 until it has been claimed. */
int64_t machine_epoch(const Machine *machine);

/* Gives it to a sandbox, and lets it run. From here on it outlives the server. */
bool machine_claim(Machine *machine, const Ctx *ctx, int64_t epoch, GError **error);
bool machine_set_running(Machine *machine, const Ctx *ctx, bool running, GError **error);
/* Sends a keeper request; the caller reads the replies. */
Channel *machine_request(Machine *machine, const Ctx *ctx, uint8_t type, GError **error);

/* A connection to its agent: one that was handed back, or else a new one. */
Channel *machine_dial(Machine *machine, const Ctx *ctx, GError **error);
/* Takes a connection that is between exchanges. */
void machine_hand_back(Machine *machine, Channel *channel);
/* Closes those that were handed back. */
void machine_hang_up(Machine *machine);

/* Rewrites the failure of a call on this machine, if its real cause is that the machine has ended or gone
 * silent. Returns false. */
bool machine_explain(Machine *machine, GError **error);
