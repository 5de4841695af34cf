/* The bases that this server has in memory, each opened once however many callers want it. */
#pragma once

#include "core/base.h"

typedef struct Bases Bases;

/* Starts to prepare the default base: its images, the proof that KVM works, and its boot. Takes `host`. */
Bases *bases_new(Core *core, VmmHost *host);
/* After the core's workers have ended. */
void bases_free(Bases *bases);

/* The default template at this size. Waits for whatever must be built first, and tries again what failed. */
Base *bases_get(Bases *bases, const Ctx *ctx, Resources resources, GError **error);
/* The default base, or NULL while it is being prepared (UNAVAILABLE) or if that failed. Does not block. */
Base *bases_peek_default(Bases *bases, GError **error);
/* What a create that waits is most likely waiting for, or NULL. */
char *bases_progress(Bases *bases);
/* Lets go of those that have not been asked for lately, and prepares the default again if that failed. */
void bases_maintain(Bases *bases);
