#include "catalog/quotas.h"

#include "catalog/db.h"

#define COLUMNS "sandboxes, vcpus, memory_mib, storage_mib, requests_per_second"

const char *const quota_names[] = {
    "sandboxes", "vcpus", "memory_mib", "storage_mib", "requests_per_second", NULL,
};
G_STATIC_ASSERT(G_N_ELEMENTS(quota_names) == QUOTA_COUNT + 1);

static void *read_quotas(DbRow *in)
{
    Quotas *quotas = g_new(Quotas, 1);
    for (size_t i = 0; i < QUOTA_COUNT; i++)
        quotas->most[i] = db_read_int(in);
    return quotas;
}

bool quota_row_get(Txn *txn, const Uuid *org, Quotas *quotas, GError **error)
{
    static const DbRowType type = { "quota", read_quotas, g_free };
    g_autoptr(GPtrArray) rows =
        db_list(txn, &type, "SELECT " COLUMNS " FROM quotas WHERE org = $1", DB_ARGS(db_uuid(org)), error);
    if (!rows)
        return false;
    for (size_t i = 0; i < QUOTA_COUNT; i++)
        quotas->most[i] = rows->len ? ((const Quotas *)rows->pdata[0])->most[i] : QUOTA_NONE;
    return true;
}

bool quota_row_put(Txn *txn, const Uuid *org, const Quotas *quotas, GError **error)
{
    const int64_t *most = quotas->most;
    return db_exec(txn, "DELETE FROM quotas WHERE org = $1", DB_ARGS(db_uuid(org)), error) &&
           db_exec(txn, "INSERT INTO quotas (org, " COLUMNS ") VALUES ($1, $2, $3, $4, $5, $6)",
                   DB_ARGS(db_uuid(org), db_int(most[QUOTA_SANDBOXES]), db_int(most[QUOTA_VCPUS]),
                           db_int(most[QUOTA_MEMORY_MIB]), db_int(most[QUOTA_STORAGE_MIB]),
                           db_int(most[QUOTA_REQUESTS_PER_SECOND])),
                   error);
}

void ceiling_row_free(CeilingRow *row)
{
    g_bytes_unref(row->sealed_egress);
    g_free(row);
}

static void *read_ceiling(DbRow *in)
{
    CeilingRow *row = g_new0(CeilingRow, 1);
    row->public_ports = db_read_int(in) != 0;
    row->sealed_egress = db_read_bytes(in);
    return row;
}

CeilingRow *ceiling_row_get(Txn *txn, const Uuid *org, GError **error)
{
    static const DbRowType type = { "ceiling", read_ceiling, (GDestroyNotify)ceiling_row_free };
    g_autoptr(GPtrArray) rows =
        db_list(txn, &type, "SELECT public_ports, sealed_egress FROM ceilings WHERE org = $1",
                DB_ARGS(db_uuid(org)), error);
    if (!rows)
        return NULL;
    return rows->len ? g_ptr_array_steal_index(rows, 0)
                     : g_memdup2(&(CeilingRow){ .public_ports = true }, sizeof(CeilingRow));
}

bool ceiling_row_put(Txn *txn, const Uuid *org, const CeilingRow *row, GError **error)
{
    return db_exec(txn, "DELETE FROM ceilings WHERE org = $1", DB_ARGS(db_uuid(org)), error) &&
           db_exec(txn, "INSERT INTO ceilings (org, public_ports, sealed_egress) VALUES ($1, $2, $3)",
                   DB_ARGS(db_uuid(org), db_int(row->public_ports), db_bytes(row->sealed_egress)), error);
}
