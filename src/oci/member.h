/* What a tar header says, checked against what ext4 can hold. Each call fails with INVALID or TOO_LARGE. */
#pragma once

#include "oci/tree.h"

#include <archive_entry.h>

/* A name as the tree takes them, or "" for the root. Fails if ".." leads out of the root. */
char *member_path(const char *name, GError **error);
/* `xattr_bytes` gets the room that its extended attributes take. */
bool member_attributes(struct archive_entry *member, Attributes *attributes, size_t *xattr_bytes,
                       GError **error);
