/* An editor holds open the path from the root to the latest change. Since changes ascend, a part that the
 * path leaves is final: it is saved, and its parent's branch is pointed at it. */
#include "store/node.h"

#include "base/io.h"

#include <inttypes.h>
#include <string.h>

#define UNCHANGED 0xff
#define NOTHING_OPEN (ROOT_LEVEL + 1)

struct TreeEditor {
    Reader *reader;
    StoreWriter *writer;
    PageKind zeros; /* what a written page of zeros becomes */
    Branch root;
    uint64_t end; /* of the latest change */

    uint64_t position; /* which every open part covers */
    unsigned lowest;   /* the lowest level that is open */
    Node nodes[ROOT_LEVEL + 1];
    uint8_t changes[REGION_PAGES]; /* to the open region: a PageKind, or UNCHANGED */
    uint8_t *pages;                /* those that it stores, each in its place */
    uint8_t *gathered;             /* the same, in the order of their chunks */
};

TreeEditor *tree_editor_new(Store *store, StoreWriter *writer, const Tree *from)
{
    TreeEditor *editor = g_new0(TreeEditor, 1);
    editor->reader = reader_new(store);
    editor->writer = writer;
    editor->zeros = PAGE_ZERO;
    editor->root = tree_root_branch(from);
    editor->lowest = NOTHING_OPEN;
    editor->pages = g_malloc(REGION_BYTES);
    editor->gathered = g_malloc(REGION_BYTES);
    return editor;
}

void tree_editor_free(TreeEditor *editor)
{
    reader_free(editor->reader);
    g_free(editor->pages);
    g_free(editor->gathered);
    g_free(editor);
}

void tree_editor_omit_zeros(TreeEditor *editor)
{
    editor->zeros = PAGE_ABSENT;
}

/* The chunks that a region's changed pages make. */
typedef struct {
    NewChunk chunks[REGION_PAGES / CHUNK_PAGES];
    size_t count, used_bytes;
    bool open; /* the last chunk can take more */
} Gathering;

static void gather_group(TreeEditor *editor, size_t first, Gathering *gathering, Region *region)
{
    for (size_t i = first; i < first + CHUNK_PAGES; i++) {
        if (editor->changes[i] != PAGE_STORED)
            continue;
        uint8_t *to = editor->gathered + gathering->used_bytes;
        if (!gathering->open)
            gathering->chunks[gathering->count++] = (NewChunk){ to };
        NewChunk *chunk = &gathering->chunks[gathering->count - 1];
        region->pages[i] =
            (RegionPage){ PAGE_STORED, (uint8_t)(gathering->count - 1), (uint8_t)(chunk->size / PAGE_BYTES) };
        memcpy(to, editor->pages + i * PAGE_BYTES, PAGE_BYTES);
        gathering->used_bytes += PAGE_BYTES;
        chunk->size += PAGE_BYTES;
        gathering->open = chunk->size < CHUNK_MAX_BYTES;
    }
}

/* A group that changed as a whole is a chunk of its own, so that equal data makes equal chunks whatever
 * changed around it. The pages of the other groups share chunks. */
static bool store_changes(TreeEditor *editor, const Ctx *ctx, Region *region, GError **error)
{
    Gathering gathering = { 0 };
    for (size_t first = 0; first < REGION_PAGES; first += CHUNK_PAGES) {
        if (!memchr(editor->changes + first, UNCHANGED, CHUNK_PAGES)) {
            gather_group(editor, first, &gathering, region);
            gathering.open = false;
        }
    }
    for (size_t first = 0; first < REGION_PAGES; first += CHUNK_PAGES)
        if (memchr(editor->changes + first, UNCHANGED, CHUNK_PAGES))
            gather_group(editor, first, &gathering, region);

    if (!store_writer_put_many(editor->writer, ctx, gathering.chunks, gathering.count, error))
        return false;
    for (size_t i = 0; i < gathering.count; i++)
        region->chunks[region->chunk_count++] = gathering.chunks[i].key;
    return true;
}

static bool close_region(TreeEditor *editor, const Ctx *ctx, Branch *branch, GError **error)
{
    Region region = { 0 }, old = { 0 };
    if (memchr(editor->changes, UNCHANGED, REGION_PAGES) &&
        !region_load(editor->reader, ctx, branch, &old, error))
        return false;
    for (size_t i = 0; i < REGION_PAGES; i++) {
        if (editor->changes[i] != UNCHANGED) {
            region.pages[i].kind = editor->changes[i];
            old.pages[i] = (RegionPage){ PAGE_ABSENT };
        }
    }
    if (!store_changes(editor, ctx, &region, error))
        return false;
    region_overlay(&region, &old);
    return region_save(editor->writer, ctx, &region, branch, error);
}

/* The branch that leads to the part of this level on the path. */
static Branch *branch_to(TreeEditor *editor, unsigned level)
{
    return level == ROOT_LEVEL ? &editor->root : node_branch(&editor->nodes[level + 1], editor->position);
}

static bool close_lowest(TreeEditor *editor, const Ctx *ctx, GError **error)
{
    unsigned level = editor->lowest++;
    Branch *branch = branch_to(editor, level);
    return level == 0 ? close_region(editor, ctx, branch, error)
                      : node_save(editor->writer, ctx, &editor->nodes[level], branch, error);
}

static bool lowest_covers(const TreeEditor *editor, uint64_t offset)
{
    return offset / level_bytes(editor->lowest) == editor->position / level_bytes(editor->lowest);
}

/* Makes the path end at the part of this level that covers `offset`. */
static bool seek(TreeEditor *editor, const Ctx *ctx, uint64_t offset, unsigned level, GError **error)
{
    while (editor->lowest < level || !lowest_covers(editor, offset))
        if (!close_lowest(editor, ctx, error))
            return false;
    editor->position = offset;
    while (editor->lowest > level) {
        unsigned next = --editor->lowest;
        if (next == 0)
            memset(editor->changes, UNCHANGED, sizeof editor->changes);
        else if (!node_load(editor->reader, ctx, branch_to(editor, next), next, &editor->nodes[next], error))
            return false;
    }
    return true;
}

/* Sets editor->end to that of the range's last page. */
static bool begin_change(TreeEditor *editor, uint64_t offset, uint64_t size, GError **error)
{
    if (offset % PAGE_BYTES != 0 || offset > TREE_MAX_BYTES || size > TREE_MAX_BYTES - offset)
        return fail(error, BERTH_ERROR_INVALID,
                    "%" PRIu64 " bytes at %" PRIu64 " do not begin a page, or lie beyond 16 TiB", size,
                    offset);
    if (offset < editor->end)
        return fail(error, BERTH_ERROR_INVALID, "a change at %" PRIu64 " follows one that ends at %" PRIu64,
                    offset, editor->end);
    editor->end = offset + (size + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
    return true;
}

bool tree_editor_write(TreeEditor *editor, const Ctx *ctx, uint64_t offset, const void *pages, size_t size,
                       GError **error)
{
    if (!begin_change(editor, offset, size, error))
        return false;
    for (size_t done = 0; done < size; done += PAGE_BYTES) {
        if (!seek(editor, ctx, offset + done, 0, error))
            return false;
        const uint8_t *from = (const uint8_t *)pages + done;
        size_t index = (offset + done) % REGION_BYTES / PAGE_BYTES, length = MIN(size - done, PAGE_BYTES);
        editor->changes[index] = bytes_are_zero(from, length) ? editor->zeros : PAGE_STORED;
        if (editor->changes[index] == PAGE_STORED) {
            uint8_t *to = editor->pages + index * PAGE_BYTES;
            memcpy(to, from, length);
            memset(to + length, 0, PAGE_BYTES - length);
        }
    }
    return true;
}

bool tree_editor_fill(TreeEditor *editor, const Ctx *ctx, uint64_t offset, uint64_t size, PageKind kind,
                      GError **error)
{
    g_assert(kind == PAGE_ZERO || kind == PAGE_ABSENT);
    if (!begin_change(editor, offset, size, error))
        return false;
    while (offset < editor->end) {
        /* The highest part in which the range covers a whole branch or page. */
        unsigned level = 0;
        while (level < ROOT_LEVEL && offset % level_bytes(level) == 0 &&
               editor->end - offset >= level_bytes(level))
            level++;
        if (!seek(editor, ctx, offset, level, error))
            return false;
        if (level == 0)
            editor->changes[offset % REGION_BYTES / PAGE_BYTES] = kind;
        else
            *branch_to(editor, level - 1) = (Branch){ kind };
        offset += level == 0 ? PAGE_BYTES : level_bytes(level - 1);
    }
    return true;
}

bool tree_editor_finish(TreeEditor *editor, const Ctx *ctx, Tree *tree, GError **error)
{
    while (editor->lowest < NOTHING_OPEN)
        if (!close_lowest(editor, ctx, error))
            return false;
    *tree = (Tree){ editor->root.chunk, editor->root.stored_pages };
    return true;
}
