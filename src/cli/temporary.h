/* The server that `berth run` starts when none is running: `berth serve --temporary`.
 *
 * Each of its clients holds a shared lock on one file, and the server waits for the exclusive lock. It gets
 * that when the last client has gone, however it went, and keeps it until it has ended, so that a newcomer
 * waits and then starts another. */
#pragma once

#include "base/cleanup.h"
#include "cli/local.h"
#include "core/core.h"

/* The client's side. */

/* Completes a create request for a sandbox that lives for one command: it is not saved or recovered, unless
 * the request asks, and it is deleted if its client is killed. */
void temporary_make_disposable(json_t *request);

typedef struct TemporaryHold TemporaryHold;

/* Keeps the data directory's temporary server, present or to come, from ending. */
TemporaryHold *temporary_hold(const char *data_dir, const Ctx *ctx, GError **error);
/* The last to let go waits for the server to end. */
void temporary_release(TemporaryHold *hold);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TemporaryHold, temporary_release)

/* Starts one, and returns when it listens or has found that another server has the data directory. */
bool temporary_start(const TemporaryHold *hold, const Ctx *ctx, GError **error);

/* The server's side. */

/* Answers temporary_start(). `failure` is NULL once it listens. */
void temporary_report(const GError *failure);
/* Fires the latch when the last client has gone. */
bool temporary_watch_clients(const char *data_dir, Latch *gone, GError **error);
/* Deletes the sandboxes of clients that were killed. Others, adopted from an earlier server, stay. */
bool temporary_sweep(Core *core, const char *data_dir, GError **error);
