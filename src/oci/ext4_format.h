/* The frame of the filesystem: its size, superblock, group tables and journal. */
#pragma once

#include "oci/blocks.h"

#include <sys/types.h>

#include <ext2fs/ext2fs.h>

typedef struct struct_ext2_filsys Filesystem;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Filesystem, ext2fs_free)

typedef struct {
    uint64_t contents_end; /* from blocks_seal() */
    uint64_t more_blocks;  /* at most, for directories, links, attributes and extent trees */
    uint32_t inodes;
} FilesystemNeeds;

/* Sizes the file, and leaves the blocks before `contents_end` for the caller to mark. */
Filesystem *ext4_format(int disk_fd, const Blocks *blocks, const FilesystemNeeds *needs, GError **error);
/* Writes out all that is still in memory. */
bool ext4_flush(Filesystem *fs, GError **error);

/* True if libext2fs's `code` is 0. Otherwise the error says "cannot `action`". */
bool ext4_check(errcode_t code, const char *action, GError **error);
