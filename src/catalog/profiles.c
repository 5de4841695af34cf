#include "catalog/profiles.h"

#include "catalog/db.h"

static void *read_row(DbRow *in)
{
    ProfileRow *row = g_new(ProfileRow, 1);
    row->name = db_read_text(in);
    row->rules = db_read_text(in);
    return row;
}

static void row_free(void *data)
{
    ProfileRow *row = data;
    g_free(row->name);
    g_free(row->rules);
    g_free(row);
}

GPtrArray *profile_rows_list(Txn *txn, GError **error)
{
    static const DbRowType type = { "profile", read_row, row_free };
    return db_list(txn, &type, "SELECT name, rules FROM profiles", DB_NO_ARGS, error);
}

bool profile_row_put(Txn *txn, const char *name, const char *rules, GError **error)
{
    return db_exec(
        txn, "INSERT INTO profiles (name, rules) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET rules = $2",
        DB_ARGS(db_text(name), db_text(rules)), error);
}

bool profile_row_delete(Txn *txn, const char *name, GError **error)
{
    int64_t deleted = db_change(txn, "DELETE FROM profiles WHERE name = $1", DB_ARGS(db_text(name)), error);
    return deleted > 0 ||
           (deleted == 0 && fail(error, BERTH_ERROR_NOT_FOUND, "there is no profile \"%s\"", name));
}
