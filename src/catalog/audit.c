#include "catalog/audit.h"

#include "catalog/db.h"

#define COLUMNS "org, seq, time_us, sandbox, api_key, end_bytes, record, sealed, mac"
#define HEAD_COLUMNS "org, trimmed_seq, trimmed_bytes, last_seq, last_bytes, last_hash, mac"

void audit_row_free(AuditRow *row)
{
    g_free(row->record);
    g_clear_pointer(&row->sealed, g_bytes_unref);
    g_free(row);
}

static void *read_row(DbRow *in)
{
    AuditRow *row = g_new0(AuditRow, 1);
    row->org = db_read_uuid(in);
    row->seq = db_read_int(in);
    row->time_us = db_read_int(in);
    row->sandbox = db_read_uuid(in);
    row->key = db_read_uuid(in);
    row->end_bytes = db_read_int(in);
    row->record = db_read_text(in);
    row->sealed = db_read_bytes(in);
    db_read_blob(in, &row->mac, sizeof row->mac);
    return row;
}

bool audit_rows_insert(Txn *txn, const GPtrArray *rows, GError **error)
{
    g_auto(DbBatch) batch = { 0 };
    for (guint i = 0; i < rows->len; i++) {
        const AuditRow *row = rows->pdata[i];
        db_batch_add(&batch, DB_ARGS(db_uuid(&row->org), db_int(row->seq), db_int(row->time_us),
                                     db_uuid(&row->sandbox), db_uuid(&row->key), db_int(row->end_bytes),
                                     db_text(row->record), db_bytes(row->sealed),
                                     db_blob(&row->mac, sizeof row->mac)));
    }
    return rows->len == 0 || db_change_each(txn,
                                            "INSERT INTO audit_entries (" COLUMNS
                                            ") VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
                                            &batch, error) >= 0;
}

GPtrArray *audit_rows_list(Txn *txn, const Uuid *org, const AuditFilter *filter, GError **error)
{
    static const DbRowType type = { "audit entry", read_row, (GDestroyNotify)audit_row_free };
    static const Uuid nil;
    /* A test that cannot use the index on sandboxes is kept apart from the one that can. */
    g_autofree char *sql = g_strdup_printf(
        "SELECT " COLUMNS " FROM audit_entries WHERE org = $1 AND seq > $2 AND seq < $3 AND time_us >= $4"
        " AND (sandbox = $5%s) AND (api_key = $6 OR $6 = $8) ORDER BY seq %s LIMIT $7",
        uuid_is_nil(&filter->sandbox) ? " OR $5 = $8" : "", filter->newest_first ? "DESC" : "ASC");
    return db_list(txn, &type, sql,
                   DB_ARGS(db_uuid(org), db_int(filter->after), db_int(filter->before),
                           db_int(filter->since_us), db_uuid(&filter->sandbox), db_uuid(&filter->key),
                           db_int((int64_t)filter->limit), db_uuid(&nil)),
                   error);
}

bool audit_rows_last_seq(Txn *txn, const Uuid *org, int64_t *seq, GError **error)
{
    return db_get_int(txn, "SELECT coalesce((SELECT max(seq) FROM audit_entries WHERE org = $1), 0)",
                      DB_ARGS(db_uuid(org)), seq, error);
}

bool audit_rows_limit_to_due(Txn *txn, const Uuid *org, int64_t time_us, int64_t end_bytes, int64_t *seq,
                             GError **error)
{
    return db_get_int(txn,
                      "SELECT coalesce((SELECT seq - 1 FROM audit_entries WHERE org = $1 AND seq <= $2"
                      " AND time_us > $3 AND end_bytes > $4 ORDER BY seq LIMIT 1), $2)",
                      DB_ARGS(db_uuid(org), db_int(*seq), db_int(time_us), db_int(end_bytes)), seq, error);
}

bool audit_rows_delete_through(Txn *txn, const Uuid *org, int64_t seq, GError **error)
{
    return db_exec(txn, "DELETE FROM audit_entries WHERE org = $1 AND seq <= $2",
                   DB_ARGS(db_uuid(org), db_int(seq)), error);
}

static void *read_head(DbRow *in)
{
    AuditHead *head = g_new0(AuditHead, 1);
    head->org = db_read_uuid(in);
    head->trimmed_seq = db_read_int(in);
    head->trimmed_bytes = db_read_int(in);
    head->last_seq = db_read_int(in);
    head->last_bytes = db_read_int(in);
    db_read_blob(in, &head->last_hash, sizeof head->last_hash);
    db_read_blob(in, &head->mac, sizeof head->mac);
    return head;
}

static const DbRowType head_type = { "audit log", read_head, g_free };

bool audit_head_get(Txn *txn, AuditHead *head, GError **error)
{
    g_autoptr(GPtrArray) found =
        db_list(txn, &head_type, "SELECT " HEAD_COLUMNS " FROM audit_heads WHERE org = $1",
                DB_ARGS(db_uuid(&head->org)), error);
    if (found && found->len > 0)
        *head = *(AuditHead *)found->pdata[0];
    return found != NULL;
}

bool audit_head_put(Txn *txn, const AuditHead *head, GError **error)
{
    return db_exec(txn,
                   "INSERT INTO audit_heads (" HEAD_COLUMNS ") VALUES ($1, $2, $3, $4, $5, $6, $7)"
                   " ON CONFLICT (org) DO UPDATE SET trimmed_seq = $2, trimmed_bytes = $3, last_seq = $4,"
                   " last_bytes = $5, last_hash = $6, mac = $7",
                   DB_ARGS(db_uuid(&head->org), db_int(head->trimmed_seq), db_int(head->trimmed_bytes),
                           db_int(head->last_seq), db_int(head->last_bytes),
                           db_blob(&head->last_hash, sizeof head->last_hash),
                           db_blob(&head->mac, sizeof head->mac)),
                   error);
}

GPtrArray *audit_heads_due(Txn *txn, int64_t time_us, GError **error)
{
    return db_list(txn, &head_type,
                   "SELECT " HEAD_COLUMNS " FROM audit_heads WHERE (SELECT time_us FROM audit_entries"
                   " WHERE audit_entries.org = audit_heads.org ORDER BY seq LIMIT 1) <= $1",
                   DB_ARGS(db_int(time_us)), error);
}

bool audit_head_drop_if_unused(Txn *txn, const Uuid *org, GError **error)
{
    return db_exec(txn,
                   "DELETE FROM audit_heads WHERE org = $1 AND trimmed_seq = last_seq"
                   " AND NOT EXISTS (SELECT 1 FROM organizations WHERE id = $1)",
                   DB_ARGS(db_uuid(org)), error);
}
