#include "oci/ext4_format.h"

#include "base/cleanup.h"
#include "base/crypto.h"
#include "base/io.h"

#include <sys/param.h>

#define INODE_BYTES 256
#define INODES_PER_BLOCK (BLOCK_BYTES / INODE_BYTES)
/* One for every 16 KiB, unless the image's files are smaller than that. */
#define GROUP_INODES 8192U
#define GROUP_INODES_MAX (8 * BLOCK_BYTES)
#define LOG_GROUPS_PER_FLEX 4
#define JOURNAL_BLOCKS 4096
/* For the mount points that a guest makes before it has grown the filesystem. */
#define SPARE_BLOCKS 256
#define SPARE_INODES 64
/* libext2fs drops a last group that is smaller than its own inode table. */
#define SIZE_STEP_BLOCKS 4096

typedef struct {
    uint64_t blocks;
    uint32_t groups, group_inodes;
} Geometry;

bool ext4_check(errcode_t code, const char *action, GError **error)
{
    if (code == 0)
        return true;
    if (code > 0 && code < EXT2_ET_BASE) {
        errno = (int)code;
        return fail_errno(error, "cannot %s", action);
    }
    initialize_ext2_error_table();
    return fail(error, BERTH_ERROR_INTERNAL, "cannot %s: %s", action, error_message(code));
}

/* Each group's tables need room, which may call for another group. */
static Geometry choose_geometry(const Blocks *blocks, const FilesystemNeeds *needs)
{
    uint32_t inodes = needs->inodes + SPARE_INODES;
    uint64_t groups = MAX(needs->contents_end / GROUP_BLOCKS + 1, howmany(inodes, GROUP_INODES_MAX));
    for (;; groups++) {
        uint32_t group_inodes = (uint32_t)MAX(GROUP_INODES, roundup(howmany(inodes, groups), 1024));
        uint64_t table = group_inodes / INODES_PER_BLOCK;
        uint64_t more = groups * (table + 2) + JOURNAL_BLOCKS + needs->more_blocks + SPARE_BLOCKS;
        uint64_t end =
            MAX(blocks_advance(blocks, needs->contents_end, more), (groups - 1) * GROUP_BLOCKS + 1);
        end = roundup(end, SIZE_STEP_BLOCKS);
        if (end <= groups * GROUP_BLOCKS)
            return (Geometry){ end, (uint32_t)groups, group_inodes };
    }
}

static Filesystem *initialize(int disk_fd, const Geometry *geometry, GError **error)
{
    struct ext2_super_block wanted = {
        .s_inodes_count = geometry->groups * geometry->group_inodes,
        .s_log_block_size = 2,
        .s_rev_level = EXT2_DYNAMIC_REV,
        .s_inode_size = INODE_BYTES,
        .s_desc_size = EXT2_MIN_DESC_SIZE_64BIT,
        .s_log_groups_per_flex = LOG_GROUPS_PER_FLEX,
        .s_feature_compat = EXT2_FEATURE_COMPAT_EXT_ATTR | EXT2_FEATURE_COMPAT_DIR_INDEX,
        .s_feature_incompat = EXT2_FEATURE_INCOMPAT_FILETYPE | EXT3_FEATURE_INCOMPAT_EXTENTS |
                              EXT4_FEATURE_INCOMPAT_64BIT | EXT4_FEATURE_INCOMPAT_FLEX_BG,
        .s_feature_ro_compat = EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER | EXT2_FEATURE_RO_COMPAT_LARGE_FILE |
                               EXT4_FEATURE_RO_COMPAT_HUGE_FILE | EXT4_FEATURE_RO_COMPAT_DIR_NLINK |
                               EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE | EXT4_FEATURE_RO_COMPAT_METADATA_CSUM,
    };
    ext2fs_blocks_count_set(&wanted, geometry->blocks);

    /* libext2fs closes the descriptor that it is given. */
    int own_fd = dup(disk_fd);
    if (own_fd < 0 || ftruncate(disk_fd, (off_t)(geometry->blocks * BLOCK_BYTES)) < 0) {
        fail_errno(error, "cannot size the disk image");
        fd_close(&own_fd);
        return NULL;
    }
    g_autofree char *name = g_strdup_printf("%d", own_fd);
    Filesystem *fs = NULL;
    if (!ext4_check(ext2fs_initialize(name, EXT2_FLAG_64BITS, &wanted, unixfd_io_manager, &fs),
                    "start the filesystem", error))
        return NULL;

    struct ext2_super_block *super = fs->super;
    crypto_random(super->s_uuid, sizeof super->s_uuid);
    crypto_random(super->s_hash_seed, sizeof super->s_hash_seed);
    super->s_def_hash_version = EXT2_HASH_HALF_MD4;
    super->s_checksum_type = EXT2_CRC32C_CHKSUM;
    super->s_default_mount_opts = EXT2_DEFM_XATTR_USER | EXT2_DEFM_ACL;
    super->s_max_mnt_count = -1;
    ext2fs_init_csum_seed(fs);
    return fs;
}

static bool take(Filesystem *fs, blk64_t from, unsigned count, blk64_t *first, GError **error)
{
    blk64_t last = ext2fs_blocks_count(fs->super) - 1;
    if (!ext4_check(ext2fs_get_free_blocks2(fs, from, last, (int)count, fs->block_map, first),
                    "place a group's tables", error))
        return false;
    ext2fs_mark_block_bitmap_range2(fs->block_map, *first, count);
    return true;
}

/* flex_bg lets a group's tables lie anywhere, so all go behind the contents. */
static bool place_tables(Filesystem *fs, blk64_t at, GError **error)
{
    for (dgrp_t group = 0; group < fs->group_desc_count; group++) {
        if (!take(fs, at, fs->inode_blocks_per_group + 2, &at, error))
            return false;
        ext2fs_block_bitmap_loc_set(fs, group, at);
        ext2fs_inode_bitmap_loc_set(fs, group, at + 1);
        ext2fs_inode_table_loc_set(fs, group, at + 2);
        ext2fs_bg_flags_zap(fs, group);
        ext2fs_bg_flags_set(fs, group, EXT2_BG_INODE_ZEROED);
        at += fs->inode_blocks_per_group + 2;
    }
    return true;
}

static bool reserve_inodes(Filesystem *fs, GError **error)
{
    for (ext2_ino_t number = 1; number < EXT2_FIRST_INODE(fs->super); number++) {
        ext2fs_mark_inode_bitmap2(fs->inode_map, number);
        if (!ext4_check(ext2fs_write_inode(fs, number, &(struct ext2_inode){ 0 }), "write an inode", error))
            return false;
    }
    return true;
}

Filesystem *ext4_format(int disk_fd, const Blocks *blocks, const FilesystemNeeds *needs, GError **error)
{
    Geometry geometry = choose_geometry(blocks, needs);
    if (!blocks_check_fit(blocks, geometry.blocks, error))
        return NULL;
    g_autoptr(Filesystem) fs = initialize(disk_fd, &geometry, error);
    if (!fs || !place_tables(fs, needs->contents_end, error) || !reserve_inodes(fs, error))
        return NULL;
    return g_steal_pointer(&fs);
}

/* The counts of free blocks and inodes are not kept up on the way, but taken from the bitmaps. */
bool ext4_flush(Filesystem *fs, GError **error)
{
    int flags = EXT2_MKJOURNAL_LAZYINIT | EXT2_MKJOURNAL_NO_MNT_CHECK;
    return ext4_check(ext2fs_calculate_summary_stats(fs, 0), "count the free blocks", error) &&
           ext4_check(ext2fs_add_journal_inode2(fs, JOURNAL_BLOCKS, ext2fs_inode_table_loc(fs, 0), flags),
                      "add the journal", error) &&
           ext4_check(ext2fs_set_gdt_csum(fs), "sum the group descriptors", error) &&
           ext4_check(ext2fs_flush2(fs, EXT2_FLAG_FLUSH_NO_SYNC), "write the superblock", error) &&
           ext4_check(io_channel_flush(fs->io), "write the disk image", error);
}
