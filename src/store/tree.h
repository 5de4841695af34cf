/* A sparse image of pages, such as a disk or the changes to one, stored as a tree of chunks.
 *
 * A tree is immutable. An edit makes a new one that shares all that did not change, and is complete without
 * the old one. Offsets and sizes are multiples of PAGE_BYTES, except that an image may end within a page. */
#pragma once

#include "store/store.h"
#include "wire/region.h"

#define TREE_MAX_BYTES (UINT64_C(16) << 40)

/* All zeros is a tree in which every page is absent. It has no size: that is for its owner to know. */
typedef struct {
    Key root;
    uint64_t stored_pages;
} Tree;

CodecFunc tree_codec;
bool tree_is_empty(const Tree *tree);

/* Changes come in ascending order and do not overlap; otherwise they fail with INVALID. Memory stays flat.
 * `from` must have been flushed. After any other failure an editor can only be freed. */
typedef struct TreeEditor TreeEditor;

TreeEditor *tree_editor_new(Store *store, StoreWriter *writer, const Tree *from);
void tree_editor_free(TreeEditor *editor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TreeEditor, tree_editor_free)

/* Pages that are all zeros become ZERO. */
bool tree_editor_write(TreeEditor *editor, const Ctx *ctx, uint64_t offset, const void *pages, size_t size,
                       GError **error);
/* From now on they become ABSENT instead. */
void tree_editor_omit_zeros(TreeEditor *editor);
/* Makes a range ZERO or ABSENT. A terabyte is quick, and stores next to nothing. */
bool tree_editor_fill(TreeEditor *editor, const Ctx *ctx, uint64_t offset, uint64_t size, PageKind kind,
                      GError **error);
bool tree_editor_finish(TreeEditor *editor, const Ctx *ctx, Tree *tree, GError **error);

/* `pages` is NULL for a run of ZERO pages. */
typedef bool TreePagesFunc(void *data, uint64_t offset, const uint8_t *pages, size_t size, GError **error);
/* Gives `func` every page that is not absent, in ascending order, in runs of at most REGION_BYTES. */
bool tree_read(Store *store, const Ctx *ctx, const Tree *tree, TreePagesFunc *func, void *data,
               GError **error);
bool tree_read_region(Store *store, const Ctx *ctx, const Tree *tree, uint64_t index, Region *region,
                      GError **error);
/* Sets bit i % 8 of bitmap[i / 8] for each of the first `count` regions that has a page which is not absent.
 * It reads no region. */
bool tree_mark_regions(Store *store, const Ctx *ctx, const Tree *tree, uint8_t *bitmap, uint64_t count,
                       GError **error);

/* A whole file, or any bytes, as a tree in which absent pages read as zeros. */
typedef struct {
    Tree tree;
    uint64_t size_bytes;
} Blob;

CodecFunc blob_codec;
/* Skips the file's holes, and moves its offset. */
bool blob_put_file(Store *store, StoreWriter *writer, const Ctx *ctx, int fd, Blob *blob, GError **error);
bool blob_put_bytes(Store *store, StoreWriter *writer, const Ctx *ctx, GBytes *bytes, Blob *blob,
                    GError **error);
/* Fails with TOO_LARGE over 1 GiB. */
GBytes *blob_get_bytes(Store *store, const Ctx *ctx, const Blob *blob, GError **error);
