#include "store/links.h"

#include "store/manifest.h"
#include "store/node.h"

static void add_link(GArray *links, const Key *chunk, int level)
{
    Link link = { *chunk, level };
    g_array_append_val(links, link);
}

static void add_branch(GArray *links, const Branch *branch, unsigned level)
{
    if (branch->kind == PAGE_STORED)
        add_link(links, &branch->chunk, (int)level);
}

static bool follow_manifest(Reader *reader, const Ctx *ctx, const Link *link, GArray *links, GError **error)
{
    g_autoptr(Manifest) manifest = g_new0(Manifest, 1);
    if (!record_get(&manifest_record, reader, ctx, &link->chunk, manifest, error))
        return false;
    g_autoptr(GArray) trees = manifest_trees(manifest);
    for (guint i = 0; i < trees->len; i++) {
        Branch root = tree_root_branch(&g_array_index(trees, Tree, i));
        add_branch(links, &root, ROOT_LEVEL);
    }
    return true;
}

static bool follow_node(Reader *reader, const Ctx *ctx, const Link *link, GArray *links, GError **error)
{
    Node node;
    if (!node_load(reader, ctx, &(Branch){ PAGE_STORED, link->chunk }, (unsigned)link->level, &node, error))
        return false;
    for (size_t i = 0; i < NODE_BRANCHES; i++)
        add_branch(links, &node.branches[i], node.level - 1U);
    return true;
}

static bool follow_region(Reader *reader, const Ctx *ctx, const Link *link, GArray *links, GError **error)
{
    Region region;
    if (!record_get(&region_record, reader, ctx, &link->chunk, &region, error))
        return false;
    for (size_t i = 0; i < region.chunk_count; i++)
        add_link(links, &region.chunks[i], LINK_TO_PAGES);
    return true;
}

GArray *link_follow(Reader *reader, const Ctx *ctx, const Link *link, GError **error)
{
    g_assert(link->level != LINK_TO_PAGES);
    g_autoptr(GArray) links = g_array_new(false, false, sizeof(Link));
    bool followed = link->level == LINK_TO_MANIFEST ? follow_manifest(reader, ctx, link, links, error)
                    : link->level > 0               ? follow_node(reader, ctx, link, links, error)
                                                    : follow_region(reader, ctx, link, links, error);
    return followed ? g_steal_pointer(&links) : NULL;
}
