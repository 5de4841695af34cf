#include "catalog/secrets.h"

#include "base/cleanup.h"
#include "catalog/db.h"

#define SELECT_SECRET                                                                                        \
    "SELECT id, org, name, version, hosts, metadata, sealed_value, created_us, updated_us FROM secrets"

void secret_row_free(SecretRow *row)
{
    g_free(row->name);
    json_decref(row->hosts);
    json_decref(row->metadata);
    g_bytes_unref(row->sealed_value);
    g_free(row);
}

static void *read_secret(DbRow *in)
{
    SecretRow *row = g_new0(SecretRow, 1);
    row->id = db_read_uuid(in);
    row->org = db_read_uuid(in);
    row->name = db_read_text(in);
    row->version = db_read_int(in);
    row->hosts = db_read_json(in);
    row->metadata = db_read_json(in);
    row->sealed_value = db_read_bytes(in);
    row->created_us = db_read_int(in);
    row->updated_us = db_read_int(in);
    return row;
}

static const DbRowType secret_type = { "secret", read_secret, (GDestroyNotify)secret_row_free };

bool secret_row_put(Txn *txn, const SecretRow *row, GError **error)
{
    g_autofree char *hosts = row->hosts ? json_dumps(row->hosts, JSON_COMPACT) : NULL;
    g_autofree char *metadata = json_dumps(row->metadata, JSON_COMPACT);
    const char *sql =
        row->version == 1
            ? "INSERT INTO secrets (id, org, name, version, hosts, metadata, sealed_value, created_us,"
              " updated_us) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)"
            : "UPDATE secrets SET version = $4, hosts = $5, metadata = $6, sealed_value = $7, updated_us = $9"
              " WHERE id = $1 AND org = $2 AND name = $3 AND version = $4 - 1 AND created_us = $8";
    int64_t changed =
        db_change(txn, sql,
                  DB_ARGS(db_uuid(&row->id), db_uuid(&row->org), db_text(row->name), db_int(row->version),
                          db_text(hosts), db_text(metadata), db_bytes(row->sealed_value),
                          db_int(row->created_us), db_int(row->updated_us)),
                  error);
    if (changed == 0)
        fail(error, BERTH_ERROR_EXISTS, "secret %s has changed meanwhile", row->name);
    return changed > 0;
}

SecretRow *secret_row_get(Txn *txn, const Uuid *org, const char *name, GError **error)
{
    Uuid id;
    if (id_parse(ID_SECRET, name, &id, NULL))
        return db_get(txn, &secret_type, name, SELECT_SECRET " WHERE org = $1 AND id = $2",
                      DB_ARGS(db_uuid(org), db_uuid(&id)), error);
    return db_get(txn, &secret_type, name, SELECT_SECRET " WHERE org = $1 AND name = $2",
                  DB_ARGS(db_uuid(org), db_text(name)), error);
}

bool secret_row_delete(Txn *txn, const Uuid *org, const char *name, GError **error)
{
    int64_t deleted = db_change(txn, "DELETE FROM secrets WHERE org = $1 AND name = $2",
                                DB_ARGS(db_uuid(org), db_text(name)), error);
    if (deleted == 0)
        fail(error, BERTH_ERROR_NOT_FOUND, "secret %s does not exist", name);
    return deleted > 0;
}

GPtrArray *secret_rows_list(Txn *txn, const Uuid *org, const ListPosition *after, size_t limit,
                            GError **error)
{
    ListPosition from = after ? *after : (ListPosition){ .created_us = INT64_MAX };
    return db_list(txn, &secret_type,
                   SELECT_SECRET " WHERE org = $1 AND (created_us, id) < ($2, $3)"
                                 " ORDER BY created_us DESC, id DESC LIMIT $4",
                   DB_ARGS(db_uuid(org), db_int(from.created_us), db_uuid(&from.id), db_int((int64_t)limit)),
                   error);
}

bool secret_rows_count(Txn *txn, const Uuid *org, int64_t *count, GError **error)
{
    return db_get_int(txn, "SELECT count(*) FROM secrets WHERE org = $1", DB_ARGS(db_uuid(org)), count,
                      error);
}
