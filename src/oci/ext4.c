#include "oci/ext4.h"

#include "base/io.h"
#include "oci/ext4_directory.h"

#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#define INODE_EXTENTS 4
/* Fewer than a block of the tree holds, to allow for the levels above it. */
#define BLOCK_EXTENTS 300
/* With the two bits of epoch beside the nanoseconds. */
#define SECONDS_MAX ((INT64_C(3) << 32) + INT32_MAX)

typedef struct {
    int disk_fd;
    Filesystem *fs;
    blk64_t goal;
} Writer;

static Node *node_at(GTreeNode *at)
{
    return ((const Entry *)g_tree_node_value(at))->node;
}

static GArray *contents_of(const Node *node)
{
    return S_ISREG(node->attributes.mode) ? node->file.runs : NULL;
}

/* Every node once, in the order of the inode numbers that this gives them. A directory's are together. */
static GPtrArray *number_nodes(Node *root)
{
    GPtrArray *nodes = g_ptr_array_new();
    root->inode = EXT2_ROOT_INO;
    g_ptr_array_add(nodes, root);
    for (guint i = 0; i < nodes->len; i++) {
        const Node *parent = nodes->pdata[i];
        if (!S_ISDIR(parent->attributes.mode))
            continue;
        for (GTreeNode *at = g_tree_node_first(parent->directory.entries); at; at = g_tree_node_next(at)) {
            if (node_at(at)->inode == 0) {
                node_at(at)->inode = EXT2_GOOD_OLD_FIRST_INO + nodes->len - 1;
                g_ptr_array_add(nodes, node_at(at));
            }
        }
    }
    return nodes;
}

static bool fits_in_inode(const char *target)
{
    return strlen(target) < EXT2_N_BLOCKS * sizeof(uint32_t);
}

static uint64_t blocks_to_come(const Node *node)
{
    uint64_t count = node->attributes.xattrs ? 1 : 0;
    const GArray *runs = contents_of(node);
    if (S_ISDIR(node->attributes.mode))
        return count + ext4_directory_max_blocks(node);
    if (S_ISLNK(node->attributes.mode))
        return count + !fits_in_inode(node->target);
    return count + (runs && runs->len > INODE_EXTENTS ? 2 + runs->len / BLOCK_EXTENTS : 0);
}

static bool settle(const GPtrArray *nodes, Blocks *blocks, FilesystemNeeds *needs, GError **error)
{
    *needs = (FilesystemNeeds){ .inodes = EXT2_GOOD_OLD_FIRST_INO + nodes->len };
    if (!blocks_seal(blocks, &needs->contents_end, error))
        return false;
    for (guint i = 0; i < nodes->len; i++) {
        GArray *runs = contents_of(nodes->pdata[i]);
        if (runs && !blocks_compact(blocks, runs, error))
            return false;
        needs->more_blocks += blocks_to_come(nodes->pdata[i]);
    }
    return true;
}

static void mark_used(Filesystem *fs, const Node *node)
{
    ext2fs_mark_inode_bitmap2(fs->inode_map, node->inode);
    if (S_ISDIR(node->attributes.mode)) {
        dgrp_t group = ext2fs_group_of_ino(fs, node->inode);
        ext2fs_bg_used_dirs_count_set(fs, group, ext2fs_bg_used_dirs_count(fs, group) + 1);
    }
    const GArray *runs = contents_of(node);
    for (guint i = 0; runs && i < runs->len; i++) {
        const Run *run = &g_array_index(runs, Run, i);
        ext2fs_mark_block_bitmap_range2(fs->block_map, run->physical, run->count);
    }
}

static uint16_t link_count(const Node *node)
{
    if (!S_ISDIR(node->attributes.mode))
        return (uint16_t)node->names;
    uint32_t count = 2;
    for (GTreeNode *at = g_tree_node_first(node->directory.entries); at; at = g_tree_node_next(at))
        count += S_ISDIR(node_at(at)->attributes.mode);
    return count > EXT2_LINK_MAX ? 1 : (uint16_t)count;
}

static struct ext2_inode_large describe(const Node *node)
{
    const Attributes *attributes = &node->attributes;
    int64_t seconds = CLAMP(attributes->mtime.tv_sec, INT32_MIN, SECONDS_MAX);
    uint32_t epoch = (uint32_t)((seconds - (int32_t)seconds) >> 32);
    struct ext2_inode_large inode = {
        .i_mode = (uint16_t)attributes->mode,
        .i_uid = (uint16_t)attributes->uid,
        .i_gid = (uint16_t)attributes->gid,
        .i_links_count = link_count(node),
        .i_extra_isize = sizeof inode - EXT2_GOOD_OLD_INODE_SIZE,
    };
    ext2fs_set_i_uid_high(inode, attributes->uid >> 16);
    ext2fs_set_i_gid_high(inode, attributes->gid >> 16);
    inode.i_atime = inode.i_ctime = inode.i_crtime = inode.i_mtime = (uint32_t)seconds;
    inode.i_atime_extra = inode.i_ctime_extra = inode.i_crtime_extra = inode.i_mtime_extra =
        (uint32_t)attributes->mtime.tv_nsec << EXT4_EPOCH_BITS | epoch;
    return inode;
}

static bool map_runs(Filesystem *fs, ext2_ino_t number, struct ext2_inode *inode, const GArray *runs,
                     GError **error)
{
    ext2_extent_handle_t tree = NULL;
    errcode_t code = ext2fs_extent_open2(fs, number, inode, &tree);
    for (guint i = 0; code == 0 && runs && i < runs->len; i++) {
        const Run *run = &g_array_index(runs, Run, i);
        struct ext2fs_extent extent = { .e_pblk = run->physical,
                                        .e_lblk = run->logical,
                                        .e_len = run->count };
        code = ext2fs_iblk_add_blocks(fs, inode, run->count)
                   ?: ext2fs_extent_insert(tree, EXT2_EXTENT_INSERT_AFTER, &extent)
                   ?: ext2fs_extent_fix_parents(tree);
    }
    ext2fs_extent_free(tree);
    return ext4_check(code, "map a file's blocks", error);
}

/* Gives an inode these contents, in blocks that are allocated now. */
static bool store(Writer *writer, ext2_ino_t number, struct ext2_inode *inode, const void *data, size_t size,
                  GError **error)
{
    g_autoptr(GArray) runs = g_array_new(FALSE, FALSE, sizeof(Run));
    for (size_t done = 0; done < size;) {
        blk64_t first, count, wanted = MIN(howmany(size - done, BLOCK_BYTES), GROUP_BLOCKS);
        if (!ext4_check(ext2fs_new_range(writer->fs, 0, writer->goal, wanted, NULL, &first, &count),
                        "allocate blocks", error))
            return false;
        ext2fs_mark_block_bitmap_range2(writer->fs->block_map, first, (unsigned)count);
        size_t step = MIN(size - done, count * BLOCK_BYTES);
        if (!io_pwrite_all(writer->disk_fd, (const char *)data + done, step, first * BLOCK_BYTES, error))
            return false;
        Run run = { (uint32_t)(done / BLOCK_BYTES), (uint32_t)count, first };
        g_array_append_val(runs, run);
        writer->goal = first + count;
        done += step;
    }
    inode->i_size = (uint32_t)size;
    return map_runs(writer->fs, number, inode, runs, error);
}

static bool fill_directory(Writer *writer, const Node *node, struct ext2_inode *inode, GError **error)
{
    g_autoptr(GByteArray) blocks = ext4_directory_pack(writer->fs, node, error);
    if (blocks && blocks->len > BLOCK_BYTES)
        inode->i_flags |= EXT2_INDEX_FL;
    return blocks && store(writer, node->inode, inode, blocks->data, blocks->len, error);
}

static void fill_device(const Node *node, struct ext2_inode *inode)
{
    uint32_t major = node->device.major, minor = node->device.minor;
    if (major < 256 && minor < 256)
        inode->i_block[0] = major << 8 | minor;
    else
        inode->i_block[1] = (minor & 0xff) | major << 8 | (minor >> 8) << 20;
}

static bool fill(Writer *writer, const Node *node, struct ext2_inode *inode, GError **error)
{
    switch (node->attributes.mode & S_IFMT) {
    case S_IFDIR:
        return fill_directory(writer, node, inode, error);
    case S_IFREG:
        inode->i_size = (uint32_t)node->file.size;
        inode->i_size_high = (uint32_t)(node->file.size >> 32);
        return map_runs(writer->fs, node->inode, inode, node->file.runs, error);
    case S_IFLNK:
        if (!fits_in_inode(node->target))
            return store(writer, node->inode, inode, node->target, strlen(node->target), error);
        inode->i_size = (uint32_t)g_strlcpy((char *)inode->i_block, node->target, sizeof inode->i_block);
        return true;
    case S_IFIFO:
        return true;
    default:
        fill_device(node, inode);
        return true;
    }
}

static bool write_xattrs(Filesystem *fs, const Node *node, GError **error)
{
    const GArray *xattrs = node->attributes.xattrs;
    struct ext2_xattr_handle *handle = NULL;
    errcode_t code = ext2fs_xattrs_open(fs, node->inode, &handle);
    for (guint i = 0; code == 0 && i < xattrs->len; i++) {
        const Xattr *xattr = &g_array_index(xattrs, Xattr, i);
        size_t size;
        const void *value = g_bytes_get_data(xattr->value, &size);
        code = ext2fs_xattr_set(handle, xattr->name, value ?: "", size);
    }
    if (handle)
        ext2fs_xattrs_close(&handle);
    if (code == EINVAL)
        return fail(error, BERTH_ERROR_INVALID, "a file of the image has a damaged ACL");
    return ext4_check(code, "write extended attributes", error);
}

static bool write_node(Writer *writer, const Node *node, GError **error)
{
    Filesystem *fs = writer->fs;
    struct ext2_inode_large inode = describe(node);
    struct ext2_inode *start = (struct ext2_inode *)&inode;
    /* libext2fs reads the inode back as it works on it. */
    return ext4_check(ext2fs_write_inode_full(fs, node->inode, start, sizeof inode), "write an inode",
                      error) &&
           fill(writer, node, start, error) &&
           ext4_check(ext2fs_write_inode(fs, node->inode, start), "write an inode", error) &&
           (!node->attributes.xattrs || write_xattrs(fs, node, error));
}

/* e2fsck insists on it. */
static bool add_lost_and_found(Tree *tree, GError **error)
{
    const Entry *own = g_tree_lookup(tree_root(tree)->directory.entries, "lost+found");
    return (own && S_ISDIR(own->node->attributes.mode)) ||
           tree_add(tree, "lost+found", &(Attributes){ S_IFDIR | 0700 }, error);
}

bool ext4_write(int disk_fd, Tree *tree, Blocks *blocks, GError **error)
{
    if (!add_lost_and_found(tree, error))
        return false;
    g_autoptr(GPtrArray) nodes = number_nodes(tree_root(tree));
    FilesystemNeeds needs;
    if (!settle(nodes, blocks, &needs, error))
        return false;
    g_autoptr(Filesystem) fs = ext4_format(disk_fd, blocks, &needs, error);
    if (!fs)
        return false;

    for (guint i = 0; i < nodes->len; i++)
        mark_used(fs, nodes->pdata[i]);
    Writer writer = { disk_fd, fs, needs.contents_end };
    for (guint i = 0; i < nodes->len; i++)
        if (!write_node(&writer, nodes->pdata[i], error))
            return false;
    return ext4_flush(fs, error);
}
