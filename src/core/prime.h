/* What the server tells a guest that has just been let run, before anybody else may use it. */
#pragma once

#include "core/machine.h"
#include "core/templates.h"

/* Sets the clock, reseeds the kernel's generator, and gives the guest a new identity and its defaults for
 * commands. `sandbox` is NULL for a machine that belongs to nobody yet. */
bool prime_identity(Machine *machine, const Ctx *ctx, const Template *template, const Uuid *sandbox,
                    StringList env, GError **error);

/* Runs a command for the caches that it fills, in the guest and in the VMM. Its output and exit code do not
 * matter, nor does it if the template lacks the program. */
bool prime_run(Machine *machine, const Ctx *ctx, const char *const *argv, GError **error);

/* Has the guest write its dirty pages to its disk. */
bool prime_sync(Machine *machine, const Ctx *ctx, GError **error);
