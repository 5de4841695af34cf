#include "oci/source.h"

#include "oci/bounds.h"

#include <inttypes.h>

typedef struct {
    ByteSink sink;
    const Descriptor *expected;
    Verifier *verifier;
    uint64_t size;
    GError *refusal; /* the sink's */
} Check;

static bool append(void *data, const Ctx *ctx, const void *bytes, size_t size, GError **error)
{
    GByteArray *document = data;
    if (document->len + size > OCI_DOCUMENT_MAX_BYTES)
        return fail(error, BERTH_ERROR_TOO_LARGE, "it is over the %" PRIu64 " MiB that a document may have",
                    OCI_DOCUMENT_MAX_BYTES / MIB);
    g_byte_array_append(document, bytes, (guint)size);
    return true;
}

ByteSink document_sink(GByteArray *document)
{
    return (ByteSink){ append, document };
}

/* A blob that was changed on its way usually looks damaged to the sink long before its end. The wrong digest
 * is the better explanation, so the rest is still read. */
static bool pass_on(void *data, const Ctx *ctx, const void *bytes, size_t size, GError **error)
{
    Check *check = data;
    check->size += size;
    if (check->size > check->expected->size)
        return fail(error, BERTH_ERROR_INVALID, "it is longer than the %" PRIu64 " bytes that it should have",
                    check->expected->size);
    if (check->verifier)
        verifier_add(check->verifier, bytes, size);
    if (check->refusal || check->sink.write(check->sink.data, ctx, bytes, size, &check->refusal))
        return true;
    return (check->verifier && error_is(check->refusal, BERTH_ERROR_INVALID)) ||
           fail_with(error, check->refusal);
}

static bool conclude(const Check *check, GError **error)
{
    if (check->size != check->expected->size)
        return fail(error, BERTH_ERROR_INVALID, "it has %" PRIu64 " bytes, but should have %" PRIu64,
                    check->size, check->expected->size);
    return (!check->verifier || verifier_finish(check->verifier, "digest", error)) &&
           (!check->refusal || fail_with(error, check->refusal));
}

static bool read_checked(Source *source, const Ctx *ctx, const Layer *wanted, bool is_manifest, ByteSink sink,
                         GError **error)
{
    g_autoptr(Verifier) verifier = *wanted->blob.digest.text ? verifier_new(&wanted->blob.digest) : NULL;
    Check check = { sink, &wanted->blob, verifier };
    ByteSink checking = { pass_on, &check };
    bool ok = (is_manifest ? source->read_manifest(source, ctx, &wanted->blob, checking, error)
                           : source->read_blob(source, ctx, wanted, checking, error)) &&
              conclude(&check, error);
    g_clear_error(&check.refusal);
    return ok;
}

bool source_read_layer(Source *source, const Ctx *ctx, const Layer *layer, ByteSink sink, GError **error)
{
    return read_checked(source, ctx, layer, false, sink, error);
}

static GBytes *read_document(Source *source, const Ctx *ctx, const Layer *wanted, bool is_manifest,
                             GError **error)
{
    g_autoptr(GByteArray) document = g_byte_array_new();
    if (!read_checked(source, ctx, wanted, is_manifest, document_sink(document), error))
        return NULL;
    return g_byte_array_free_to_bytes(g_steal_pointer(&document));
}

json_t *source_read_manifest(Source *source, const Ctx *ctx, const Descriptor *manifest, GError **error)
{
    g_autoptr(GBytes) bytes = read_document(source, ctx, &(Layer){ *manifest }, true, error);
    json_t *document = bytes ? document_parse(bytes, error) : NULL;
    if (!document)
        fail_prefix(error, "the manifest");
    return document;
}

GBytes *source_read_config(Source *source, const Ctx *ctx, const Layer *config, GError **error)
{
    return read_document(source, ctx, config, false, error);
}
