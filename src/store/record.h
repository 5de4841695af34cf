/* A record is a chunk that describes others: a type byte, a version byte, then its fields. */
#pragma once

#include "store/reader.h"
#include "wire/codec.h"

typedef struct {
    const char *noun;
    uint8_t tag, version;
    CodecFunc *codec;
} RecordType;

/* Fails with TOO_LARGE if it does not fit in a chunk. */
GBytes *record_encode(const RecordType *type, const void *record, GError **error);
/* Trusts nothing. Fails with CORRUPT, or with UNSUPPORTED, naming the version. */
bool record_decode(const RecordType *type, const void *data, size_t size, void *record, GError **error);

bool record_put(const RecordType *type, StoreWriter *writer, const Ctx *ctx, const void *record, Key *chunk,
                GError **error);
bool record_get(const RecordType *type, Reader *reader, const Ctx *ctx, const Key *chunk, void *record,
                GError **error);

extern const RecordType manifest_record, node_record, region_record;
