/* Expands a stream that is gzip, zstd, xz, bzip2 or plain, in bounded memory. Its first bytes say which,
 * since media types are often wrong. */
#pragma once

#include "base/stream.h"

#define DECOMPRESS_MAGIC_BYTES 6

/* Whether a stream that starts so is anything but plain. */
bool decompress_recognizes(const uint8_t *start, size_t size);

typedef struct Decompressor Decompressor;

Decompressor *decompressor_new(ByteSource compressed);
void decompressor_free(Decompressor *self);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Decompressor, decompressor_free)

/* Its reads fail with INVALID for damaged data, and TOO_LARGE for a window over the limit. */
ByteSource decompressor_output(Decompressor *self);
