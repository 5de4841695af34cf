#include "catalog/ports.h"

#include "catalog/db.h"

#define COLUMNS "sandbox, org, port, is_public, token_hash, created_us, api_key"

static void *read_port(DbRow *from)
{
    PortRow *row = g_new0(PortRow, 1);
    row->sandbox = db_read_uuid(from);
    row->org = db_read_uuid(from);
    row->port = (uint16_t)db_read_int(from);
    row->is_public = db_read_int(from) != 0;
    db_read_blob(from, &row->token_hash, sizeof row->token_hash);
    row->created_us = db_read_int(from);
    row->api_key = db_read_uuid(from);
    return row;
}

static const DbRowType port_type = { "port", read_port, g_free };

bool port_row_put(Txn *txn, const PortRow *row, GError **error)
{
    return port_row_delete(txn, &row->sandbox, row->port, error) &&
           db_exec(txn, "INSERT INTO ports (" COLUMNS ") VALUES ($1, $2, $3, $4, $5, $6, $7)",
                   DB_ARGS(db_uuid(&row->sandbox), db_uuid(&row->org), db_int(row->port),
                           db_int(row->is_public), db_blob(&row->token_hash, sizeof row->token_hash),
                           db_int(row->created_us), db_uuid(&row->api_key)),
                   error);
}

bool port_row_delete(Txn *txn, const Uuid *sandbox, uint16_t port, GError **error)
{
    return db_exec(txn, "DELETE FROM ports WHERE sandbox = $1 AND port = $2",
                   DB_ARGS(db_uuid(sandbox), db_int(port)), error);
}

bool port_rows_delete_public(Txn *txn, const Uuid *org, GError **error)
{
    return db_exec(txn, "DELETE FROM ports WHERE org = $1 AND is_public <> 0", DB_ARGS(db_uuid(org)), error);
}

PortRow *port_row_get(Txn *txn, const Uuid *sandbox, uint16_t port, GError **error)
{
    g_autofree char *name = g_strdup_printf("%u", port);
    return db_get(txn, &port_type, name, "SELECT " COLUMNS " FROM ports WHERE sandbox = $1 AND port = $2",
                  DB_ARGS(db_uuid(sandbox), db_int(port)), error);
}

GPtrArray *port_rows_list(Txn *txn, const Uuid *sandbox, int64_t after_port, GError **error)
{
    return db_list(txn, &port_type,
                   "SELECT " COLUMNS " FROM ports WHERE sandbox = $1 AND port > $2 ORDER BY port",
                   DB_ARGS(db_uuid(sandbox), db_int(after_port)), error);
}
