#include "catalog/usage.h"

#include "catalog/db.h"

#define COLUMNS "day, starts, requests, machine_ms, vcpu_ms, memory_mib_ms"

static void *read_day(DbRow *in)
{
    UsageDay *row = g_new(UsageDay, 1);
    row->day = db_read_int(in);
    row->starts = db_read_int(in);
    row->requests = db_read_int(in);
    row->machine_ms = db_read_int(in);
    row->vcpu_ms = db_read_int(in);
    row->memory_mib_ms = db_read_int(in);
    return row;
}

bool usage_row_add(Txn *txn, const Uuid *org, const UsageDay *more, GError **error)
{
    static const char sql[] =
        "INSERT INTO usage_days (org, " COLUMNS ") SELECT id, $2, $3, $4, $5, $6, $7 FROM organizations"
        " WHERE id = $1 ON CONFLICT (org, day) DO UPDATE SET starts = usage_days.starts + $3,"
        " requests = usage_days.requests + $4, machine_ms = usage_days.machine_ms + $5,"
        " vcpu_ms = usage_days.vcpu_ms + $6, memory_mib_ms = usage_days.memory_mib_ms + $7";
    return db_exec(txn, sql,
                   DB_ARGS(db_uuid(org), db_int(more->day), db_int(more->starts), db_int(more->requests),
                           db_int(more->machine_ms), db_int(more->vcpu_ms), db_int(more->memory_mib_ms)),
                   error);
}

GPtrArray *usage_rows_since(Txn *txn, const Uuid *org, int64_t first_day, GError **error)
{
    static const DbRowType type = { "day of usage", read_day, g_free };
    return db_list(txn, &type,
                   "SELECT " COLUMNS " FROM usage_days WHERE org = $1 AND day >= $2 ORDER BY day DESC",
                   DB_ARGS(db_uuid(org), db_int(first_day)), error);
}

bool usage_rows_expire(Txn *txn, const Uuid *org, int64_t first_day_kept, GError **error)
{
    return db_exec(txn, "DELETE FROM usage_days WHERE org = $1 AND day < $2",
                   DB_ARGS(db_uuid(org), db_int(first_day_kept)), error);
}

bool usage_count_sandboxes(Txn *txn, const Uuid *org, int64_t *count, GError **error)
{
    return db_get_int(txn, "SELECT count(*) FROM sandboxes WHERE org = $1", DB_ARGS(db_uuid(org)), count,
                      error);
}

bool usage_sum_storage(Txn *txn, const Uuid *org, int64_t *bytes, GError **error)
{
    return db_get_int(txn, "SELECT CAST(coalesce(sum(size_bytes), 0) AS BIGINT) FROM packs WHERE org = $1",
                      DB_ARGS(db_uuid(org)), bytes, error);
}
