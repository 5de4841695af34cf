/* Values and errors, to and from PostgreSQL's binary format. */
#pragma once

#include "catalog/driver.h"
#include "catalog/libpq.h"

/* One statement's parameters, as libpq takes them. It borrows from the values that it was given. */
typedef struct {
    int count;
    Oid *types;
    const char **values;
    int *sizes, *formats;
    GPtrArray *copies;
} PgParams;

void pg_params_init(PgParams *params, DbArgs args);
void pg_params_clear(PgParams *params);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PgParams, pg_params_clear)

/* Gives each row to `visit`, with the types that SQLite would give. */
bool pg_result_visit(const PGresult *result, DbVisitor *visit, void *data, GError **error);
/* Sets the error for a failed statement, and returns false. */
bool pg_result_fail(const PGresult *result, GError **error);
