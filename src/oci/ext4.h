/* Writes an ext4 filesystem around the contents that `blocks` has placed. It has the features of the system
 * image's (src/image/build.sh), so that a guest can grow it while it is mounted. */
#pragma once

#include "oci/tree.h"

/* Fails with TOO_LARGE if it would be over the limit of `blocks`, and INVALID for a damaged ACL. */
bool ext4_write(int disk_fd, Tree *tree, Blocks *blocks, GError **error);
