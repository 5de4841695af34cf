#include "store/node.h"

#include "base/io.h"

#include <string.h>

G_STATIC_ASSERT((uint64_t)REGION_BYTES << (NODE_BITS * ROOT_LEVEL) == TREE_MAX_BYTES);

static void node_codec(Codec *codec, void *message)
{
    Node *node = message;
    if (!codec->writing)
        memset(node, 0, sizeof *node);
    codec_u8(codec, &node->level);
    codec_require(codec, node->level >= 1 && node->level <= ROOT_LEVEL);

    for (Branch *branch = node->branches; !codec->failed && branch < node->branches + NODE_BRANCHES;
         branch++) {
        codec_u8(codec, &branch->kind);
        codec_require(codec, branch->kind <= PAGE_STORED);
        if (branch->kind != PAGE_STORED)
            continue;
        codec_raw(codec, &branch->chunk, sizeof branch->chunk);
        codec_u64(codec, &branch->stored_pages);
        codec_require(codec, branch->stored_pages <= level_bytes(node->level - 1U) / PAGE_BYTES);
    }
}

const RecordType node_record = { "tree node", 'N', TREE_FORMAT_VERSION, node_codec };
const RecordType region_record = { "region", 'R', TREE_FORMAT_VERSION, region_codec };

void tree_codec(Codec *codec, void *message)
{
    Tree *tree = message;
    codec_raw(codec, &tree->root, sizeof tree->root);
    codec_u64(codec, &tree->stored_pages);
    codec_require(codec, tree->stored_pages <= (tree_is_empty(tree) ? 0 : TREE_MAX_BYTES / PAGE_BYTES));
}

bool tree_is_empty(const Tree *tree)
{
    return bytes_are_zero(&tree->root, sizeof tree->root);
}

Branch tree_root_branch(const Tree *tree)
{
    return (Branch){ tree_is_empty(tree) ? PAGE_ABSENT : PAGE_STORED, tree->root, tree->stored_pages };
}

bool node_load(Reader *reader, const Ctx *ctx, const Branch *branch, unsigned level, Node *node,
               GError **error)
{
    if (branch->kind != PAGE_STORED) {
        node->level = (uint8_t)level;
        for (size_t i = 0; i < NODE_BRANCHES; i++)
            node->branches[i] = (Branch){ branch->kind };
        return true;
    }
    if (!record_get(&node_record, reader, ctx, &branch->chunk, node, error))
        return false;
    if (node->level == level)
        return true;
    ChunkId id = chunk_id(&branch->chunk);
    return fail(error, BERTH_ERROR_CORRUPT, "chunk %s: the tree node is of level %u, not %u",
                chunk_id_format(&id).text, node->level, level);
}

bool region_load(Reader *reader, const Ctx *ctx, const Branch *branch, Region *region, GError **error)
{
    if (branch->kind == PAGE_STORED)
        return record_get(&region_record, reader, ctx, &branch->chunk, region, error);
    memset(region, 0, sizeof *region);
    for (size_t i = 0; i < REGION_PAGES; i++)
        region->pages[i].kind = branch->kind;
    return true;
}

/* `branch` begins with the kind of its first part. */
static void branch_include(Branch *branch, uint8_t kind, uint64_t stored_pages)
{
    if (kind != branch->kind)
        branch->kind = PAGE_STORED;
    branch->stored_pages += stored_pages;
}

bool node_save(StoreWriter *writer, const Ctx *ctx, const Node *node, Branch *branch, GError **error)
{
    *branch = (Branch){ node->branches[0].kind };
    for (size_t i = 0; i < NODE_BRANCHES; i++)
        branch_include(branch, node->branches[i].kind, node->branches[i].stored_pages);
    /* A Tree has no way to say ZERO. */
    if (node->level == ROOT_LEVEL && branch->kind == PAGE_ZERO)
        branch->kind = PAGE_STORED;
    return branch->kind != PAGE_STORED || record_put(&node_record, writer, ctx, node, &branch->chunk, error);
}

bool region_save(StoreWriter *writer, const Ctx *ctx, const Region *region, Branch *branch, GError **error)
{
    *branch = (Branch){ region->pages[0].kind };
    for (size_t i = 0; i < REGION_PAGES; i++)
        branch_include(branch, region->pages[i].kind, region->pages[i].kind == PAGE_STORED);
    return branch->kind != PAGE_STORED ||
           record_put(&region_record, writer, ctx, region, &branch->chunk, error);
}
