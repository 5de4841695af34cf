/* A writable disk: a read-only base, and a layer of the blocks that have been written over it.
 *
 * All calls may block, and are safe from any thread. They take any range of bytes, and fail with INVALID
 * for one that does not lie within the disk. A change is all or nothing: when it fails, as it does with
 * NO_SPACE on a full host disk, the old contents stay. */
#pragma once

#include "keeper/block_source.h"

typedef struct BlockMap BlockMap;

/* Takes the base, and the descriptor of an empty, unlinked file. */
BlockMap *block_map_new(BlockSource *base, int scratch_fd);
void block_map_free(BlockMap *map);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BlockMap, block_map_free)

uint64_t block_map_size(const BlockMap *map);

bool block_map_read(BlockMap *map, const Ctx *ctx, uint64_t offset, void *buffer, size_t size,
                    GError **error);
bool block_map_write(BlockMap *map, const Ctx *ctx, uint64_t offset, const void *data, size_t size,
                     GError **error);
/* Also serves as a discard: the space that the range took goes back to the host. */
bool block_map_zero(BlockMap *map, const Ctx *ctx, uint64_t offset, uint64_t size, GError **error);

/* Whole blocks that have been written, up to the end of the disk. It can be as long as the disk. */
typedef struct {
    uint64_t offset, size;
    bool zero; /* else block_map_read() gives the contents */
} BlockChange;

/* Steps to the change that follows this one. False if there is none.
 *
 *     for (BlockChange change = { 0 }; block_map_next_change(map, &change);) */
bool block_map_next_change(BlockMap *map, BlockChange *change);
