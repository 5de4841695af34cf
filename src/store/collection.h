/* The steps of one collection. */
#pragma once

#include "store/collect.h"
#include "store/pack.h"

typedef struct {
    Store *store;
    const Ctx *ctx;
    Uuid id;         /* of its row among the writers */
    int64_t horizon; /* no unfinished writer is of an earlier generation */
    CollectReport *report;
    uint64_t deleted_bytes, written_bytes;
} Collection;

/* Each in a transaction of its own: arrays of PackRow, and of ChunkRow. */
GPtrArray *collection_list_packs(Collection *collection, GError **error);
GPtrArray *collection_list_chunks(Collection *collection, const PackRow *pack, GError **error);

/* Deletes those of an array of PackRow that are empty by now, and clears the array. */
bool collection_delete_empty(Collection *collection, GPtrArray *packs, GError **error);
/* Deletes the packs that the catalog does not name, and never will. */
bool collection_delete_strays(Collection *collection, GError **error);
/* Copies the live chunks out of the packs that are due, and deletes those. */
bool collection_repack(Collection *collection, int64_t linger_ms, GError **error);
