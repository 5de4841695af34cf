/* An indexed directory is a root block, then leaves that hold the entries in the order of their names'
 * hashes, then, if the root cannot point at every leaf, one level of index blocks between them. */
#include "oci/ext4_directory.h"

#include "oci/bounds.h"

#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#define LEAF_BYTES (BLOCK_BYTES - sizeof(struct ext2_dir_entry_tail))
#define LEAF_LEAST_BYTES (LEAF_BYTES - EXT2_DIR_REC_LEN(EXT2_NAME_LEN))
#define DOT_BYTES 12
#define ROOT_INDEX_OFFSET (2 * DOT_BYTES + sizeof(struct ext2_dx_root_info))
#define NODE_INDEX_OFFSET 8
#define INDEX_SLOTS(offset)                                                                                  \
    ((BLOCK_BYTES - (offset) - sizeof(struct ext2_dx_tail)) / sizeof(struct ext2_dx_entry))

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);
G_STATIC_ASSERT(OCI_ENTRIES_MAX / (LEAF_BYTES / (EXT2_NAME_LEN + 9)) <
                INDEX_SLOTS(ROOT_INDEX_OFFSET) * INDEX_SLOTS(NODE_INDEX_OFFSET));

typedef struct {
    const Entry *entry;
    ext2_dirhash_t hash;
} Hashed;

typedef struct {
    GByteArray *blocks;
    size_t used; /* of the last */
    struct ext2_dir_entry *last;
} Packer;

static size_t entry_bytes(const char *name)
{
    return EXT2_DIR_REC_LEN(strlen(name));
}

static uint64_t listing_bytes(const Node *directory)
{
    uint64_t bytes = 2 * DOT_BYTES;
    for (GTreeNode *at = g_tree_node_first(directory->directory.entries); at; at = g_tree_node_next(at))
        bytes += entry_bytes(g_tree_node_key(at));
    return bytes;
}

uint64_t ext4_directory_max_blocks(const Node *directory)
{
    uint64_t bytes = listing_bytes(directory), leaves = howmany(bytes, LEAF_LEAST_BYTES);
    return bytes <= LEAF_BYTES ? 1 : 1 + leaves + howmany(leaves, INDEX_SLOTS(NODE_INDEX_OFFSET));
}

static int file_type(const Node *node)
{
    switch (node->attributes.mode & S_IFMT) {
    case S_IFDIR:
        return EXT2_FT_DIR;
    case S_IFLNK:
        return EXT2_FT_SYMLINK;
    case S_IFCHR:
        return EXT2_FT_CHRDEV;
    case S_IFBLK:
        return EXT2_FT_BLKDEV;
    case S_IFIFO:
        return EXT2_FT_FIFO;
    default:
        return EXT2_FT_REG_FILE;
    }
}

static uint8_t *last_block(const Packer *packer)
{
    return packer->blocks->data + packer->blocks->len - BLOCK_BYTES;
}

/* Gives its number. */
static uint32_t add_block(Packer *packer)
{
    g_byte_array_set_size(packer->blocks, packer->blocks->len + BLOCK_BYTES);
    memset(last_block(packer), 0, BLOCK_BYTES);
    packer->used = 0;
    return packer->blocks->len / BLOCK_BYTES - 1;
}

static void add_entry(Packer *packer, const char *name, const Node *node)
{
    uint8_t *place = last_block(packer) + packer->used;
    struct ext2_dir_entry *entry = packer->last = (void *)place;
    size_t size = strlen(name);
    entry->inode = node->inode;
    entry->rec_len = (uint16_t)entry_bytes(name);
    entry->name_len = (uint16_t)(size | (size_t)file_type(node) << 8);
    memcpy(place + EXT2_DIR_ENTRY_HEADER_LEN, name, size); /* NOLINT(bugprone-not-null-terminated-result) */
    packer->used += entry->rec_len;
}

static void end_leaf(Filesystem *fs, Packer *packer)
{
    packer->last->rec_len += (uint16_t)(LEAF_BYTES - packer->used);
    ext2fs_initialize_dirent_tail(fs, EXT2_DIRENT_TAIL(last_block(packer), BLOCK_BYTES));
}

static int compare_hashes(const void *a, const void *b)
{
    const Hashed *one = a, *other = b;
    return (one->hash > other->hash) - (one->hash < other->hash);
}

static GArray *sort_by_hash(Filesystem *fs, const Node *directory)
{
    int version =
        fs->super->s_flags & EXT2_FLAGS_UNSIGNED_HASH ? EXT2_HASH_HALF_MD4_UNSIGNED : EXT2_HASH_HALF_MD4;
    GArray *sorted = g_array_new(FALSE, FALSE, sizeof(Hashed));
    for (GTreeNode *at = g_tree_node_first(directory->directory.entries); at; at = g_tree_node_next(at)) {
        Hashed hashed = { g_tree_node_value(at) };
        const char *name = hashed.entry->name;
        ext2fs_dirhash(version, name, (int)strlen(name), fs->super->s_hash_seed, &hashed.hash, NULL);
        g_array_append_val(sorted, hashed);
    }
    g_array_sort(sorted, compare_hashes);
    return sorted;
}

/* Gives a pointer to each leaf. The low bit of its hash says that the leaf before has that hash too. */
static GArray *add_leaves(Filesystem *fs, Packer *packer, const Node *directory)
{
    g_autoptr(GArray) sorted = sort_by_hash(fs, directory);
    GArray *pointers = g_array_new(FALSE, FALSE, sizeof(struct ext2_dx_entry));
    for (guint i = 0; i < sorted->len;) {
        const Hashed *next = &g_array_index(sorted, Hashed, i);
        struct ext2_dx_entry pointer = { next->hash | (i > 0 && next[-1].hash == next->hash),
                                         add_block(packer) };
        g_array_append_val(pointers, pointer);
        for (; i < sorted->len && packer->used + entry_bytes(next->entry->name) <= LEAF_BYTES; i++, next++)
            add_entry(packer, next->entry->name, next->entry->node);
        end_leaf(fs, packer);
    }
    return pointers;
}

/* The first pointer's hash is implied, and the counts take its place. */
static void fill_index(uint8_t *block, size_t offset, const struct ext2_dx_entry *pointers, size_t count)
{
    memcpy(block + offset, pointers, count * sizeof *pointers);
    struct ext2_dx_countlimit counts = { INDEX_SLOTS(offset), (uint16_t)count };
    memcpy(block + offset, &counts, sizeof counts);
}

static GArray *add_index_nodes(Packer *packer, const GArray *leaves)
{
    GArray *pointers = g_array_new(FALSE, FALSE, sizeof(struct ext2_dx_entry));
    for (guint i = 0; i < leaves->len; i += INDEX_SLOTS(NODE_INDEX_OFFSET)) {
        const struct ext2_dx_entry *first = &g_array_index(leaves, struct ext2_dx_entry, i);
        struct ext2_dx_entry pointer = { first->hash, add_block(packer) };
        g_array_append_val(pointers, pointer);
        ((struct ext2_dir_entry *)last_block(packer))->rec_len = BLOCK_BYTES;
        fill_index(last_block(packer), NODE_INDEX_OFFSET, first,
                   MIN(leaves->len - i, INDEX_SLOTS(NODE_INDEX_OFFSET)));
    }
    return pointers;
}

/* To a reader that knows no index, the root is a ".." that fills the block. */
static void add_indexed(Filesystem *fs, Packer *packer, const Node *directory)
{
    packer->last->rec_len = BLOCK_BYTES - DOT_BYTES;
    g_autoptr(GArray) leaves = add_leaves(fs, packer, directory);
    bool is_deep = leaves->len > INDEX_SLOTS(ROOT_INDEX_OFFSET);
    g_autoptr(GArray) pointers = is_deep ? add_index_nodes(packer, leaves) : g_array_ref(leaves);
    struct ext2_dx_root_info info = { .hash_version = EXT2_HASH_HALF_MD4,
                                      .info_length = sizeof info,
                                      .indirect_levels = is_deep };
    memcpy(packer->blocks->data + 2 * DOT_BYTES, &info, sizeof info);
    fill_index(packer->blocks->data, ROOT_INDEX_OFFSET, (void *)pointers->data, pointers->len);
}

GByteArray *ext4_directory_pack(Filesystem *fs, const Node *directory, GError **error)
{
    g_autoptr(GByteArray) blocks = g_byte_array_new();
    Packer packer = { blocks };
    add_block(&packer);
    add_entry(&packer, ".", directory);
    add_entry(&packer, "..", directory->directory.parent ?: directory);
    if (listing_bytes(directory) > LEAF_BYTES) {
        add_indexed(fs, &packer, directory);
    } else {
        for (GTreeNode *at = g_tree_node_first(directory->directory.entries); at; at = g_tree_node_next(at))
            add_entry(&packer, g_tree_node_key(at), ((const Entry *)g_tree_node_value(at))->node);
        end_leaf(fs, &packer);
    }
    for (guint at = 0; at < blocks->len; at += BLOCK_BYTES)
        if (!ext4_check(ext2fs_dir_block_csum_set(fs, directory->inode, (void *)(blocks->data + at)),
                        "sum a directory", error))
            return NULL;
    return g_steal_pointer(&blocks);
}
