#include "catalog/organizations.h"

#include "catalog/db.h"

#define COLUMNS "id, name, wrapped_key, created_us, key_provider, key_name, wrapped_us"

void org_row_free(OrgRow *row)
{
    g_free(row->name);
    g_bytes_unref(row->wrapped_key);
    g_free(row->key_provider);
    g_free(row->key_name);
    g_free(row);
}

static void *read_org(DbRow *in)
{
    OrgRow *row = g_new0(OrgRow, 1);
    row->id = db_read_uuid(in);
    row->name = db_read_text(in);
    row->wrapped_key = db_read_bytes(in);
    row->created_us = db_read_int(in);
    row->key_provider = db_read_text(in) ?: g_strdup("");
    row->key_name = db_read_text(in) ?: g_strdup("");
    row->wrapped_us = db_read_int(in);
    return row;
}

static const DbRowType org_type = { "organization", read_org, (GDestroyNotify)org_row_free };

bool org_row_insert(Txn *txn, const OrgRow *row, GError **error)
{
    return db_exec(txn, "INSERT INTO organizations (" COLUMNS ") VALUES ($1, $2, $3, $4, $5, $6, $4)",
                   DB_ARGS(db_uuid(&row->id), db_text(row->name), db_bytes(row->wrapped_key),
                           db_int(row->created_us), db_text(row->key_provider), db_text(row->key_name)),
                   error);
}

OrgRow *org_row_get(Txn *txn, const Uuid *id, GError **error)
{
    IdText name = id_format("", id);
    return db_get(txn, &org_type, name.text, "SELECT " COLUMNS " FROM organizations WHERE id = $1",
                  DB_ARGS(db_uuid(id)), error);
}

bool org_rows_count(Txn *txn, int64_t *count, GError **error)
{
    return db_get_int(txn, "SELECT count(*) FROM organizations", DB_NO_ARGS, count, error);
}

GPtrArray *org_rows_all(Txn *txn, GError **error)
{
    return db_list(txn, &org_type, "SELECT " COLUMNS " FROM organizations ORDER BY name", DB_NO_ARGS, error);
}

bool org_row_rewrap(Txn *txn, const OrgRow *row, const char *provider, const char *key_name, GBytes *wrapped,
                    GError **error)
{
    int64_t changed = db_change(
        txn,
        "UPDATE organizations SET key_provider = $3, key_name = $4, wrapped_key = $5, wrapped_us = $6"
        " WHERE id = $1 AND wrapped_key = $2",
        DB_ARGS(db_uuid(&row->id), db_bytes(row->wrapped_key), db_text(provider), db_text(key_name),
                db_bytes(wrapped), db_int(clock_wall_us())),
        error);
    if (changed == 0)
        fail(error, BERTH_ERROR_CONFLICT, "another call has just changed the organization's key; try again");
    return changed > 0;
}

bool org_row_begin_deleting(Txn *txn, const Uuid *id, GError **error)
{
    return db_exec(txn,
                   "UPDATE organizations SET key_provider = NULL, key_name = NULL, wrapped_key = $2 WHERE id "
                   "= $1",
                   DB_ARGS(db_uuid(id), db_blob("", 0)), error) &&
           db_exec(txn, "DELETE FROM api_keys WHERE org = $1", DB_ARGS(db_uuid(id)), error);
}

bool org_row_is_being_deleted(const OrgRow *row)
{
    return !*row->key_provider;
}

bool org_row_delete(Txn *txn, const Uuid *id, GError **error)
{
    /* Each table whose rows do not go with those of another, or with the organization's own. */
    static const char *const tables[] = {
        "sandboxes", "snapshots", "operations",  "egress_pages",     "secrets",
        "templates", "bases",     "build_cache", "idempotency_keys", "api_keys",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++) {
        g_autofree char *sql = g_strdup_printf("DELETE FROM %s WHERE org = $1", tables[i]);
        if (!db_exec(txn, sql, DB_ARGS(db_uuid(id)), error))
            return false;
    }
    return db_exec(txn, "DELETE FROM organizations WHERE id = $1", DB_ARGS(db_uuid(id)), error);
}
