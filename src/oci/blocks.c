#include "oci/blocks.h"

#include "base/io.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#define DESCRIPTORS_PER_BLOCK 64
#define BUFFER_BLOCKS 256U

struct Blocks {
    int fd;
    uint64_t max_bytes;
    uint64_t reserved; /* at the start of a group with a superblock, on the largest disk allowed */
    uint64_t next, used;

    GArray *released; /* of Run */
    guint wiped, refilled;
    uint64_t end;

    /* Whole blocks that belong just before `next`, then the start of the file's block number `logical`. */
    uint8_t buffer[(BUFFER_BLOCKS + 1) * BLOCK_BYTES];
    uint32_t whole, partial_bytes, logical;
};

static bool is_power_of(uint64_t number, unsigned base)
{
    while (number % base == 0)
        number /= base;
    return number == 1;
}

static uint64_t first_usable(const Blocks *blocks, uint64_t block)
{
    uint64_t group = block / GROUP_BLOCKS;
    bool has_superblock =
        group == 0 || is_power_of(group, 3) || is_power_of(group, 5) || is_power_of(group, 7);
    return has_superblock ? MAX(block, group * GROUP_BLOCKS + blocks->reserved) : block;
}

uint64_t blocks_advance(const Blocks *blocks, uint64_t start, uint64_t count)
{
    while (count > 0) {
        start = first_usable(blocks, start);
        uint64_t step = MIN(count, GROUP_BLOCKS - start % GROUP_BLOCKS);
        start += step;
        count -= step;
    }
    return start;
}

Blocks *blocks_new(int disk_fd, uint64_t max_bytes)
{
    Blocks *blocks = g_new0(Blocks, 1);
    blocks->fd = disk_fd;
    blocks->max_bytes = MIN(max_bytes, FILE_MAX_BYTES);
    blocks->reserved = 2 + blocks->max_bytes / BLOCK_BYTES / GROUP_BLOCKS / DESCRIPTORS_PER_BLOCK;
    blocks->next = blocks->reserved;
    blocks->released = g_array_new(FALSE, FALSE, sizeof(Run));
    return blocks;
}

void blocks_free(Blocks *blocks)
{
    g_array_unref(blocks->released);
    g_free(blocks);
}

bool blocks_check_fit(const Blocks *blocks, uint64_t count, GError **error)
{
    return count <= blocks->max_bytes / BLOCK_BYTES ||
           fail(error, BERTH_ERROR_TOO_LARGE, "the image's files need a disk of more than %" PRIu64 " MiB",
                blocks->max_bytes / MIB);
}

/* What a layer deleted may be a secret, and the inode tables count on finding zeros. */
static bool wipe(const Blocks *blocks, const Run *run, GError **error)
{
    if (fallocate(blocks->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)(run->physical * BLOCK_BYTES), (off_t)run->count * BLOCK_BYTES) == 0)
        return true;
    const uint8_t zeros[BLOCK_BYTES] = { 0 };
    for (uint32_t i = 0; i < run->count; i++)
        if (!io_pwrite_all(blocks->fd, zeros, sizeof zeros, (run->physical + i) * BLOCK_BYTES, error))
            return false;
    return true;
}

static bool flush(Blocks *blocks, GError **error)
{
    uint64_t first = blocks->next - blocks->whole;
    if (!io_pwrite_all(blocks->fd, blocks->buffer, blocks->whole * BLOCK_BYTES, first * BLOCK_BYTES, error))
        return fail_prefix(error, "cannot write the disk image");
    blocks->whole = 0;
    for (; blocks->wiped < blocks->released->len; blocks->wiped++)
        if (!wipe(blocks, &g_array_index(blocks->released, Run, blocks->wiped), error))
            return false;
    return true;
}

static void append_run(GArray *runs, Run run)
{
    Run *last = runs->len > 0 ? &g_array_index(runs, Run, runs->len - 1) : NULL;
    if (last && last->logical + last->count == run.logical && last->physical + last->count == run.physical &&
        run.physical % GROUP_BLOCKS != 0)
        last->count += run.count;
    else
        g_array_append_val(runs, run);
}

/* Pads the partial block, and gives it a place unless it is all zeros. */
static bool end_block(Blocks *blocks, GArray **runs, GError **error)
{
    uint8_t *block = blocks->buffer + blocks->whole * BLOCK_BYTES;
    uint32_t size = blocks->partial_bytes;
    blocks->partial_bytes = 0;
    if (size == 0 || bytes_are_zero(block, size))
        return true;
    memset(block + size, 0, BLOCK_BYTES - size);
    if (!*runs)
        *runs = g_array_new(FALSE, FALSE, sizeof(Run));
    append_run(*runs, (Run){ blocks->logical, 1, blocks->next });
    blocks->next++;
    blocks->whole++;
    if (!blocks_check_fit(blocks, ++blocks->used, error))
        return false;
    if (blocks->whole < BUFFER_BLOCKS && blocks->next % GROUP_BLOCKS != 0)
        return true;
    bool flushed = flush(blocks, error);
    blocks->next = first_usable(blocks, blocks->next);
    return flushed;
}

bool blocks_write(Blocks *blocks, GArray **runs, uint64_t offset, const void *data, size_t size,
                  GError **error)
{
    for (size_t done = 0; done < size;) {
        uint32_t logical = (uint32_t)((offset + done) / BLOCK_BYTES), within = (offset + done) % BLOCK_BYTES;
        if (logical != blocks->logical && !end_block(blocks, runs, error))
            return false;
        uint8_t *block = blocks->buffer + blocks->whole * BLOCK_BYTES;
        size_t step = MIN(size - done, BLOCK_BYTES - within);
        g_assert(within >= blocks->partial_bytes);
        memset(block + blocks->partial_bytes, 0, within - blocks->partial_bytes);
        memcpy(block + within, (const uint8_t *)data + done, step);
        blocks->logical = logical;
        blocks->partial_bytes = within + (uint32_t)step;
        done += step;
    }
    return true;
}

bool blocks_end_file(Blocks *blocks, GArray **runs, GError **error)
{
    return end_block(blocks, runs, error);
}

void blocks_release(Blocks *blocks, const GArray *runs)
{
    g_array_append_vals(blocks->released, runs->data, runs->len);
    for (guint i = 0; i < runs->len; i++)
        blocks->used -= g_array_index(runs, Run, i).count;
}

static int compare_places(const void *a, const void *b)
{
    const Run *one = a, *other = b;
    return (one->physical > other->physical) - (one->physical < other->physical);
}

bool blocks_seal(Blocks *blocks, uint64_t *end, GError **error)
{
    if (!flush(blocks, error))
        return false;
    g_array_sort(blocks->released, compare_places);
    *end = blocks->end = blocks_advance(blocks, blocks->reserved, blocks->used);
    return true;
}

/* There are exactly as many released blocks before the end as blocks in use beyond it. */
static bool move_run(Blocks *blocks, Run run, GArray *moved, GError **error)
{
    while (run.count > 0) {
        g_assert(blocks->refilled < blocks->released->len);
        Run *room = &g_array_index(blocks->released, Run, blocks->refilled);
        uint32_t count = MIN(MIN(run.count, room->count), BUFFER_BLOCKS);
        size_t size = count * BLOCK_BYTES;
        if (!io_pread_exact(blocks->fd, blocks->buffer, size, run.physical * BLOCK_BYTES, error) ||
            !io_pwrite_all(blocks->fd, blocks->buffer, size, room->physical * BLOCK_BYTES, error) ||
            !wipe(blocks, &(Run){ 0, count, run.physical }, error))
            return false;
        append_run(moved, (Run){ run.logical, count, room->physical });
        run = (Run){ run.logical + count, run.count - count, run.physical + count };
        *room = (Run){ 0, room->count - count, room->physical + count };
        blocks->refilled += room->count == 0;
    }
    return true;
}

bool blocks_compact(Blocks *blocks, GArray *runs, GError **error)
{
    g_autoptr(GArray) before = g_array_copy(runs);
    g_array_set_size(runs, 0);
    for (guint i = 0; i < before->len; i++) {
        Run run = g_array_index(before, Run, i);
        uint32_t staying =
            run.physical < blocks->end ? (uint32_t)MIN(run.count, blocks->end - run.physical) : 0;
        if (staying > 0)
            append_run(runs, (Run){ run.logical, staying, run.physical });
        Run rest = { run.logical + staying, run.count - staying, run.physical + staying };
        if (!move_run(blocks, rest, runs, error))
            return false;
    }
    return true;
}
