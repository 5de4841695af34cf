/* Transactions, and the pools of connections that they run on. */
#include "catalog/driver.h"

#include "base/cleanup.h"

typedef struct {
    Latch *served;
    DbConnection *connection;
} Waiter;

typedef struct {
    pthread_mutex_t lock;
    GQueue idle;    /* of DbConnection; the one used last, whose cache is warmest, comes first */
    GQueue waiters; /* of Waiter */
} Pool;

struct Catalog {
    Pool readers, writers;
    GDestroyNotify stop;
    void *stop_data;
};

Catalog *catalog_new(GDestroyNotify stop, void *data)
{
    Catalog *catalog = g_new(Catalog, 1);
    *catalog = (Catalog){ .stop = stop, .stop_data = data };
    pthread_mutex_init(&catalog->readers.lock, NULL);
    pthread_mutex_init(&catalog->writers.lock, NULL);
    return catalog;
}

static void pool_clear(Pool *pool)
{
    for (DbConnection *connection; (connection = g_queue_pop_head(&pool->idle));)
        connection->driver->close(connection);
    pthread_mutex_destroy(&pool->lock);
}

void catalog_close(Catalog *catalog)
{
    catalog->stop(catalog->stop_data);
    pool_clear(&catalog->readers);
    pool_clear(&catalog->writers);
    g_free(catalog);
}

static Pool *pool_for(Catalog *catalog, TxnMode mode)
{
    return mode == TXN_READ ? &catalog->readers : &catalog->writers;
}

DbConnection *catalog_take_connection(Catalog *catalog, const Ctx *ctx, TxnMode mode, GError **error)
{
    Pool *pool = pool_for(catalog, mode);
    Waiter waiter = { 0 };
    {
        hold_lock(&pool->lock);
        if (pool->idle.length > 0)
            return g_queue_pop_head(&pool->idle);
        waiter.served = latch_new();
        g_queue_push_tail(&pool->waiters, &waiter);
    }

    g_autoptr(GError) ended = NULL;
    ctx_wait_latch(ctx, waiter.served, &ended);

    hold_lock(&pool->lock);
    latch_unref(waiter.served);
    if (!waiter.connection) {
        g_queue_remove(&pool->waiters, &waiter);
        fail_with(error, ended);
    }
    return waiter.connection;
}

void catalog_put_connection(Catalog *catalog, DbConnection *connection, TxnMode mode)
{
    Pool *pool = pool_for(catalog, mode);
    hold_lock(&pool->lock);
    Waiter *waiter = g_queue_pop_head(&pool->waiters);
    if (waiter) {
        waiter->connection = connection;
        latch_fire(waiter->served, NULL);
    } else {
        g_queue_push_head(&pool->idle, connection);
    }
}

Txn *txn_begin(Catalog *catalog, const Ctx *ctx, TxnMode mode, GError **error)
{
    DbConnection *connection = catalog_take_connection(catalog, ctx, mode, error);
    if (!connection)
        return NULL;
    g_autoptr(Txn) txn = g_new(Txn, 1);
    *txn = (Txn){ catalog, mode, connection };
    return connection->driver->begin(connection, mode, error) ? g_steal_pointer(&txn) : NULL;
}

static void txn_end(Txn *txn, bool committed)
{
    if (!committed)
        txn->connection->driver->rollback(txn->connection);
    catalog_put_connection(txn->catalog, g_steal_pointer(&txn->connection), txn->mode);
}

bool txn_commit(Txn *txn, GError **error)
{
    bool committed = txn->connection->driver->commit(txn->connection, error);
    txn_end(txn, committed);
    return committed;
}

void txn_free(Txn *txn)
{
    if (txn->connection)
        txn_end(txn, false);
    g_free(txn);
}
