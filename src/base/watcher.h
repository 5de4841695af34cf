/* One thread that waits on any number of descriptors, so that what is idle costs no thread of its own. */
#pragma once

#include "base/ctx.h"
#include "base/thread.h"

typedef struct Watcher Watcher;

/* Its threads run in `group` until the Ctx ends. Both must outlive it. */
Watcher *watcher_new(ThreadGroup *group, const Ctx *ctx, GError **error);
/* After the group has been joined. */
void watcher_free(Watcher *watcher);

/* Calls `ready` once, on a new thread, when poll() would report `events`; or `abandon`, if the watcher is
 * freed first. If this fails it calls neither. Safe from any thread. */
bool watcher_add(Watcher *watcher, int fd, uint32_t events, ThreadFunc *ready, GDestroyNotify abandon,
                 void *data, GError **error);
