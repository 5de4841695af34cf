/* Reads a multipart/form-data body as a stream, in flat memory. */
#pragma once

#include "base/stream.h"

#define MULTIPART_HEAD_MAX_BYTES (16 * 1024UL) /* of one part */
/* Of the preamble and the parts that are not read, together. */
#define MULTIPART_SKIPPED_MAX_BYTES (1024 * 1024UL)

typedef struct Multipart Multipart;

/* Fails with INVALID unless the Content-Type has a boundary. */
Multipart *multipart_new(const char *content_type, ByteSource body, GError **error);
void multipart_free(Multipart *multipart);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Multipart, multipart_free)

typedef struct {
    const char *name;     /* NULL after the last part */
    const char *filename; /* or NULL */
    ByteSource contents;
} Part;

/* A part is valid until the next call. Fails with INVALID or TOO_LARGE, or as the body did. */
bool multipart_next(Multipart *multipart, const Ctx *ctx, Part *part, GError **error);
