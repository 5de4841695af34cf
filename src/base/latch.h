/* A latch fires once and stays fired. Threads wait for it (ctx_wait_latch), or let it cancel their
 * waits (ctx_with_cancel). It holds a descriptor only once somebody has waited. Safe from any thread. */
#pragma once

#include "base/error.h"

typedef struct Latch Latch;

Latch *latch_new(void);
Latch *latch_ref(Latch *latch);
void latch_unref(Latch *latch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Latch, latch_unref)

/* `cause`, which may be NULL, is copied. Only the first call has an effect. */
void latch_fire(Latch *latch, const GError *cause);
bool latch_fired(Latch *latch);
/* What it was fired with, or NULL. Lives as long as the latch. */
const GError *latch_cause(Latch *latch);

/* For a latch that is sure to fire, and past which there is no going before it has. */
void latch_wait(Latch *latch);
/* Readable once the latch has fired; the latch owns it. -1, with errno, if none could be had. */
int latch_fd(Latch *latch);
