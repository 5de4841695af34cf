#include "store/record.h"

#include <stdlib.h>

GBytes *record_encode(const RecordType *type, const void *record, GError **error)
{
    Codec codec = codec_writer();
    codec_raw(&codec, (uint8_t[]){ type->tag, type->version }, 2);
    type->codec(&codec, (void *)record);
    g_autoptr(GBytes) bytes = g_bytes_new_with_free_func(codec.out, codec.used, free, codec.out);
    if (codec.failed)
        return fail_null(error, BERTH_ERROR_INVALID, "the %s holds a value that cannot be stored",
                         type->noun);
    if (codec.used > CHUNK_MAX_BYTES)
        return fail_null(error, BERTH_ERROR_TOO_LARGE, "the %s is larger than %lu bytes", type->noun,
                         CHUNK_MAX_BYTES);
    return g_steal_pointer(&bytes);
}

bool record_decode(const RecordType *type, const void *data, size_t size, void *record, GError **error)
{
    Codec codec = codec_reader(data, size);
    uint8_t tag, version;
    codec_u8(&codec, &tag);
    codec_u8(&codec, &version);
    if (tag != type->tag || version == 0)
        return fail(error, BERTH_ERROR_CORRUPT, "it is not a %s", type->noun);
    if (version > type->version)
        return fail(error, BERTH_ERROR_UNSUPPORTED,
                    "the %s has format version %u, and this Berth reads up to %u: upgrade Berth", type->noun,
                    version, type->version);
    type->codec(&codec, record);
    return (!codec.failed && codec.left == 0) ||
           fail(error, BERTH_ERROR_CORRUPT, "the %s is malformed", type->noun);
}

bool record_put(const RecordType *type, StoreWriter *writer, const Ctx *ctx, const void *record, Key *chunk,
                GError **error)
{
    g_autoptr(GBytes) bytes = record_encode(type, record, error);
    return bytes && store_writer_put(writer, ctx, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes),
                                     chunk, error);
}

bool record_get(const RecordType *type, Reader *reader, const Ctx *ctx, const Key *chunk, void *record,
                GError **error)
{
    g_autofree void *data = g_malloc(CHUNK_MAX_BYTES);
    size_t size;
    if (!reader_get(reader, ctx, chunk, data, &size, error))
        return false;
    if (record_decode(type, data, size, record, error))
        return true;
    ChunkId id = chunk_id(chunk);
    return fail_prefix(error, "chunk %s", chunk_id_format(&id).text);
}
