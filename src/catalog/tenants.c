#include "catalog/tenants.h"

#include "catalog/db.h"

#define SELECT_TENANT "SELECT id, name, created_us FROM organizations"

static const Uuid system_org = { 0 };

static void *read_tenant(DbRow *in)
{
    TenantRow *row = g_new0(TenantRow, 1);
    row->id = db_read_uuid(in);
    g_autofree char *name = db_read_text(in);
    g_strlcpy(row->name, name ?: "", sizeof row->name);
    row->created_us = db_read_int(in);
    return row;
}

static const DbRowType tenant_type = { "organization", read_tenant, g_free };

TenantRow *tenant_row_find(Txn *txn, const char *reference, GError **error)
{
    Uuid id;
    if (id_parse(ID_ORG, reference, &id, NULL))
        return db_get(txn, &tenant_type, reference, SELECT_TENANT " WHERE id = $1", DB_ARGS(db_uuid(&id)),
                      error);
    return db_get(txn, &tenant_type, reference, SELECT_TENANT " WHERE name = $1", DB_ARGS(db_text(reference)),
                  error);
}

GPtrArray *tenant_rows_list(Txn *txn, const ListPosition *after, size_t limit, GError **error)
{
    ListPosition from = after ? *after : (ListPosition){ .created_us = INT64_MAX };
    return db_list(
        txn, &tenant_type,
        SELECT_TENANT
        " WHERE id <> $1 AND (created_us, id) < ($2, $3) ORDER BY created_us DESC, id DESC LIMIT $4",
        DB_ARGS(db_uuid(&system_org), db_int(from.created_us), db_uuid(&from.id), db_int((int64_t)limit)),
        error);
}

bool tenant_rows_count(Txn *txn, int64_t *count, GError **error)
{
    return db_get_int(txn, "SELECT count(*) FROM organizations WHERE id <> $1", DB_ARGS(db_uuid(&system_org)),
                      count, error);
}

bool tenant_row_lock(Txn *txn, const Uuid *id, GError **error)
{
    int64_t found = db_change(txn, "UPDATE organizations SET created_us = created_us WHERE id = $1",
                              DB_ARGS(db_uuid(id)), error);
    if (found == 0)
        fail(error, BERTH_ERROR_NOT_FOUND, "organization %s does not exist", id_format(ID_ORG, id).text);
    return found > 0;
}
