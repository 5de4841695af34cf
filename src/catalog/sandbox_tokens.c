#include "catalog/sandbox_tokens.h"

#include "catalog/db.h"

#define SELECT_TOKEN "SELECT sandbox, api_key FROM sandbox_tokens"

static void *read_token(DbRow *in)
{
    TokenRow *row = g_new(TokenRow, 1);
    row->sandbox = db_read_uuid(in);
    row->api_key = db_read_uuid(in);
    return row;
}

bool token_row_exists(Txn *txn, const TokenRow *row, bool *exists, GError **error)
{
    int64_t count = 0;
    bool read = db_get_int(txn, "SELECT count(*) FROM sandbox_tokens WHERE sandbox = $1 AND api_key = $2",
                           DB_ARGS(db_uuid(&row->sandbox), db_uuid(&row->api_key)), &count, error);
    *exists = count > 0;
    return read;
}

bool token_row_put(Txn *txn, const TokenRow *row, GError **error)
{
    return db_exec(txn,
                   "INSERT INTO sandbox_tokens (sandbox, api_key) VALUES ($1, $2) ON CONFLICT DO NOTHING",
                   DB_ARGS(db_uuid(&row->sandbox), db_uuid(&row->api_key)), error);
}

GPtrArray *token_rows_list(Txn *txn, const Uuid *sandbox, GError **error)
{
    static const DbRowType type = { "token", read_token, g_free };
    return sandbox ? db_list(txn, &type, SELECT_TOKEN " WHERE sandbox = $1", DB_ARGS(db_uuid(sandbox)), error)
                   : db_list(txn, &type, SELECT_TOKEN, DB_NO_ARGS, error);
}
