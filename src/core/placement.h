/* Giving a sandbox a machine, and taking it away. For the holder of the sandbox's turn.
 *
 * A sandbox's memory is committed (admission.h) from the moment that it is accepted until its machine has
 * been taken away. */
#pragma once

#include "core/sandbox.h"

/* Starts a machine for a sandbox whose memory has been reserved, and sets the draft to RUNNING. If that
 * fails, the reservation is released. */
bool placement_start(Core *core, const Ctx *ctx, Sandbox *sandbox, SandboxRow *draft, GError **error);
/* Ends its machine, if it has one. Calls under way fail with `reason`. */
void placement_stop(Core *core, Sandbox *sandbox, SandboxRow *draft, const char *reason);
/* The same, and sets the draft to FAILED. */
void placement_fail(Core *core, Sandbox *sandbox, SandboxRow *draft, const char *reason);

/* The MachineEndFunc: fails the sandbox, if any, that had this machine. */
void placement_machine_ended(Core *core, Machine *machine);
