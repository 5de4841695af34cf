/* For the targets that decode the store's records. */
#pragma once

#include "fuzz.h"
#include "store/record.h"

/* A record has one encoding, so whatever is accepted must encode to the same bytes. */
static inline bool decode_exactly(const RecordType *type, const uint8_t *data, size_t size, void *record)
{
    if (size > CHUNK_MAX_BYTES || !record_decode(type, data, size, record, NULL))
        return false;
    g_autoptr(GBytes) input = g_bytes_new_static(data, size);
    g_autoptr(GBytes) again = record_encode(type, record, NULL);
    g_assert(again && g_bytes_equal(again, input));
    return true;
}
