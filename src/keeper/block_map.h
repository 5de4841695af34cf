/* A writable disk: a read-only base, and layers of the blocks that have been written over it.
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

/* A guest's filesystem does not survive failed writes. From here on a full host disk fails none: up to
 * `spill_bytes` are kept in memory, and then a write waits for space, for as long as its Ctx lets it. */
void block_map_outlast_full_disk(BlockMap *map, size_t spill_bytes);
/* Whether a write is waiting for space. */
bool block_map_is_stalled(const BlockMap *map);

/* The host's disk also counts as full when it has less than this free, or a twentieth of its size if that is
 * less. */
void block_map_spare_host_disk(BlockMap *map, uint64_t reserve_bytes);

/* Before it is served. Reads, writes and discards then wait for these rates, of which 0 is none. */
void block_map_limit_rates(BlockMap *map, uint64_t bytes_per_second, uint64_t requests_per_second);
/* While it is hurried they are charged for, but do not wait: a VMM cannot pause until they have finished. */
void block_map_hurry(BlockMap *map, bool hurried);

/* Sets aside all that has changed since the last block_map_settle(), as it is now. It copies no block. The
 * calls from here on are for one thread at a time, and may run beside those above. */
void block_map_freeze(BlockMap *map);
/* What was frozen has been saved, and is left out of the next freeze. */
void block_map_settle(BlockMap *map);

/* Whole frozen blocks. It can be as long as the disk. */
typedef struct {
    uint64_t offset, size;
    bool zero; /* else block_map_read_frozen() gives the contents */
} BlockChange;

/* Steps to the frozen change that follows this one. False if there is none.
 *
 *     for (BlockChange change = { 0 }; block_map_next_change(map, &change);) */
bool block_map_next_change(BlockMap *map, BlockChange *change);
/* Whole blocks within one change. */
bool block_map_read_frozen(BlockMap *map, uint64_t offset, void *buffer, size_t size, GError **error);
