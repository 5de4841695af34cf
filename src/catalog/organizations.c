#include "catalog/organizations.h"

#include "catalog/db.h"

static const char *const role_names[] = { "operator", NULL };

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

static void *read_api_key(DbRow *in)
{
    ApiKeyRow *row = g_new0(ApiKeyRow, 1);
    row->id = db_read_uuid(in);
    row->org = db_read_uuid(in);
    db_read_blob(in, &row->hash, sizeof row->hash);
    row->role = db_read_name(in, role_names);
    row->created_us = db_read_int(in);
    return row;
}

bool api_key_row_insert(Txn *txn, const ApiKeyRow *row, GError **error)
{
    return db_exec(txn, "INSERT INTO api_keys (id, org, hash, role, created_us) VALUES ($1, $2, $3, $4, $5)",
                   DB_ARGS(db_uuid(&row->id), db_uuid(&row->org), db_blob(&row->hash, sizeof row->hash),
                           db_text(role_names[row->role]), db_int(row->created_us)),
                   error);
}

ApiKeyRow *api_key_row_find(Txn *txn, const Digest *hash, GError **error)
{
    static const DbRowType type = { "API key", read_api_key, g_free };
    return db_get(txn, &type, "with that hash",
                  "SELECT id, org, hash, role, created_us FROM api_keys WHERE hash = $1",
                  DB_ARGS(db_blob(hash, sizeof *hash)), error);
}
