/* A pack is deleted only after a durable commit in which the catalog does not name it. Otherwise a power cut
 * could bring back rows that point into it. */
#include "store/collection.h"

#include "catalog/writers.h"
#include "store/pairing.h"

static Txn *begin(Collection *collection, TxnMode mode, GError **error)
{
    return ctx_check(collection->ctx, error)
               ? txn_begin(collection->store->catalog, collection->ctx, mode, error)
               : NULL;
}

GPtrArray *collection_list_packs(Collection *collection, GError **error)
{
    g_autoptr(Txn) txn = begin(collection, TXN_READ, error);
    return txn ? pack_rows_list(txn, error) : NULL;
}

GPtrArray *collection_list_chunks(Collection *collection, const PackRow *pack, GError **error)
{
    g_autoptr(Txn) txn = begin(collection, TXN_READ, error);
    return txn ? chunk_rows_in_pack(txn, pack->name, error) : NULL;
}

static bool commit_and_delete(Collection *collection, Txn *durable, const GPtrArray *names, GError **error)
{
    if (!txn_commit(durable, error))
        return false;
    Objects *objects = collection->store->objects;
    for (guint i = 0; i < names->len; i++) {
        int64_t size = objects->size(objects, collection->ctx, names->pdata[i], NULL);
        if (!objects->remove(objects, collection->ctx, names->pdata[i], error))
            return false;
        if (collection->store->cache)
            pack_cache_drop(collection->store->cache, names->pdata[i]);
        collection->report->packs_removed++;
        collection->deleted_bytes += (uint64_t)MAX(size, 0);
    }
    return true;
}

bool collection_delete_empty(Collection *collection, GPtrArray *packs, GError **error)
{
    if (packs->len == 0)
        return true;
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    g_autoptr(Txn) txn = begin(collection, TXN_DURABLE, error);
    for (guint i = 0; txn && i < packs->len; i++) {
        PackRow *pack = packs->pdata[i];
        int64_t deleted = pack_row_delete_empty(txn, pack->name, error);
        if (deleted < 0)
            return false;
        if (deleted > 0)
            g_ptr_array_add(names, pack->name);
    }
    g_ptr_array_set_size(packs, 0);
    return txn && commit_and_delete(collection, txn, names, error);
}

/* The order matters. A pack that was listed, and whose writer then had no row, can no longer be recorded; so
 * if it is not recorded after that, it never will be. */
static GPtrArray *find_strays(Collection *collection, GError **error)
{
    Objects *objects = collection->store->objects;
    g_autoptr(GPtrArray) names = objects->list(objects, collection->ctx, error);
    if (!names || !pairing_check(collection->store->catalog, collection->ctx, names, error))
        return NULL;
    g_autoptr(Txn) txn = begin(collection, TXN_READ, error);
    g_autoptr(GPtrArray) writers = txn ? writer_rows_list(txn, NULL, error) : NULL;
    if (!writers)
        return NULL;

    for (guint i = names->len; i-- > 0;) {
        Uuid writer;
        bool keep = !pack_name_parse(names->pdata[i], &writer) ||
                    g_ptr_array_find_with_equal_func(writers, &writer, uuid_equal, NULL);
        if (!keep && !pack_row_exists(txn, names->pdata[i], &keep, error))
            return NULL;
        if (keep)
            g_ptr_array_remove_index_fast(names, i);
    }
    return g_steal_pointer(&names);
}

bool collection_delete_strays(Collection *collection, GError **error)
{
    g_autoptr(GPtrArray) strays = find_strays(collection, error);
    if (!strays || strays->len == 0)
        return strays != NULL;
    g_autoptr(Txn) txn = begin(collection, TXN_DURABLE, error);
    return txn && commit_and_delete(collection, txn, strays, error);
}
