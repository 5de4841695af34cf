/* Where an image's bytes come from: a registry or an archive. Nothing that a source gives has been verified.
 */
#pragma once

#include "base/stream.h"
#include "oci/manifest.h"

typedef struct Source Source;

/* The first member of a registry's or an archive's own struct. */
struct Source {
    /* Both pass on all of what is pointed at. An error of the sink's ends them, and is theirs. */
    bool (*read_manifest)(Source *source, const Ctx *ctx, const Descriptor *manifest, ByteSink sink,
                          GError **error);
    bool (*read_blob)(Source *source, const Ctx *ctx, const Layer *blob, ByteSink sink, GError **error);
    void (*free)(Source *source);
};

/* Passes on a blob, and then fails with INVALID unless it had the size and digest that it should. What the
 * sink did with it must not be used before that. */
bool source_read_layer(Source *source, const Ctx *ctx, const Layer *layer, ByteSink sink, GError **error);
/* A verified document. Also fails with TOO_LARGE. */
json_t *source_read_manifest(Source *source, const Ctx *ctx, const Descriptor *manifest, GError **error);
GBytes *source_read_config(Source *source, const Ctx *ctx, const Layer *config, GError **error);

/* A sink that appends to a document, and fails with TOO_LARGE. */
ByteSink document_sink(GByteArray *document);
