#include "store/node.h"

#include <string.h>

typedef bool RegionFunc(void *data, uint64_t offset, const Branch *branch, GError **error);

/* A visit to each region below `end` that is not absent, in ascending order. */
typedef struct {
    Reader *reader;
    const Ctx *ctx;
    uint64_t end;
    RegionFunc *func;
    void *data;
} Walk;

static bool walk_branch(const Walk *walk, const Branch *branch, unsigned level, uint64_t offset,
                        GError **error)
{
    if (branch->kind == PAGE_ABSENT || offset >= walk->end)
        return true;
    if (level == 0)
        return walk->func(walk->data, offset, branch, error);

    Node node;
    if (!ctx_check(walk->ctx, error) || !node_load(walk->reader, walk->ctx, branch, level, &node, error))
        return false;
    for (size_t i = 0; i < NODE_BRANCHES; i++)
        if (!walk_branch(walk, &node.branches[i], level - 1, offset + i * level_bytes(level - 1), error))
            return false;
    return true;
}

static bool walk_tree(const Walk *walk, const Tree *tree, GError **error)
{
    Branch root = tree_root_branch(tree);
    return walk_branch(walk, &root, ROOT_LEVEL, 0, error);
}

typedef struct {
    Reader *reader;
    const Ctx *ctx;
    TreePagesFunc *func;
    void *data;

    Region region;
    ChunkRow rows[REGION_PAGES];
    uint8_t chunk[CHUNK_MAX_BYTES];
    uint8_t pages[REGION_BYTES];
} Reading;

/* Puts the pages that the region takes from one of its chunks in their places. */
static bool scatter_chunk(Reading *reading, size_t index, GError **error)
{
    const Region *region = &reading->region;
    size_t size;
    if (!reader_read(reading->reader, reading->ctx, &region->chunks[index], &reading->rows[index],
                     reading->chunk, &size, error))
        return false;
    for (size_t i = 0; i < REGION_PAGES; i++) {
        RegionPage page = region->pages[i];
        if (page.kind != PAGE_STORED || page.chunk != index)
            continue;
        if (page.page >= size / PAGE_BYTES)
            return fail(error, BERTH_ERROR_CORRUPT, "chunk %s has no page %u",
                        chunk_id_format(&reading->rows[index].id).text, page.page);
        memcpy(reading->pages + i * PAGE_BYTES, reading->chunk + page.page * PAGE_BYTES, PAGE_BYTES);
    }
    return true;
}

static bool give_runs(const Reading *reading, uint64_t offset, GError **error)
{
    const RegionPage *pages = reading->region.pages;
    for (size_t first = 0, end = 0; first < REGION_PAGES; first = end) {
        while (end < REGION_PAGES && pages[end].kind == pages[first].kind)
            end++;
        const uint8_t *run = pages[first].kind == PAGE_STORED ? reading->pages + first * PAGE_BYTES : NULL;
        if (pages[first].kind != PAGE_ABSENT && !reading->func(reading->data, offset + first * PAGE_BYTES,
                                                               run, (end - first) * PAGE_BYTES, error))
            return false;
    }
    return true;
}

static bool read_region(void *data, uint64_t offset, const Branch *branch, GError **error)
{
    Reading *reading = data;
    Region *region = &reading->region;
    if (branch->kind == PAGE_ZERO)
        return reading->func(reading->data, offset, NULL, REGION_BYTES, error);
    if (!region_load(reading->reader, reading->ctx, branch, region, error) ||
        !reader_find(reading->reader, reading->ctx, region->chunks, region->chunk_count, reading->rows,
                     error))
        return false;
    for (size_t i = 0; i < region->chunk_count; i++)
        if (!scatter_chunk(reading, i, error))
            return false;
    return give_runs(reading, offset, error);
}

bool tree_read(Store *store, const Ctx *ctx, const Tree *tree, TreePagesFunc *func, void *data,
               GError **error)
{
    g_autoptr(Reader) reader = reader_new_for(store, READING_ALL);
    g_autofree Reading *reading = g_new(Reading, 1);
    reading->reader = reader;
    reading->ctx = ctx;
    reading->func = func;
    reading->data = data;
    return walk_tree(&(Walk){ reader, ctx, TREE_MAX_BYTES, read_region, reading }, tree, error);
}

bool tree_read_region(Store *store, const Ctx *ctx, const Tree *tree, uint64_t index, Region *region,
                      GError **error)
{
    g_autoptr(Reader) reader = reader_new(store);
    Branch branch = index < TREE_MAX_BYTES / REGION_BYTES ? tree_root_branch(tree) : (Branch){ PAGE_ABSENT };
    for (unsigned level = ROOT_LEVEL; level > 0; level--) {
        Node node;
        if (!node_load(reader, ctx, &branch, level, &node, error))
            return false;
        branch = *node_branch(&node, index * REGION_BYTES);
    }
    return region_load(reader, ctx, &branch, region, error);
}

static bool mark_region(void *data, uint64_t offset, const Branch *branch, GError **error)
{
    uint8_t *bitmap = data;
    uint64_t index = offset / REGION_BYTES;
    bitmap[index / 8] |= 1U << index % 8;
    return true;
}

bool tree_mark_regions(Store *store, const Ctx *ctx, const Tree *tree, uint8_t *bitmap, uint64_t count,
                       GError **error)
{
    g_autoptr(Reader) reader = reader_new(store);
    uint64_t end = MIN(count, TREE_MAX_BYTES / REGION_BYTES) * REGION_BYTES;
    return walk_tree(&(Walk){ reader, ctx, end, mark_region, bitmap }, tree, error);
}
