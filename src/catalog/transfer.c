/* It asks SQLite for the tables and their columns, so it needs no change when the schema does. */
#include "catalog/transfer.h"

#include "base/io.h"
#include "catalog/driver.h"

#define BATCH_ROWS 500
#define BATCH_BYTES (8 * MIB)

typedef struct {
    char *name;
    DbType type;
} Column;

static void column_free(void *column)
{
    g_free(((Column *)column)->name);
    g_free(column);
}

static void *read_column(DbRow *row)
{
    static const char *const types[] = { "BIGINT", "TEXT", "BYTEA", NULL };
    Column *column = g_new(Column, 1);
    column->name = db_read_text(row);
    column->type = (DbType[]){ DB_INT, DB_TEXT, DB_BLOB }[db_read_name(row, types)];
    return column;
}

static void *read_name(DbRow *row)
{
    return db_read_text(row);
}

/* The rows of one table that have been read and not yet written. */
typedef struct {
    Txn *to;
    const GPtrArray *columns;
    const char *insert_sql;
    DbBatch batch;
    GPtrArray *copies;
    size_t bytes;
    int64_t *written;
} Load;

static bool unload(Load *load, GError **error)
{
    bool written = db_change_each(load->to, load->insert_sql, &load->batch, error) >= 0;
    *load->written += (int64_t)load->batch.times;
    db_batch_clear(&load->batch);
    g_ptr_array_set_size(load->copies, 0);
    load->bytes = 0;
    return written;
}

static bool take_row(void *data, const DbValue *given, size_t count, GError **error)
{
    Load *load = data;
    g_autofree DbValue *values = g_memdup2(given, count * sizeof *given);
    for (size_t i = 0; i < count; i++) {
        values[i].null_of = ((const Column *)load->columns->pdata[i])->type;
        void *copy = values[i].size ? g_memdup2(values[i].data, values[i].size) : g_strdup("");
        g_ptr_array_add(load->copies, copy);
        values[i].data = copy;
        load->bytes += values[i].size;
    }
    db_batch_add(&load->batch, (DbArgs){ values, count });
    return (load->batch.times < BATCH_ROWS && load->bytes < BATCH_BYTES) || unload(load, error);
}

/* The names are the schema's own, and need no quoting. */
static bool copy_table(Txn *from, Txn *to, const char *table, int64_t *written, GError **error)
{
    static const DbRowType type = { "column", read_column, column_free };
    g_autoptr(GPtrArray) columns =
        db_list(from, &type, "SELECT name, type FROM pragma_table_info($1)", DB_ARGS(db_text(table)), error);
    if (!columns)
        return false;
    g_autoptr(GString) names = g_string_new(NULL), places = g_string_new(NULL);
    for (guint i = 0; i < columns->len; i++) {
        g_string_append_printf(names, "%s%s", i ? ", " : "", ((Column *)columns->pdata[i])->name);
        g_string_append_printf(places, "%s$%u", i ? ", " : "", i + 1);
    }
    g_autofree char *clear_sql = g_strdup_printf("DELETE FROM %s", table);
    g_autofree char *select_sql = g_strdup_printf("SELECT %s FROM %s", names->str, table);
    g_autofree char *insert_sql =
        g_strdup_printf("INSERT INTO %s (%s) VALUES (%s)", table, names->str, places->str);
    g_autoptr(GPtrArray) copies = g_ptr_array_new_with_free_func(g_free);
    Load load = { to, columns, insert_sql, .copies = copies, .written = written };
    bool copied = db_exec(to, clear_sql, DB_NO_ARGS, error) &&
                  db_run(from, &(DbStatement){ select_sql, DB_NO_ARGS, 1, take_row, &load }, error) >= 0 &&
                  unload(&load, error);
    db_batch_clear(&load.batch);
    return copied || fail_prefix(error, "the table %s", table);
}

bool catalog_check_unused(Txn *txn, GError **error)
{
    int64_t count;
    return db_get_int(txn, "SELECT count(*) FROM organizations", DB_NO_ARGS, &count, error) &&
           (count == 0 ||
            fail(error, BERTH_ERROR_EXISTS, "that database already holds a catalog; give an empty one"));
}

int64_t catalog_transfer(Catalog *from, Catalog *to, const Ctx *ctx, GError **error)
{
    /* In the order of their creation, in which each comes after those that it refers to. */
    static const char tables_sql[] =
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY rowid";
    static const DbRowType type = { "table", read_name, g_free };
    g_autoptr(Txn) reader = txn_begin(from, ctx, TXN_READ, error);
    g_autoptr(GPtrArray) tables = reader ? db_list(reader, &type, tables_sql, DB_NO_ARGS, error) : NULL;
    g_autoptr(Txn) writer = tables ? txn_begin(to, ctx, TXN_DURABLE, error) : NULL;
    if (!writer || !catalog_check_unused(writer, error))
        return -1;
    int64_t written = 0;
    for (guint i = 0; i < tables->len; i++)
        if (!copy_table(reader, writer, tables->pdata[i], &written, error))
            return -1;
    return txn_commit(writer, error) ? written : -1;
}
