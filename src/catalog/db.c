#include "catalog/db.h"

#include "catalog/driver.h"

#include <string.h>

struct DbRow {
    const DbValue *columns;
    size_t count, next;
    size_t damaged_column; /* from 1; 0 while all is well */
};

DbValue db_int(int64_t number)
{
    return (DbValue){ .type = DB_INT, .number = number };
}

DbValue db_text(const char *text)
{
    return text ? (DbValue){ .type = DB_TEXT, .data = text, .size = strlen(text) }
                : (DbValue){ .null_of = DB_TEXT };
}

DbValue db_blob(const void *data, size_t size)
{
    return data ? (DbValue){ .type = DB_BLOB, .data = data, .size = size } : (DbValue){ .null_of = DB_BLOB };
}

DbValue db_bytes(GBytes *bytes)
{
    if (!bytes)
        return db_blob(NULL, 0);
    size_t size;
    const void *data = g_bytes_get_data(bytes, &size);
    return db_blob(data ? data : "", size);
}

DbValue db_uuid(const Uuid *id)
{
    return db_blob(id, sizeof *id);
}

/* Unless `acceptable`, marks the column that was taken last as damaged. */
static bool require(DbRow *row, bool acceptable)
{
    if (!acceptable && !row->damaged_column)
        row->damaged_column = row->next;
    return acceptable;
}

/* The next column, or NULL if that is SQL's NULL or of another type. */
static const DbValue *take(DbRow *row, DbType type)
{
    g_assert(row->next < row->count);
    const DbValue *value = &row->columns[row->next++];
    return value->type != DB_NULL && require(row, value->type == type) ? value : NULL;
}

int64_t db_read_int(DbRow *row)
{
    const DbValue *value = take(row, DB_INT);
    return require(row, value) ? value->number : 0;
}

void db_read_blob(DbRow *row, void *out, size_t size)
{
    const DbValue *value = take(row, DB_BLOB);
    if (require(row, value && value->size == size))
        memcpy(out, value->data, size);
    else
        memset(out, 0, size);
}

Uuid db_read_uuid(DbRow *row)
{
    Uuid id;
    db_read_blob(row, &id, sizeof id);
    return id;
}

int db_read_name(DbRow *row, const char *const *names)
{
    const DbValue *value = take(row, DB_TEXT);
    for (int i = 0; value && names[i]; i++)
        if (strlen(names[i]) == value->size && memcmp(names[i], value->data, value->size) == 0)
            return i;
    require(row, false);
    return 0;
}

char *db_read_text(DbRow *row)
{
    const DbValue *value = take(row, DB_TEXT);
    return value ? g_strndup(value->data, value->size) : NULL;
}

GBytes *db_read_bytes(DbRow *row)
{
    const DbValue *value = take(row, DB_BLOB);
    return value ? g_bytes_new(value->data, value->size) : NULL;
}

json_t *db_read_json(DbRow *row)
{
    const DbValue *value = take(row, DB_TEXT);
    if (!value)
        return NULL;
    json_t *json = json_loadb(value->data, value->size, JSON_ALLOW_NUL, NULL);
    require(row, json);
    return json;
}

int64_t db_run(Txn *txn, const DbStatement *statement, GError **error)
{
    g_assert(txn->connection);
    return statement->times > 0 ? txn->connection->driver->run(txn, statement, error) : 0;
}

void db_batch_add(DbBatch *batch, DbArgs args)
{
    if (!batch->values)
        batch->values = g_array_new(false, false, sizeof(DbValue));
    g_array_append_vals(batch->values, args.values, (guint)args.count);
    batch->times++;
}

void db_batch_clear(DbBatch *batch)
{
    g_clear_pointer(&batch->values, g_array_unref);
    batch->times = 0;
}

static DbStatement statement_for(const char *sql, const DbBatch *batch)
{
    if (batch->times == 0)
        return (DbStatement){ sql };
    DbArgs first = { &g_array_index(batch->values, DbValue, 0), batch->values->len / batch->times };
    return (DbStatement){ sql, first, batch->times };
}

int64_t db_change_each(Txn *txn, const char *sql, const DbBatch *batch, GError **error)
{
    DbStatement statement = statement_for(sql, batch);
    return db_run(txn, &statement, error);
}

int64_t db_change(Txn *txn, const char *sql, DbArgs args, GError **error)
{
    return db_run(txn, &(DbStatement){ sql, args, 1 }, error);
}

bool db_exec(Txn *txn, const char *sql, DbArgs args, GError **error)
{
    return db_change(txn, sql, args, error) >= 0;
}

typedef struct {
    const DbRowType *type;
    GPtrArray *rows;
} Collector;

static bool collect(void *data, const DbValue *columns, size_t count, GError **error)
{
    Collector *collector = data;
    DbRow row = { .columns = columns, .count = count };
    g_ptr_array_add(collector->rows, collector->type->read(&row));
    return !row.damaged_column ||
           fail(error, BERTH_ERROR_CORRUPT, "the catalog holds a damaged %s (column %zu)",
                collector->type->noun, row.damaged_column);
}

static GPtrArray *list(Txn *txn, const DbRowType *type, DbStatement statement, GError **error)
{
    g_autoptr(GPtrArray) rows = g_ptr_array_new_with_free_func(type->free);
    Collector collector = { type, rows };
    statement.visit = collect;
    statement.data = &collector;
    return db_run(txn, &statement, error) >= 0 ? g_steal_pointer(&rows) : NULL;
}

GPtrArray *db_list(Txn *txn, const DbRowType *type, const char *sql, DbArgs args, GError **error)
{
    return list(txn, type, (DbStatement){ sql, args, 1 }, error);
}

GPtrArray *db_list_each(Txn *txn, const DbRowType *type, const char *sql, const DbBatch *batch,
                        GError **error)
{
    return list(txn, type, statement_for(sql, batch), error);
}

void *db_get(Txn *txn, const DbRowType *type, const char *name, const char *sql, DbArgs args, GError **error)
{
    g_autoptr(GPtrArray) rows = db_list(txn, type, sql, args, error);
    if (!rows)
        return NULL;
    if (rows->len == 0)
        return fail_null(error, BERTH_ERROR_NOT_FOUND, "%s %s does not exist", type->noun, name);
    return g_ptr_array_steal_index(rows, 0);
}

static void *read_number(DbRow *row)
{
    int64_t number = db_read_int(row);
    return g_memdup2(&number, sizeof number);
}

bool db_get_int(Txn *txn, const char *sql, DbArgs args, int64_t *number, GError **error)
{
    static const DbRowType type = { "number", read_number, g_free };
    g_autofree int64_t *found = db_get(txn, &type, "that was asked for", sql, args, error);
    if (found)
        *number = *found;
    return found;
}
