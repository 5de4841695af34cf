/* The blocks of one directory, laid out in a single pass. libext2fs's own ext2fs_link() searches the whole
 * directory for each name, and makes no index. */
#pragma once

#include "oci/ext4_format.h"
#include "oci/tree.h"

/* No fewer than ext4_directory_pack() gives. */
uint64_t ext4_directory_max_blocks(const Node *directory);
/* Whole blocks, with their checksums. The directory, its parent and its entries have their inode numbers, and
 * its inode has been written. One of several blocks has a hash index. */
GByteArray *ext4_directory_pack(Filesystem *fs, const Node *directory, GError **error);
