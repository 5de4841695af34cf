/* libarchive's tar reader over a ByteSource, with a bound on each member's headers. Names are handed over as
 * the bytes that they are, since the program never leaves the C locale. */
#pragma once

#include "base/stream.h"

#include <archive_entry.h>
#include <stdint.h>

/* Passes over up to `size` bytes of the source without reading them, and says how many. */
typedef uint64_t TarSkipFunc(void *source_data, uint64_t size);

typedef struct Tar Tar;

/* `skip` may be NULL. Every call fails with the source's error, INVALID or TOO_LARGE. */
Tar *tar_open(ByteSource source, TarSkipFunc *skip, GError **error);
void tar_free(Tar *tar);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tar, tar_free)

/* `*member` has a name and lasts until the next call. At the end it is NULL. */
bool tar_next(Tar *tar, struct archive_entry **member, GError **error);
/* Just after tar_next(), where in the source the member's contents start. */
uint64_t tar_position(Tar *tar);

typedef struct {
    const void *data;
    size_t size;     /* 0 at the member's end */
    uint64_t offset; /* in the file; a sparse one has gaps */
} TarPiece;

bool tar_read(Tar *tar, TarPiece *piece, GError **error);
