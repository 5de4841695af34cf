#include "catalog/api_keys.h"

#include "catalog/db.h"

#define SELECT_KEY                                                                                           \
    "SELECT k.id, k.org, k.hash, k.role, k.name, k.created_by, k.created_us, k.expires_us, k.revoked_us,"    \
    " o.name, coalesce(q.requests_per_second, -1)"                                                           \
    " FROM api_keys k JOIN organizations o ON o.id = k.org LEFT JOIN quotas q ON q.org = k.org"
#define IS_LIVE "revoked_us = 0 AND (expires_us = 0 OR expires_us > $2)"

const char *const role_names[] = {
    [ROLE_NONE] = "none",   [ROLE_READ_ONLY] = "read-only", [ROLE_MEMBER] = "member",
    [ROLE_ADMIN] = "admin", [ROLE_OPERATOR] = "operator",   NULL,
};

static void read_name(DbRow *in, char *name, size_t capacity)
{
    g_autofree char *text = db_read_text(in);
    g_strlcpy(name, text ?: "", capacity);
}

static void *read_key(DbRow *in)
{
    ApiKeyRow *row = g_new0(ApiKeyRow, 1);
    row->id = db_read_uuid(in);
    row->org = db_read_uuid(in);
    db_read_blob(in, &row->hash, sizeof row->hash);
    row->role = db_read_name(in, role_names);
    read_name(in, row->name, sizeof row->name);
    row->created_by = db_read_uuid(in);
    row->created_us = db_read_int(in);
    row->expires_us = db_read_int(in);
    row->revoked_us = db_read_int(in);
    read_name(in, row->org_name, sizeof row->org_name);
    row->requests_per_second = db_read_int(in);
    return row;
}

static const DbRowType key_type = { "API key", read_key, g_free };

bool api_key_row_insert(Txn *txn, const ApiKeyRow *row, GError **error)
{
    return db_exec(txn,
                   "INSERT INTO api_keys (id, org, hash, role, name, created_by, created_us, expires_us,"
                   " revoked_us) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 0)",
                   DB_ARGS(db_uuid(&row->id), db_uuid(&row->org), db_blob(&row->hash, sizeof row->hash),
                           db_text(role_names[row->role]), db_text(row->name), db_uuid(&row->created_by),
                           db_int(row->created_us), db_int(row->expires_us)),
                   error);
}

ApiKeyRow *api_key_row_find(Txn *txn, const Digest *hash, GError **error)
{
    return db_get(txn, &key_type, "with that hash", SELECT_KEY " WHERE k.hash = $1",
                  DB_ARGS(db_blob(hash, sizeof *hash)), error);
}

ApiKeyRow *api_key_row_get(Txn *txn, const Uuid *id, GError **error)
{
    IdText name = id_format(ID_API_KEY, id);
    return db_get(txn, &key_type, name.text, SELECT_KEY " WHERE k.id = $1", DB_ARGS(db_uuid(id)), error);
}

bool api_key_row_revoke(Txn *txn, const Uuid *id, int64_t now_us, GError **error)
{
    return db_exec(txn, "UPDATE api_keys SET revoked_us = $2 WHERE id = $1 AND revoked_us = 0",
                   DB_ARGS(db_uuid(id), db_int(now_us)), error);
}

GPtrArray *api_key_rows_list(Txn *txn, const Uuid *org, const ListPosition *after, size_t limit,
                             GError **error)
{
    ListPosition from = after ? *after : (ListPosition){ .created_us = INT64_MAX };
    return db_list(txn, &key_type,
                   SELECT_KEY " WHERE k.org = $1 AND (k.created_us, k.id) < ($2, $3)"
                              " ORDER BY k.created_us DESC, k.id DESC LIMIT $4",
                   DB_ARGS(db_uuid(org), db_int(from.created_us), db_uuid(&from.id), db_int((int64_t)limit)),
                   error);
}

bool api_key_rows_count_live(Txn *txn, const Uuid *org, int64_t now_us, int64_t *count, GError **error)
{
    return db_get_int(txn, "SELECT count(*) FROM api_keys WHERE org = $1 AND " IS_LIVE,
                      DB_ARGS(db_uuid(org), db_int(now_us)), count, error);
}

bool api_key_rows_count_lasting_operators(Txn *txn, int64_t *count, GError **error)
{
    return db_get_int(txn,
                      "SELECT count(*) FROM api_keys WHERE role = $1 AND revoked_us = 0 AND expires_us = 0",
                      DB_ARGS(db_text(role_names[ROLE_OPERATOR])), count, error);
}

bool api_key_rows_prune(Txn *txn, const Uuid *org, int64_t now_us, int64_t kept, GError **error)
{
    return db_exec(txn,
                   "DELETE FROM api_keys WHERE org = $1 AND NOT (" IS_LIVE ") AND id NOT IN"
                   " (SELECT id FROM api_keys WHERE org = $1 AND NOT (" IS_LIVE ")"
                   " ORDER BY CASE WHEN revoked_us > 0 THEN revoked_us ELSE expires_us END DESC LIMIT $3)",
                   DB_ARGS(db_uuid(org), db_int(now_us), db_int(kept)), error);
}
