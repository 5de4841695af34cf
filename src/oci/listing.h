/* Finds the members of an image's archive. This is the work of the confined process. */
#pragma once

#include "oci/protocol.h"

typedef bool ListingFunc(void *data, const UnpackMember *member, GError **error);

/* A compressed archive is first expanded into `scratch_fd`, an empty file. Fails with INVALID or TOO_LARGE.
 */
bool listing_read(int archive_fd, int scratch_fd, uint64_t max_bytes, ListingFunc *func, void *data,
                  GError **error);
