/* The store's packs, and the place of each chunk in them. Arrays free their elements. */
#pragma once

#include "catalog/catalog.h"
#include "wire/chunk.h"

#define PACK_NAME_BYTES 64

typedef struct {
    char pack[PACK_NAME_BYTES];
    uint32_t offset, size;
} ChunkPlace;

typedef struct {
    ChunkId id;
    ChunkPlace place;
    int64_t checksum; /* of the sealed bytes, for those who copy them without the key */
    int64_t stamp;    /* the latest generation of the writers that have put it */
    bool damaged;
} ChunkRow;

typedef struct {
    char name[PACK_NAME_BYTES];
    Uuid org;
    int64_t size_bytes;
    int64_t live_bytes;    /* of the chunks whose place it is */
    int64_t dead_since_us; /* when a collection first saw that to be less than its size, or 0 */
} PackRow;

bool pack_row_insert(Txn *txn, const char *name, const Uuid *org, size_t size_bytes, GError **error);
bool pack_row_exists(Txn *txn, const char *name, bool *exists, GError **error);
bool pack_row_set_dead_since(Txn *txn, const char *name, int64_t now_us, GError **error);
/* Unless it is the place of a chunk. Returns how many rows it deleted, or -1. */
int64_t pack_row_delete_empty(Txn *txn, const char *name, GError **error);
/* Of PackRow. An organization's are together. */
GPtrArray *pack_rows_list(Txn *txn, GError **error);

/* If the chunk has a row already, it takes this place and is no longer damaged. */
bool chunk_row_put(Txn *txn, const ChunkRow *row, GError **error);
/* These two leave `row` all zeros if they find none. The second passes over a damaged one. */
bool chunk_row_find(Txn *txn, const ChunkId *id, ChunkRow *row, GError **error);
bool chunk_row_stamp(Txn *txn, const ChunkId *id, int64_t generation, ChunkRow *row, GError **error);
/* These two do nothing if the chunk has left the pack. */
bool chunk_row_set_damaged(Txn *txn, const ChunkRow *row, bool damaged, GError **error);
bool chunk_row_move(Txn *txn, const ChunkRow *row, const char *to_pack, uint32_t to_offset, GError **error);
/* If it was stamped before `horizon`. Returns how many rows it deleted, or -1. */
int64_t chunk_row_forget(Txn *txn, const ChunkId *id, int64_t horizon, GError **error);
/* Of ChunkRow, in the order that they lie in. */
GPtrArray *chunk_rows_in_pack(Txn *txn, const char *pack, GError **error);
