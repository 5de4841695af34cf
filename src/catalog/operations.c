#include "catalog/operations.h"

#include "catalog/db.h"

#define SELECT_OPERATION                                                                                     \
    "SELECT id, org, sandbox, kind, created_us, state, node, error_code, error_field, error_message,"        \
    " sealed_message, result, updated_us, started_us, completed_us FROM operations"

const char *const operation_kind_names[] = {
    "create_sandbox", "delete_sandbox",     "update_sandbox", "pause_sandbox",    "suspend_sandbox",
    "wake_sandbox",   "checkpoint_sandbox", "fork_sandbox",   "rollback_sandbox", NULL,
};
const char *const operation_state_names[] = { "queued", "running", "succeeded", "failed", "canceled", NULL };

OperationRow *operation_row_copy(const OperationRow *row)
{
    OperationRow *copy = g_memdup2(row, sizeof *row);
    copy->node = g_strdup(row->node);
    copy->progress = g_strdup(row->progress);
    copy->failure = row->failure ? g_error_copy(row->failure) : NULL;
    copy->sealed_message = row->sealed_message ? g_bytes_ref(row->sealed_message) : NULL;
    copy->result = json_incref(row->result);
    copy->ended = row->ended ? latch_ref(row->ended) : NULL;
    return copy;
}

void operation_row_free(OperationRow *row)
{
    g_free(row->node);
    g_free(row->progress);
    g_clear_error(&row->failure);
    g_bytes_unref(row->sealed_message);
    json_decref(row->result);
    g_clear_pointer(&row->ended, latch_unref);
    g_free(row);
}

static GError *read_failure(DbRow *in)
{
    BerthError code = db_read_name(in, error_code_names);
    g_autofree char *field = db_read_text(in);
    g_autofree char *message = db_read_text(in);
    GError *failure = NULL;
    if (message)
        fail_field(&failure, code, field, "%s", message);
    return failure;
}

static void *read_operation(DbRow *in)
{
    OperationRow *row = g_new0(OperationRow, 1);
    row->id = db_read_uuid(in);
    row->org = db_read_uuid(in);
    row->sandbox = db_read_uuid(in);
    row->kind = db_read_name(in, operation_kind_names);
    row->created_us = db_read_int(in);
    row->state = db_read_name(in, operation_state_names);
    row->node = db_read_text(in);
    row->failure = read_failure(in);
    row->sealed_message = db_read_bytes(in);
    row->result = db_read_json(in);
    row->updated_us = db_read_int(in);
    row->started_us = db_read_int(in);
    row->completed_us = db_read_int(in);
    return row;
}

static const DbRowType operation_type = { "operation", read_operation, (GDestroyNotify)operation_row_free };

bool operation_row_put(Txn *txn, const OperationRow *row, GError **error)
{
    const GError *failure = row->failure;
    g_autofree char *result = row->result ? json_dumps(row->result, JSON_COMPACT) : NULL;
    return db_exec(
        txn,
        "INSERT INTO operations (id, org, sandbox, kind, created_us, state, node, error_code,"
        " error_field, error_message, result, updated_us, started_us, completed_us, sealed_message)"
        " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)"
        " ON CONFLICT (id) DO UPDATE SET state = $6, node = $7, error_code = $8, error_field = $9,"
        " error_message = $10, result = $11, updated_us = $12, started_us = $13, completed_us = $14,"
        " sealed_message = $15",
        DB_ARGS(db_uuid(&row->id), db_uuid(&row->org), db_uuid(&row->sandbox),
                db_text(operation_kind_names[row->kind]), db_int(row->created_us),
                db_text(operation_state_names[row->state]), db_text(row->node),
                db_text(error_code_names[failure ? error_code(failure) : BERTH_ERROR_INTERNAL]),
                db_text(failure ? error_field(failure) : NULL), db_text(failure ? failure->message : NULL),
                db_text(result), db_int(row->updated_us), db_int(row->started_us), db_int(row->completed_us),
                db_bytes(row->sealed_message)),
        error);
}

OperationRow *operation_row_get(Txn *txn, const Uuid *org, const Uuid *id, GError **error)
{
    IdText name = id_format(ID_OPERATION, id);
    return db_get(txn, &operation_type, name.text, SELECT_OPERATION " WHERE id = $1 AND org = $2",
                  DB_ARGS(db_uuid(id), db_uuid(org)), error);
}

GPtrArray *operation_rows_unfinished(Txn *txn, const char *node, GError **error)
{
    return db_list(txn, &operation_type, SELECT_OPERATION " WHERE completed_us = 0 AND node = $1",
                   DB_ARGS(db_text(node)), error);
}

int64_t operation_rows_expire(Txn *txn, int64_t before_us, size_t limit, GError **error)
{
    return db_change(txn,
                     "DELETE FROM operations WHERE id IN"
                     " (SELECT id FROM operations WHERE completed_us > 0 AND completed_us < $1 LIMIT $2)",
                     DB_ARGS(db_int(before_us), db_int((int64_t)limit)), error);
}
