#include "catalog/organizations.h"

#include "catalog/db.h"

void org_row_free(OrgRow *row)
{
    g_free(row->name);
    g_bytes_unref(row->wrapped_key);
    g_free(row);
}

static void *read_org(DbRow *in)
{
    OrgRow *row = g_new0(OrgRow, 1);
    row->id = db_read_uuid(in);
    row->name = db_read_text(in);
    row->wrapped_key = db_read_bytes(in);
    row->created_us = db_read_int(in);
    return row;
}

bool org_row_insert(Txn *txn, const OrgRow *row, GError **error)
{
    return db_exec(
        txn, "INSERT INTO organizations (id, name, wrapped_key, created_us) VALUES ($1, $2, $3, $4)",
        DB_ARGS(db_uuid(&row->id), db_text(row->name), db_bytes(row->wrapped_key), db_int(row->created_us)),
        error);
}

OrgRow *org_row_get(Txn *txn, const Uuid *id, GError **error)
{
    static const DbRowType type = { "organization", read_org, (GDestroyNotify)org_row_free };
    IdText name = id_format("", id);
    return db_get(txn, &type, name.text,
                  "SELECT id, name, wrapped_key, created_us FROM organizations WHERE id = $1",
                  DB_ARGS(db_uuid(id)), error);
}

bool org_rows_count(Txn *txn, int64_t *count, GError **error)
{
    return db_get_int(txn, "SELECT count(*) FROM organizations", DB_NO_ARGS, count, error);
}
