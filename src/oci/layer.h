/* Applies layers, in order, to one disk image. This is the work of the confined process. */
#pragma once

#include "base/stream.h"
#include "oci/digest.h"

#include <stdint.h>

typedef struct Unpacker Unpacker;

/* Borrows the descriptor of an empty file. */
Unpacker *unpacker_new(int disk_fd, uint64_t max_bytes);
void unpacker_free(Unpacker *self);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Unpacker, unpacker_free)

/* Reads the layer to its end. Fails with INVALID or TOO_LARGE, after which the unpacker can only be freed. */
bool unpacker_apply(Unpacker *self, ByteSource layer, const OciDigest *diff_id, GError **error);
/* Writes the filesystem. */
bool unpacker_finish(Unpacker *self, GError **error);
