/* What a database gives the catalog: connections that run transactions and statements. */
#pragma once

#include "catalog/db.h"

typedef struct DbConnection DbConnection;

/* The columns live until it returns. False stops the statement, which then fails. */
typedef bool DbVisitor(void *data, const DbValue *columns, size_t count, GError **error);

/* One thread at a time uses a connection. */
typedef struct {
    bool (*begin)(DbConnection *connection, TxnMode mode, GError **error);
    bool (*commit)(DbConnection *connection, GError **error);
    /* Also follows a `begin` or a `commit` that has failed. */
    void (*rollback)(DbConnection *connection);
    /* Gives each row of the result to `visit`, unless that is NULL. Returns how many rows an INSERT, UPDATE
     * or DELETE changed, or -1 on failure. */
    int64_t (*run)(DbConnection *connection, const char *sql, DbArgs args, DbVisitor *visit, void *data,
                   GError **error);
    void (*close)(DbConnection *connection);
} DbDriver;

struct DbConnection {
    const DbDriver *driver;
};

struct Txn {
    Catalog *catalog;
    TxnMode mode;
    DbConnection *connection; /* NULL once it has ended */
};

/* With no connections yet. catalog_close() calls `stop(data)` before it closes them. */
Catalog *catalog_new(GDestroyNotify stop, void *data);
/* Waits, first come first served, for an idle connection that suits the mode. */
DbConnection *catalog_take_connection(Catalog *catalog, const Ctx *ctx, TxnMode mode, GError **error);
/* Gives back one that was taken for this mode, or adds a new one. */
void catalog_put_connection(Catalog *catalog, DbConnection *connection, TxnMode mode);

/* Brings the schema up to date. Fails with UNSUPPORTED if a newer Berth wrote it. */
bool schema_migrate(Catalog *catalog, GError **error);
