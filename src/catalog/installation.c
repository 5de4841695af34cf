#include "catalog/installation.h"

#include "catalog/db.h"

bool installation_value_offer(Txn *txn, const char *name, GBytes *sealed, GError **error)
{
    return db_exec(txn, "INSERT INTO installation (name, sealed) VALUES ($1, $2) ON CONFLICT DO NOTHING",
                   DB_ARGS(db_text(name), db_bytes(sealed)), error);
}

static void *read_value(DbRow *in)
{
    return db_read_bytes(in);
}

GBytes *installation_value_get(Txn *txn, const char *name, GError **error)
{
    static const DbRowType type = { "the installation's", read_value, (GDestroyNotify)g_bytes_unref };
    return db_get(txn, &type, name, "SELECT sealed FROM installation WHERE name = $1", DB_ARGS(db_text(name)),
                  error);
}
