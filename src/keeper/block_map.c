/* No slot is overwritten while a block is in it. A change first stores its blocks in free slots, which can
 * fail, and only then points the layer at them and frees the old ones, which cannot. */
#include "keeper/block_map.h"

#include "base/cleanup.h"
#include "base/io.h"
#include "keeper/block_layer.h"

#include <inttypes.h>
#include <string.h>

struct BlockMap {
    BlockSource *base;
    /* Held while the scratch file is read or written, so that a slot is not reused under a reader. Never
     * held while the base is read, which can take any time. */
    pthread_mutex_t lock;
    BlockLayer *layer;
    Scratch *scratch;
};

BlockMap *block_map_new(BlockSource *base, int scratch_fd)
{
    BlockMap *map = g_new(BlockMap, 1);
    *map = (BlockMap){ .base = base, .layer = block_layer_new(), .scratch = scratch_new(scratch_fd) };
    pthread_mutex_init(&map->lock, NULL);
    return map;
}

void block_map_free(BlockMap *map)
{
    block_source_free(map->base);
    block_layer_free(map->layer);
    scratch_free(map->scratch);
    pthread_mutex_destroy(&map->lock);
    g_free(map);
}

uint64_t block_map_size(const BlockMap *map)
{
    return map->base->size_bytes;
}

static uint64_t blocks_in(uint64_t size)
{
    return (size + BLOCK_BYTES - 1) / BLOCK_BYTES;
}

static bool check_range(const BlockMap *map, uint64_t offset, uint64_t size, GError **error)
{
    uint64_t disk_bytes = block_map_size(map);
    return (offset <= disk_bytes && size <= disk_bytes - offset) ||
           fail(error, BERTH_ERROR_INVALID, "%" PRIu64 " bytes at %" PRIu64 " lie outside the disk", size,
                offset);
}

/* A range is cut into whole blocks, and the part of a block that may lie at either end. */
typedef struct {
    uint64_t head, middle, tail;
} Cut;

static Cut cut_range(uint64_t offset, uint64_t size)
{
    uint64_t head = MIN(size, -offset % BLOCK_BYTES), tail = (size - head) % BLOCK_BYTES;
    return (Cut){ head, size - head - tail, tail };
}

/* With the lock held. Leaves `out` alone if the run is unchanged. */
static bool load_run(BlockMap *map, BlockRun run, uint8_t *out, GError **error)
{
    if (run.kind == BLOCK_ZERO)
        memset(out, 0, run.count * BLOCK_BYTES);
    return run.kind != BLOCK_STORED || scratch_load(map->scratch, run.slot, (uint32_t)run.count, out, error);
}

static bool read_blocks(BlockMap *map, const Ctx *ctx, uint64_t block, uint64_t count, uint8_t *out,
                        GError **error)
{
    for (uint64_t end = block + count; block < end;) {
        BlockRun run;
        {
            hold_lock(&map->lock);
            run = block_layer_get(map->layer, block, end);
            if (!load_run(map, run, out, error))
                return false;
        }
        uint64_t offset = block * BLOCK_BYTES, size = run.count * BLOCK_BYTES;
        if (run.kind == BLOCK_UNCHANGED) {
            /* The disk may end within its last block. */
            uint64_t present = MIN(size, block_map_size(map) - offset);
            memset(out + present, 0, size - present);
            if (!map->base->read(map->base, ctx, offset, out, present, error))
                return false;
        }
        block += run.count;
        out += size;
    }
    return true;
}

static bool read_part(BlockMap *map, const Ctx *ctx, uint64_t offset, size_t size, uint8_t *out,
                      GError **error)
{
    if (size == 0)
        return true;
    uint8_t block[BLOCK_BYTES];
    if (!read_blocks(map, ctx, offset / BLOCK_BYTES, 1, block, error))
        return false;
    memcpy(out, block + offset % BLOCK_BYTES, size);
    return true;
}

bool block_map_read(BlockMap *map, const Ctx *ctx, uint64_t offset, void *buffer, size_t size, GError **error)
{
    Cut cut = cut_range(offset, size);
    uint8_t *out = buffer;
    return check_range(map, offset, size, error) && read_part(map, ctx, offset, cut.head, out, error) &&
           read_blocks(map, ctx, blocks_in(offset), cut.middle / BLOCK_BYTES, out + cut.head, error) &&
           read_part(map, ctx, offset + size - cut.tail, cut.tail, out + size - cut.tail, error);
}

/* Stores blocks, or zeros if `data` is NULL, and appends their runs to `staged`. */
static bool stage_blocks(BlockMap *map, GArray *staged, uint64_t block, uint64_t count, const uint8_t *data,
                         GError **error)
{
    for (uint64_t done = 0; done < count;) {
        const uint8_t *next = data ? data + done * BLOCK_BYTES : NULL;
        bool zero = !data || bytes_are_zero(next, BLOCK_BYTES);
        uint64_t alike = data ? 1 : count;
        while (done + alike < count && bytes_are_zero(next + alike * BLOCK_BYTES, BLOCK_BYTES) == zero)
            alike++;

        for (uint64_t end = done + alike; done < end;) {
            BlockRun run = { block + done, end - done, zero ? BLOCK_ZERO : BLOCK_STORED };
            if (!zero)
                run.count =
                    scratch_store(map->scratch, data + done * BLOCK_BYTES, run.count, &run.slot, error);
            if (run.count == 0)
                return false;
            g_array_append_val(staged, run);
            done += run.count;
        }
    }
    return true;
}

/* A change to part of one block. */
typedef struct {
    uint64_t offset, size;
    const uint8_t *data; /* NULL for zeros */
    uint8_t *block;      /* what the whole block holds */
} Patch;

static bool patch_prepare(BlockMap *map, const Ctx *ctx, const Patch *patch, GError **error)
{
    return patch->size == 0 || read_blocks(map, ctx, patch->offset / BLOCK_BYTES, 1, patch->block, error);
}

static bool stage_patch(BlockMap *map, GArray *staged, const Patch *patch, GError **error)
{
    if (patch->size == 0)
        return true;
    /* Another thread may have written to the block since it was prepared. */
    uint64_t block = patch->offset / BLOCK_BYTES;
    if (!load_run(map, block_layer_get(map->layer, block, block + 1), patch->block, error))
        return false;
    if (patch->data)
        memcpy(patch->block + patch->offset % BLOCK_BYTES, patch->data, patch->size);
    else
        memset(patch->block + patch->offset % BLOCK_BYTES, 0, patch->size);
    return stage_blocks(map, staged, block, 1, patch->block, error);
}

static void commit_run(BlockMap *map, BlockRun run)
{
    for (uint64_t block = run.block, end = block + run.count; block < end;) {
        BlockRun old = block_layer_get(map->layer, block, end);
        if (old.kind == BLOCK_STORED && run.kind == BLOCK_ZERO)
            scratch_discard(map->scratch, old.slot, (uint32_t)old.count);
        else if (old.kind == BLOCK_STORED)
            scratch_release(map->scratch, old.slot, (uint32_t)old.count);
        block += old.count;
    }
    block_layer_set(map->layer, run);
}

/* Writes `data`, or zeros if that is NULL. */
static bool change_range(BlockMap *map, const Ctx *ctx, uint64_t offset, const uint8_t *data, uint64_t size,
                         GError **error)
{
    if (!check_range(map, offset, size, error))
        return false;
    Cut cut = cut_range(offset, size);
    uint8_t ends[2][BLOCK_BYTES];
    Patch head = { offset, cut.head, data, ends[0] };
    Patch tail = { offset + size - cut.tail, cut.tail, data ? data + size - cut.tail : NULL, ends[1] };
    if (!patch_prepare(map, ctx, &head, error) || !patch_prepare(map, ctx, &tail, error))
        return false;

    hold_lock(&map->lock);
    g_autoptr(GArray) staged = g_array_new(false, false, sizeof(BlockRun));
    bool stored = stage_patch(map, staged, &head, error) &&
                  stage_blocks(map, staged, blocks_in(offset), cut.middle / BLOCK_BYTES,
                               data ? data + cut.head : NULL, error) &&
                  stage_patch(map, staged, &tail, error);
    for (guint i = 0; i < staged->len; i++) {
        BlockRun run = g_array_index(staged, BlockRun, i);
        if (stored)
            commit_run(map, run);
        else if (run.kind == BLOCK_STORED)
            scratch_release(map->scratch, run.slot, (uint32_t)run.count);
    }
    return stored;
}

bool block_map_write(BlockMap *map, const Ctx *ctx, uint64_t offset, const void *data, size_t size,
                     GError **error)
{
    return change_range(map, ctx, offset, data, size, error);
}

bool block_map_zero(BlockMap *map, const Ctx *ctx, uint64_t offset, uint64_t size, GError **error)
{
    return change_range(map, ctx, offset, NULL, size, error);
}

/* The first block from this one on that is of another kind, or `end`. */
static uint64_t skip_kind(const BlockMap *map, BlockKind kind, uint64_t block, uint64_t end)
{
    while (block < end) {
        BlockRun run = block_layer_get(map->layer, block, end);
        if (run.kind != kind)
            break;
        block += run.count;
    }
    return block;
}

bool block_map_next_change(BlockMap *map, BlockChange *change)
{
    hold_lock(&map->lock);
    uint64_t end = blocks_in(block_map_size(map));
    uint64_t first = skip_kind(map, BLOCK_UNCHANGED, blocks_in(change->offset + change->size), end);
    if (first >= end)
        return false;
    BlockKind kind = block_layer_get(map->layer, first, end).kind;
    uint64_t stop = skip_kind(map, kind, first, end) * BLOCK_BYTES;
    change->offset = first * BLOCK_BYTES;
    change->size = MIN(stop, block_map_size(map)) - change->offset;
    change->zero = kind == BLOCK_ZERO;
    return true;
}
