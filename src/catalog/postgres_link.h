/* One connection to PostgreSQL. Statements are queued, and then sent together, so several cost one round
 * trip. For one thread at a time. */
#pragma once

#include "catalog/driver.h"

typedef struct PgLink PgLink;

/* "HOST:PORT/DATABASE", with no password, for messages. Fails with INVALID. */
char *pg_url_describe(const char *url, GError **error);

/* Fails with UNAVAILABLE. Looking a name up obeys the resolver's own deadlines, not the Ctx. */
PgLink *pg_link_open(const Ctx *ctx, const char *url, GError **error);
void pg_link_close(PgLink *link);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PgLink, pg_link_close)

/* Copies what it needs. A failure shows in pg_link_finish(). */
void pg_link_queue(PgLink *link, const char *sql, DbArgs args);

typedef struct {
    int64_t changed_rows;
    bool changed_schema;
} PgOutcome;

/* Sends the queue and waits for its results, whose rows go to `visit` unless that is NULL. What follows a
 * failed statement is not run. If the Ctx ends first, the link is lost. `outcome` may be NULL. */
bool pg_link_finish(PgLink *link, const Ctx *ctx, DbVisitor *visit, void *data, PgOutcome *outcome,
                    GError **error);
/* Sends the queue, and leaves its results for pg_link_is_ready(). */
void pg_link_post(PgLink *link);
/* Between transactions: false if the link should be replaced, as when the server has closed it. */
bool pg_link_is_ready(PgLink *link, const Ctx *ctx);
/* True if the server's answer to something never came. Such a link can only be closed. */
bool pg_link_is_lost(const PgLink *link);
