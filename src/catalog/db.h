/* Statements, for the row files of src/catalog alone.
 *
 * Write SQL that SQLite and PostgreSQL both run unchanged, with the parameters $1, $2 and so on. Its text
 * is the key of a cache of prepared statements, so values never go in it. Columns are BIGINT, TEXT or BYTEA;
 * a Uuid is 16 bytes. A statement that breaks a unique constraint fails with EXISTS, one that refers to a
 * missing row with NOT_FOUND, and one that meets a full disk with NO_SPACE. After any failed statement the
 * transaction can only be freed.
 *
 *     db_exec(txn, "UPDATE sandboxes SET name = $2 WHERE id = $1", DB_ARGS(db_uuid(id), db_text(name)),
 * error)
 */
#pragma once

#include "catalog/catalog.h"

#include <jansson.h>

typedef enum {
    DB_NULL,
    DB_INT,
    DB_TEXT,
    DB_BLOB,
} DbType;

/* Borrows what it points to. */
typedef struct {
    DbType type;
    int64_t number;
    const void *data;
    size_t size;
    DbType null_of; /* what a NULL stands in for */
} DbValue;

DbValue db_int(int64_t number);
/* For these four, a NULL pointer is SQL's NULL. */
DbValue db_text(const char *text);
DbValue db_blob(const void *data, size_t size);
DbValue db_bytes(GBytes *bytes);
DbValue db_uuid(const Uuid *id);

typedef struct {
    const DbValue *values;
    size_t count;
} DbArgs;

#define DB_ARGS(...)                                                                                         \
    ((DbArgs){ (const DbValue[]){ __VA_ARGS__ }, sizeof((const DbValue[]){ __VA_ARGS__ }) / sizeof(DbValue) })
#define DB_NO_ARGS ((DbArgs){ 0 })

/* One row of a result. Each call takes the next column, so make each a statement of its own: C does not
 * order the parts of an initializer. A column of the wrong type reads as zero or NULL, and makes the query
 * fail with CORRUPT. */
typedef struct DbRow DbRow;

int64_t db_read_int(DbRow *row);
Uuid db_read_uuid(DbRow *row);
/* A blob of exactly this size. */
void db_read_blob(DbRow *row, void *out, size_t size);
/* The index of the column's text in `names`, which ends with NULL. */
int db_read_name(DbRow *row, const char *const *names);
/* These three give the caller a copy, or NULL for SQL's NULL. */
char *db_read_text(DbRow *row);
GBytes *db_read_bytes(DbRow *row);
json_t *db_read_json(DbRow *row);

/* How the rows of a query become structs. */
typedef struct {
    const char *noun; /* for messages: "sandbox" */
    void *(*read)(DbRow *row);
    GDestroyNotify free;
} DbRowType;

bool db_exec(Txn *txn, const char *sql, DbArgs args, GError **error);
/* The same, but says how many rows it changed; -1 on failure. */
int64_t db_change(Txn *txn, const char *sql, DbArgs args, GError **error);
/* For a query of one integer, such as a count. */
bool db_get_int(Txn *txn, const char *sql, DbArgs args, int64_t *number, GError **error);
/* The first row. If there is none, fails with NOT_FOUND: "NOUN NAME does not exist". */
void *db_get(Txn *txn, const DbRowType *type, const char *name, const char *sql, DbArgs args, GError **error);
/* Every row, in an array that frees its elements. */
GPtrArray *db_list(Txn *txn, const DbRowType *type, const char *sql, DbArgs args, GError **error);

/* The arguments for several runs of one statement, which then take one round trip. Starts as
 * `g_auto(DbBatch) batch = { 0 };`, and borrows what the values point to. */
typedef struct {
    GArray *values;
    size_t times;
} DbBatch;

void db_batch_add(DbBatch *batch, DbArgs args);
void db_batch_clear(DbBatch *batch);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(DbBatch, db_batch_clear)

/* As db_change() and db_list(), for all the runs together. */
int64_t db_change_each(Txn *txn, const char *sql, const DbBatch *batch, GError **error);
GPtrArray *db_list_each(Txn *txn, const DbRowType *type, const char *sql, const DbBatch *batch,
                        GError **error);
