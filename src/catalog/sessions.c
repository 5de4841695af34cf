#include "catalog/sessions.h"

#include "catalog/db.h"

#define COLUMNS                                                                                              \
    "id, org, sandbox, token_hash, state, sealed_spec, created_us, updated_us, expires_us, api_key"

const char *const session_state_names[] = { "pending", "open", "closed", "failed", NULL };

void session_row_free(SessionRow *row)
{
    g_bytes_unref(row->sealed_spec);
    g_free(row);
}

static void *read_session(DbRow *from)
{
    SessionRow *row = g_new0(SessionRow, 1);
    row->id = db_read_uuid(from);
    row->org = db_read_uuid(from);
    row->sandbox = db_read_uuid(from);
    db_read_blob(from, &row->token_hash, sizeof row->token_hash);
    row->state = (SessionState)db_read_name(from, session_state_names);
    row->sealed_spec = db_read_bytes(from);
    row->created_us = db_read_int(from);
    row->updated_us = db_read_int(from);
    row->expires_us = db_read_int(from);
    row->api_key = db_read_uuid(from);
    return row;
}

static const DbRowType session_type = { "session", read_session, (GDestroyNotify)session_row_free };

static DbValue db_state(SessionState state)
{
    return db_text(session_state_names[state]);
}

bool session_row_insert(Txn *txn, const SessionRow *row, GError **error)
{
    return db_exec(
        txn, "INSERT INTO command_sessions (" COLUMNS ") VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
        DB_ARGS(db_uuid(&row->id), db_uuid(&row->org), db_uuid(&row->sandbox),
                db_blob(&row->token_hash, sizeof row->token_hash), db_state(row->state),
                db_bytes(row->sealed_spec), db_int(row->created_us), db_int(row->updated_us),
                db_int(row->expires_us), db_uuid(&row->api_key)),
        error);
}

bool session_row_update(Txn *txn, const SessionRow *row, GError **error)
{
    return db_exec(
        txn,
        "UPDATE command_sessions SET state = $2, sealed_spec = $3, updated_us = $4, expires_us = $5"
        " WHERE id = $1",
        DB_ARGS(db_uuid(&row->id), db_state(row->state), db_bytes(row->sealed_spec), db_int(row->updated_us),
                db_int(row->expires_us)),
        error);
}

SessionRow *session_row_get(Txn *txn, const Uuid *id, GError **error)
{
    return db_get(txn, &session_type, id_format(ID_PROCESS, id).text,
                  "SELECT " COLUMNS " FROM command_sessions WHERE id = $1", DB_ARGS(db_uuid(id)), error);
}

bool session_rows_count(Txn *txn, const Uuid *sandbox, int64_t *count, GError **error)
{
    return db_get_int(txn, "SELECT COUNT(*) FROM command_sessions WHERE sandbox = $1",
                      DB_ARGS(db_uuid(sandbox)), count, error);
}

GPtrArray *session_rows_started(Txn *txn, const Uuid *sandbox, int64_t before_us, GError **error)
{
    return db_list(txn, &session_type,
                   "SELECT " COLUMNS " FROM command_sessions"
                   " WHERE sandbox = $1 AND state = 'open' AND sealed_spec IS NULL AND updated_us < $2",
                   DB_ARGS(db_uuid(sandbox), db_int(before_us)), error);
}

int64_t session_rows_evict(Txn *txn, const Uuid *sandbox, int64_t now_us, GError **error)
{
    return db_change(txn,
                     "DELETE FROM command_sessions WHERE id IN (SELECT id FROM command_sessions"
                     " WHERE sandbox = $1 AND (state IN ('closed', 'failed') OR expires_us < $2)"
                     " ORDER BY updated_us, created_us LIMIT 1)",
                     DB_ARGS(db_uuid(sandbox), db_int(now_us)), error);
}

int64_t session_rows_expire(Txn *txn, int64_t before_us, size_t limit, GError **error)
{
    return db_change(txn,
                     "DELETE FROM command_sessions WHERE id IN (SELECT id FROM command_sessions WHERE "
                     "expires_us < $1 LIMIT $2)",
                     DB_ARGS(db_int(before_us), db_int((int64_t)limit)), error);
}
