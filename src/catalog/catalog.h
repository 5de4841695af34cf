/* The catalog: every row that the server keeps. The other headers here each cover one table.
 *
 * All calls block, and are safe from any thread. Times are microseconds since the Unix epoch. A row of
 * another organization is NOT_FOUND, like one that does not exist. */
#pragma once

#include "base/ctx.h"
#include "base/uuid.h"

typedef struct Catalog Catalog;

/* Creates or migrates the schema. Fails with UNSUPPORTED if a newer Berth wrote it. */
Catalog *catalog_open_sqlite(const char *path, GError **error);
void catalog_close(Catalog *catalog);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Catalog, catalog_close)

/* Every row call takes a transaction. Freeing one that was not committed rolls it back. Keep it short, and
 * wait for nothing else while it is open. */
typedef struct Txn Txn;

typedef enum {
    TXN_READ,
    TXN_WRITE,   /* survives a kill of any process; a power cut may lose it, with the guests it describes */
    TXN_DURABLE, /* survives a power cut, as do all commits before it */
} TxnMode;

Txn *txn_begin(Catalog *catalog, const Ctx *ctx, TxnMode mode, GError **error);
bool txn_commit(Txn *txn, GError **error);
void txn_free(Txn *txn);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Txn, txn_free)

/* Where a list, newest first, goes on: just after the row with these values. */
typedef struct {
    int64_t created_us;
    Uuid id;
} ListPosition;
