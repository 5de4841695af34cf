#include "base/cleanup.h"
#include "base/fs.h"
#include "base/io.h"
#include "base/thread.h"
#include "keeper/block_map.h"
#include "keeper/scratch.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define BASE_BYTE 0xb5

/* A block map, and a flat array that must always hold the same. */
typedef struct {
    BlockMap *map;
    int scratch_fd;
    uint8_t *model;
    size_t size;
} Disk;

static Disk disk_new(size_t base_bytes, size_t size)
{
    Disk disk = { .scratch_fd = fs_memory_file("scratch", 0, NULL), .model = g_malloc0(size), .size = size };
    for (size_t i = 0; i < base_bytes; i++)
        disk.model[i] = (uint8_t)(BASE_BYTE + i / 509);
    g_autoptr(GBytes) base = g_bytes_new_static(disk.model, base_bytes);
    BlockSource *source = block_source_from_file(fs_sealed_copy("base", base, NULL), size, NULL);
    disk.map = block_map_new(source, dup(disk.scratch_fd));
    return disk;
}

static void disk_clear(Disk *disk)
{
    block_map_free(disk->map);
    fd_close(&disk->scratch_fd);
    g_free(disk->model);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Disk, disk_clear)

static void disk_write(Disk *disk, size_t offset, const void *data, size_t size)
{
    g_assert_true(block_map_write(disk->map, ctx_background(), offset, data, size, NULL));
    memcpy(disk->model + offset, data, size);
}

static void disk_fill(Disk *disk, size_t offset, size_t size, char byte)
{
    g_autofree char *data = g_strnfill(size, byte);
    disk_write(disk, offset, data, size);
}

static void disk_zero(Disk *disk, size_t offset, size_t size)
{
    g_assert_true(block_map_zero(disk->map, ctx_background(), offset, size, NULL));
    memset(disk->model + offset, 0, size);
}

static void disk_compare(Disk *disk, size_t offset, size_t size)
{
    g_autofree char *read = g_strnfill(size, '?');
    g_assert_true(block_map_read(disk->map, ctx_background(), offset, read, size, NULL));
    g_assert_cmpmem(read, size, disk->model + offset, size);
}

static struct stat scratch_info(const Disk *disk)
{
    struct stat info;
    g_assert_no_errno(fstat(disk->scratch_fd, &info));
    return info;
}

static size_t random_below(GRand *random, size_t end)
{
    return (size_t)g_rand_int_range(random, 0, (gint32)end);
}

static void random_operation(Disk *disk, GRand *random, const uint8_t *noise)
{
    static const size_t scales[] = { 16, 3 * BLOCK_BYTES, 3 * BLOCK_BYTES, 300 * KIB, 300 * KIB, 9 * MIB };
    size_t offset = random_below(random, disk->size + 1);
    size_t size = random_below(random, scales[random_below(random, G_N_ELEMENTS(scales))]);
    if (g_rand_boolean(random)) {
        offset -= offset % BLOCK_BYTES;
        size -= size % BLOCK_BYTES;
    }
    size = MIN(size, disk->size - offset);

    size_t choice = random_below(random, 5);
    if (choice < 2)
        disk_write(disk, offset, noise + random_below(random, disk->size - size + 1), size);
    else if (choice < 3)
        disk_zero(disk, offset, size);
    else
        disk_compare(disk, offset, size);
}

static void lay_frozen_over(Disk *disk, uint8_t *image)
{
    for (BlockChange change = { 0 }; block_map_next_change(disk->map, &change);) {
        g_autofree uint8_t *blocks = g_malloc0(change.size);
        if (!change.zero)
            g_assert_true(block_map_read_frozen(disk->map, change.offset, blocks, change.size, NULL));
        memcpy(image + change.offset, blocks, MIN(change.size, disk->size - change.offset));
    }
}

/* Takes a snapshot while writes go on. It must be right over the last one that was settled, and over the last
 * one of all, since a server can die between saving a snapshot and settling it. */
static void check_snapshot(Disk *disk, GRand *random, const uint8_t *noise, uint8_t *settled, uint8_t *latest)
{
    block_map_freeze(disk->map);
    g_autofree uint8_t *expected = g_memdup2(disk->model, disk->size);
    for (int i = 0; i < 3; i++)
        random_operation(disk, random, noise);

    g_autofree uint8_t *over_settled = g_memdup2(settled, disk->size);
    lay_frozen_over(disk, over_settled);
    lay_frozen_over(disk, latest);
    g_assert_cmpmem(over_settled, disk->size, expected, disk->size);
    g_assert_cmpmem(latest, disk->size, expected, disk->size);
    if (g_rand_boolean(random)) {
        block_map_settle(disk->map);
        memcpy(settled, expected, disk->size);
        g_assert_false(block_map_next_change(disk->map, &(BlockChange){ 0 }));
    }
}

static void test_against_flat_array(void)
{
    /* Neither the base nor the disk ends with a block. */
    size_t base_bytes = 10 * MIB + 700, size = 13 * MIB + 1234;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autofree uint8_t *noise = g_malloc(size);
    for (size_t i = 0; i < size; i++)
        noise[i] = i / 20000 % 4 ? (uint8_t)g_rand_int(random) : 0;

    for (int operations = 5; operations <= 1280; operations *= 4) {
        g_auto(Disk) disk = disk_new(base_bytes, size);
        g_autofree uint8_t *settled = g_memdup2(disk.model, size);
        g_autofree uint8_t *latest = g_memdup2(disk.model, size);
        for (int i = 0; i < operations; i++) {
            random_operation(&disk, random, noise);
            if (g_rand_int_range(random, 0, MIN(operations, 40)) == 0)
                check_snapshot(&disk, random, noise, settled, latest);
        }
        check_snapshot(&disk, random, noise, settled, latest);
        disk_compare(&disk, 0, size);
        block_map_settle(disk.map);

        /* No slot has been lost: the whole disk fits in a file of its own size. */
        size_t bound = MAX((size_t)scratch_info(&disk).st_size, size + BLOCK_BYTES);
        disk_zero(&disk, 0, size);
        disk_fill(&disk, 0, size, 'x');
        g_assert_cmpuint(scratch_info(&disk).st_size, <=, bound);
    }
}

static void test_changes_on_a_huge_disk(void)
{
    BlockSource *base = block_source_from_file(fs_memory_file("base", 0, NULL), 1024 * GIB, NULL);
    g_autoptr(BlockMap) map = block_map_new(base, fs_memory_file("scratch", 0, NULL));
    const Ctx *ctx = ctx_background();
    BlockChange change = { 0 };
    g_assert_false(block_map_next_change(map, &change));

    g_assert_true(block_map_write(map, ctx, 1024 * GIB - 1, "z", 1, NULL));
    g_assert_true(block_map_zero(map, ctx, MIB, 900 * GIB, NULL));
    g_assert_true(block_map_write(map, ctx, 8 * GIB - 1, "ab", 2, NULL));
    block_map_freeze(map);
    static const BlockChange expected[] = {
        { MIB, 8 * GIB - BLOCK_BYTES - MIB, true },
        { 8 * GIB - BLOCK_BYTES, 2 * BLOCK_BYTES, false },
        { 8 * GIB + BLOCK_BYTES, 892 * GIB + MIB - BLOCK_BYTES, true },
        { 1024 * GIB - BLOCK_BYTES, BLOCK_BYTES, false },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(expected); i++) {
        g_assert_true(block_map_next_change(map, &change));
        g_assert_cmpuint(change.offset, ==, expected[i].offset);
        g_assert_cmpuint(change.size, ==, expected[i].size);
        g_assert_cmpint(change.zero, ==, expected[i].zero);
    }
    g_assert_false(block_map_next_change(map, &change));
}

static void test_space_is_reused(void)
{
    g_auto(Disk) disk = disk_new(MIB, MIB);
    disk_fill(&disk, 0, MIB, 0);
    g_assert_cmpint(scratch_info(&disk).st_size, ==, 0);
    for (int i = 0; i < 100; i++)
        disk_fill(&disk, 0, 64 * KIB, (char)(i + 1));
    g_assert_cmpint(scratch_info(&disk).st_size, ==, 128 * KIB);
    blkcnt_t held = scratch_info(&disk).st_blocks;
    disk_zero(&disk, 0, 64 * KIB);
    g_assert_cmpint(scratch_info(&disk).st_blocks, <, held);
    disk_compare(&disk, 0, MIB);
}

static void test_failed_write_changes_nothing(void)
{
    g_auto(Disk) disk = disk_new(MIB, MIB);
    disk_fill(&disk, 0, 256 * KIB, 'a');

    struct rlimit before;
    g_assert_no_errno(getrlimit(RLIMIT_FSIZE, &before));
    g_assert_no_errno(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 512 * KIB + 100, before.rlim_max }));
    g_autofree char *data = g_strnfill(600 * KIB, 'b');
    bool written = block_map_write(disk.map, ctx_background(), 100, data, 600 * KIB, NULL);
    /* The slots that it had taken are free again. */
    disk_fill(&disk, 768 * KIB, 256 * KIB, 'c');
    g_assert_no_errno(setrlimit(RLIMIT_FSIZE, &before));

    g_assert_false(written);
    disk_compare(&disk, 0, MIB);
}

static void test_scratch_is_encrypted(void)
{
    static const char marker[16] = "a secret marker!";
    char blocks[2 * BLOCK_BYTES];
    for (size_t i = 0; i < sizeof blocks; i++)
        blocks[i] = marker[i % sizeof marker];

    /* Equal plain text differs from place to place, and from disk to disk. */
    g_autoptr(GHashTable) seen =
        g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
    for (int i = 0; i < 2; i++) {
        g_auto(Disk) disk = disk_new(0, MIB);
        disk_write(&disk, 0, blocks, sizeof blocks);
        g_autoptr(GBytes) file = fs_read_fd(disk.scratch_fd, MIB, NULL);
        g_assert_cmpuint(g_bytes_get_size(file), ==, sizeof blocks);
        g_assert_null(memmem(g_bytes_get_data(file, NULL), sizeof blocks, marker, sizeof marker));
        for (size_t at = 0; at < sizeof blocks; at += sizeof marker)
            g_assert_true(g_hash_table_add(seen, g_bytes_new_from_bytes(file, at, sizeof marker)));
    }
}

typedef struct {
    Disk *disk;
    size_t lane;
} Writer;

#define LANES 4
#define LANE_BYTES 1000

static void write_lane(void *data)
{
    const Writer *writer = data;
    for (size_t offset = writer->lane * LANE_BYTES; offset + LANE_BYTES <= writer->disk->size;
         offset += (size_t)LANES * LANE_BYTES) {
        disk_fill(writer->disk, offset, LANE_BYTES, (char)('a' + writer->lane));
        disk_compare(writer->disk, offset, LANE_BYTES);
    }
}

static void test_threads_share_blocks(void)
{
    g_auto(Disk) disk = disk_new(8 * MIB, 8 * MIB);
    ThreadGroup *group = thread_group_new();
    Writer writers[LANES];
    for (size_t i = 0; i < LANES; i++) {
        writers[i] = (Writer){ &disk, i };
        g_assert_true(thread_start(group, "writer", write_lane, &writers[i], NULL));
    }
    thread_group_join(group);
    disk_compare(&disk, 0, disk.size);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    signal(SIGXFSZ, SIG_IGN);
    g_test_add_func("/block_map/against_flat_array", test_against_flat_array);
    g_test_add_func("/block_map/changes_on_a_huge_disk", test_changes_on_a_huge_disk);
    g_test_add_func("/block_map/space_is_reused", test_space_is_reused);
    g_test_add_func("/block_map/failed_write_changes_nothing", test_failed_write_changes_nothing);
    g_test_add_func("/block_map/scratch_is_encrypted", test_scratch_is_encrypted);
    g_test_add_func("/block_map/threads_share_blocks", test_threads_share_blocks);
    return g_test_run();
}
