#include "keeper/block_layer.h"

#define LEAF_BLOCKS 1024

/* An entry is a BlockKind. A stored block's slot is added to it. */
typedef struct {
    uint32_t entries[LEAF_BLOCKS];
} Leaf;
G_STATIC_ASSERT(SCRATCH_SLOTS_MAX - 1 <= UINT32_MAX - BLOCK_STORED);

struct BlockLayer {
    /* By block / LEAF_BLOCKS. Where there is no node all is unchanged. Where a node's Leaf is NULL all is
     * zero, so that a guest can discard a large disk at little cost. */
    GTree *leaves;
};

static int compare_indexes(const void *a, const void *b, void *data)
{
    return (a > b) - (a < b);
}

BlockLayer *block_layer_new(void)
{
    BlockLayer *layer = g_new(BlockLayer, 1);
    layer->leaves = g_tree_new_full(compare_indexes, NULL, NULL, g_free);
    return layer;
}

void block_layer_free(BlockLayer *layer)
{
    g_tree_unref(layer->leaves);
    g_free(layer);
}

static void *leaf_key(uint64_t block)
{
    return GSIZE_TO_POINTER(block / LEAF_BLOCKS);
}

/* How many of `count` blocks lie in the same leaf as the first. */
static uint64_t within_leaf(uint64_t block, uint64_t count)
{
    return MIN(count, LEAF_BLOCKS - block % LEAF_BLOCKS);
}

BlockRun block_layer_get(const BlockLayer *layer, uint64_t block, uint64_t end)
{
    GTreeNode *node = g_tree_lower_bound(layer->leaves, leaf_key(block));
    uint64_t leaf_start = node ? GPOINTER_TO_SIZE(g_tree_node_key(node)) * LEAF_BLOCKS : end;
    if (leaf_start > block)
        return (BlockRun){ block, MIN(leaf_start, end) - block, BLOCK_UNCHANGED };

    uint64_t most = within_leaf(block, end - block);
    const Leaf *leaf = g_tree_node_value(node);
    if (!leaf)
        return (BlockRun){ block, most, BLOCK_ZERO };

    const uint32_t *entries = &leaf->entries[block % LEAF_BLOCKS];
    BlockRun run = { block, 1, MIN(entries[0], BLOCK_STORED) };
    run.slot = entries[0] - run.kind;
    while (run.count < most && entries[run.count] == entries[0] + (run.kind == BLOCK_STORED ? run.count : 0))
        run.count++;
    return run;
}

static Leaf *leaf_for_writing(BlockLayer *layer, uint64_t block)
{
    GTreeNode *node = g_tree_lookup_node(layer->leaves, leaf_key(block));
    Leaf *leaf = node ? g_tree_node_value(node) : NULL;
    if (leaf)
        return leaf;
    leaf = g_new(Leaf, 1);
    for (size_t i = 0; i < LEAF_BLOCKS; i++)
        leaf->entries[i] = node ? BLOCK_ZERO : BLOCK_UNCHANGED;
    g_tree_insert(layer->leaves, leaf_key(block), leaf);
    return leaf;
}

static void set_within_leaf(BlockLayer *layer, BlockRun run)
{
    uint32_t *entries = &leaf_for_writing(layer, run.block)->entries[run.block % LEAF_BLOCKS];
    for (uint32_t i = 0; i < run.count; i++)
        entries[i] = run.kind == BLOCK_ZERO ? BLOCK_ZERO : BLOCK_STORED + run.slot + i;
    if (run.kind != BLOCK_ZERO)
        return;

    uint64_t leaf_start = run.block - run.block % LEAF_BLOCKS;
    BlockRun first = block_layer_get(layer, leaf_start, leaf_start + LEAF_BLOCKS);
    if (first.count == LEAF_BLOCKS)
        g_tree_insert(layer->leaves, leaf_key(run.block), NULL);
}

void block_layer_set(BlockLayer *layer, BlockRun run)
{
    for (uint64_t done = 0; done < run.count;) {
        uint64_t block = run.block + done;
        BlockRun part = { block, within_leaf(block, run.count - done), run.kind, run.slot + (uint32_t)done };
        if (part.kind == BLOCK_ZERO && part.count == LEAF_BLOCKS)
            g_tree_insert(layer->leaves, leaf_key(block), NULL);
        else
            set_within_leaf(layer, part);
        done += part.count;
    }
}
