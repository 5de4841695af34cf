/* No slot is overwritten while a block is in it. A change first stores its blocks in free slots, which can
 * fail, and only then points the layer at them and frees the old ones, which cannot.
 *
 * Writes go to the top layer. A freeze moves that down to be the frozen one, which a snapshot reads at
 * leisure, and settling moves it down again. Saved blocks stay in the scratch file, so that the guest reads
 * back what it wrote without the store or the server. */
#include "keeper/block_map.h"

#include "base/cleanup.h"
#include "base/io.h"
#include "base/throttle.h"
#include "keeper/block_layer.h"

#include <inttypes.h>
#include <string.h>

#define FULL_DISK_RETRY_MS 250
/* What is still owed then is for the next request to wait for. */
#define PACE_MAX_MS (2 * MS_PER_SECOND)

enum {
    TOP,
    FROZEN,
    SETTLED,
    LAYER_COUNT,
};

struct BlockMap {
    BlockSource *base;
    bool waits_for_space;
    _Atomic unsigned stalled_writes;
    Throttle bytes, requests;
    _Atomic bool hurried;
    /* Held while the scratch file is read or written, so that a slot is not reused under a reader. Never
     * held while the base is read, which can take any time. */
    pthread_mutex_t lock;
    BlockLayer *layers[LAYER_COUNT];
    Scratch *scratch;
};

BlockMap *block_map_new(BlockSource *base, int scratch_fd)
{
    BlockMap *map = g_new(BlockMap, 1);
    *map = (BlockMap){ .base = base, .scratch = scratch_new(scratch_fd) };
    for (int i = 0; i < LAYER_COUNT; i++)
        map->layers[i] = block_layer_new();
    pthread_mutex_init(&map->lock, NULL);
    return map;
}

void block_map_free(BlockMap *map)
{
    block_source_free(map->base);
    for (int i = 0; i < LAYER_COUNT; i++)
        block_layer_free(map->layers[i]);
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

static bool pace(BlockMap *map, const Ctx *ctx, uint64_t size, GError **error)
{
    int64_t for_bytes_us = throttle_charge_us(&map->bytes, size),
            for_request_us = throttle_charge_us(&map->requests, 1);
    int64_t wait_ms = MAX(for_bytes_us, for_request_us) / US_PER_MS;
    return wait_ms == 0 || map->hurried || ctx_sleep(ctx, MIN(wait_ms, PACE_MAX_MS), error);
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

/* With the lock held. The run that the guest sees. */
static BlockRun visible_run(const BlockMap *map, uint64_t block, uint64_t end)
{
    BlockRun run = block_layer_get(map->layers[TOP], block, end);
    for (int i = TOP + 1; i < LAYER_COUNT && run.kind == BLOCK_UNCHANGED; i++)
        run = block_layer_get(map->layers[i], block, block + run.count);
    return run;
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
            run = visible_run(map, block, end);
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
    return check_range(map, offset, size, error) && pace(map, ctx, size, error) &&
           read_part(map, ctx, offset, cut.head, out, error) &&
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
    if (!load_run(map, visible_run(map, block, block + 1), patch->block, error))
        return false;
    if (patch->data)
        memcpy(patch->block + patch->offset % BLOCK_BYTES, patch->data, patch->size);
    else
        memset(patch->block + patch->offset % BLOCK_BYTES, 0, patch->size);
    return stage_blocks(map, staged, block, 1, patch->block, error);
}

/* Frees the slots of a layer that `run` hides for good. The settled layer may not be given `run` for a while,
 * so it must stop naming them. */
static void release_under(BlockMap *map, BlockLayer *layer, BlockRun run)
{
    for (uint64_t block = run.block, end = block + run.count; block < end;) {
        BlockRun old = block_layer_get(layer, block, end);
        block += old.count;
        if (old.kind != BLOCK_STORED)
            continue;
        (run.kind == BLOCK_ZERO ? scratch_discard : scratch_release)(map->scratch, old.slot,
                                                                     (uint32_t)old.count);
        if (layer == map->layers[SETTLED])
            block_layer_set(layer, (BlockRun){ old.block, old.count, BLOCK_ZERO });
    }
}

static void put_run(BlockMap *map, int layer, BlockRun run)
{
    release_under(map, map->layers[layer], run);
    if (layer == TOP)
        release_under(map, map->layers[SETTLED], run);
    block_layer_set(map->layers[layer], run);
}

/* Writes `data`, or zeros if that is NULL. */
static bool try_change(BlockMap *map, const Ctx *ctx, uint64_t offset, const uint8_t *data, uint64_t size,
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
            put_run(map, TOP, run);
        else if (run.kind == BLOCK_STORED)
            scratch_release(map->scratch, run.slot, (uint32_t)run.count);
    }
    return stored;
}

static bool change_range(BlockMap *map, const Ctx *ctx, uint64_t offset, const uint8_t *data, uint64_t size,
                         GError **error)
{
    for (;;) {
        g_autoptr(GError) failure = NULL;
        if (try_change(map, ctx, offset, data, size, &failure))
            return true;
        if (!map->waits_for_space || !error_is(failure, BERTH_ERROR_NO_SPACE))
            return fail_with(error, failure);
        /* Nothing announces that a disk has space again. */
        map->stalled_writes++;
        bool waited = ctx_sleep(ctx, FULL_DISK_RETRY_MS, error);
        map->stalled_writes--;
        if (!waited)
            return false;
    }
}

bool block_map_write(BlockMap *map, const Ctx *ctx, uint64_t offset, const void *data, size_t size,
                     GError **error)
{
    return pace(map, ctx, size, error) && change_range(map, ctx, offset, data, size, error);
}

bool block_map_zero(BlockMap *map, const Ctx *ctx, uint64_t offset, uint64_t size, GError **error)
{
    return pace(map, ctx, 0, error) && change_range(map, ctx, offset, NULL, size, error);
}

void block_map_outlast_full_disk(BlockMap *map, size_t spill_bytes)
{
    hold_lock(&map->lock);
    map->waits_for_space = true;
    scratch_allow_spill(map->scratch, spill_bytes);
}

void block_map_spare_host_disk(BlockMap *map, uint64_t reserve_bytes)
{
    hold_lock(&map->lock);
    scratch_leave_free(map->scratch, reserve_bytes);
}

void block_map_limit_rates(BlockMap *map, uint64_t bytes_per_second, uint64_t requests_per_second)
{
    throttle_init(&map->bytes, bytes_per_second);
    throttle_init(&map->requests, requests_per_second);
}

void block_map_hurry(BlockMap *map, bool hurried)
{
    map->hurried = hurried;
}

bool block_map_is_stalled(const BlockMap *map)
{
    return map->stalled_writes > 0;
}

/* The first block from this one on that is of another kind, or `end`. */
static uint64_t skip_kind(const BlockLayer *layer, BlockKind kind, uint64_t block, uint64_t end)
{
    while (block < end) {
        BlockRun run = block_layer_get(layer, block, end);
        if (run.kind != kind)
            break;
        block += run.count;
    }
    return block;
}

/* Moves all of a layer into the one below it, and leaves it empty. */
static void sink(BlockMap *map, int layer)
{
    hold_lock(&map->lock);
    BlockLayer *upper = map->layers[layer], *lower = map->layers[layer + 1];
    uint64_t end = blocks_in(block_map_size(map));
    if (skip_kind(lower, BLOCK_UNCHANGED, 0, end) == end) {
        map->layers[layer] = lower;
        map->layers[layer + 1] = upper;
        return;
    }
    for (uint64_t block = 0; (block = skip_kind(upper, BLOCK_UNCHANGED, block, end)) < end;) {
        BlockRun run = block_layer_get(upper, block, end);
        put_run(map, layer + 1, run);
        block += run.count;
    }
    block_layer_free(upper);
    map->layers[layer] = block_layer_new();
}

void block_map_freeze(BlockMap *map)
{
    sink(map, TOP);
}

void block_map_settle(BlockMap *map)
{
    sink(map, FROZEN);
}

bool block_map_next_change(BlockMap *map, BlockChange *change)
{
    hold_lock(&map->lock);
    const BlockLayer *frozen = map->layers[FROZEN];
    uint64_t end = blocks_in(block_map_size(map));
    uint64_t first = skip_kind(frozen, BLOCK_UNCHANGED, blocks_in(change->offset + change->size), end);
    if (first >= end)
        return false;
    BlockKind kind = block_layer_get(frozen, first, end).kind;
    *change = (BlockChange){ first * BLOCK_BYTES, (skip_kind(frozen, kind, first, end) - first) * BLOCK_BYTES,
                             kind == BLOCK_ZERO };
    return true;
}

bool block_map_read_frozen(BlockMap *map, uint64_t offset, void *buffer, size_t size, GError **error)
{
    hold_lock(&map->lock);
    uint8_t *out = buffer;
    for (uint64_t block = offset / BLOCK_BYTES, end = block + size / BLOCK_BYTES; block < end;) {
        BlockRun run = block_layer_get(map->layers[FROZEN], block, end);
        g_assert(run.kind != BLOCK_UNCHANGED);
        if (!load_run(map, run, out, error))
            return false;
        block += run.count;
        out += run.count * BLOCK_BYTES;
    }
    return true;
}
