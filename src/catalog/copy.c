#include "catalog/copy.h"

#include <sqlite3.h>

#define BUSY_TIMEOUT_MS 5000
#define STEPS_PER_CHECK 10000

G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3, sqlite3_close)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3_stmt, sqlite3_finalize)

static int has_ended(void *ctx)
{
    return !ctx_check(ctx, NULL);
}

bool catalog_copy_sqlite(const Ctx *ctx, const char *path, const char *to, GError **error)
{
    g_autoptr(sqlite3) db = NULL;
    g_autoptr(sqlite3_stmt) statement = NULL;
    if (sqlite3_open_v2(path, &db, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK) {
        sqlite3_busy_timeout(db, BUSY_TIMEOUT_MS);
        sqlite3_progress_handler(db, STEPS_PER_CHECK, has_ended, (void *)ctx);
        if (sqlite3_prepare_v2(db, "VACUUM INTO ?", -1, &statement, NULL) == SQLITE_OK &&
            sqlite3_bind_text(statement, 1, to, -1, SQLITE_STATIC) == SQLITE_OK &&
            sqlite3_step(statement) == SQLITE_DONE)
            return true;
    }
    return ctx_check(ctx, error) &&
           fail(error, sqlite3_errcode(db) == SQLITE_FULL ? BERTH_ERROR_NO_SPACE : BERTH_ERROR_INTERNAL,
                "cannot copy the catalog to %s: %s", to, sqlite3_errmsg(db));
}
