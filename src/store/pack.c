#include "store/pack.h"

#include "base/text.h"
#include "catalog/writers.h"

#include <endian.h>
#include <string.h>

#define WRITER_DIGITS (2 * sizeof(Uuid))

bool pack_name_parse(const char *name, Uuid *writer)
{
    g_autofree char *digits = g_strndup(name, WRITER_DIGITS);
    return hex_decode(digits, writer, sizeof *writer) && name[WRITER_DIGITS] == '-' &&
           g_ascii_string_to_unsigned(name + WRITER_DIGITS + 1, 10, 0, UINT32_MAX, NULL, NULL);
}

int64_t pack_checksum(const uint8_t *sealed, size_t size)
{
    Digest digest = crypto_sha256(sealed, size);
    uint64_t first;
    memcpy(&first, digest.bytes, sizeof first);
    return (int64_t)be64toh(first);
}

void pack_builder_init(PackBuilder *builder, const Uuid *writer)
{
    *builder = (PackBuilder){ .writer = *writer,
                              .bytes = g_byte_array_new(),
                              .rows = g_array_new(false, false, sizeof(ChunkRow)) };
}

void pack_builder_clear(PackBuilder *builder)
{
    g_clear_pointer(&builder->bytes, g_byte_array_unref);
    g_clear_pointer(&builder->rows, g_array_unref);
}

void pack_builder_add(PackBuilder *builder, const ChunkRow *row, const uint8_t *sealed)
{
    g_byte_array_append(builder->bytes, sealed, row->place.size);
    g_array_append_vals(builder->rows, row, 1);
}

bool pack_builder_write(PackBuilder *builder, Store *store, const Ctx *ctx, const Uuid *org,
                        PackRecordFunc *record, GError **error)
{
    if (builder->rows->len == 0)
        return true;
    g_autofree char *name =
        g_strdup_printf("%s-%u", id_format_compact(&builder->writer).text, builder->number++);
    if (!store->objects->put(store->objects, ctx, name, builder->bytes->data, builder->bytes->len, error))
        return false;

    /* Once a writer has no row, a collection may delete its unrecorded packs, so none may be recorded. */
    g_autoptr(Txn) txn = txn_begin(store->catalog, ctx, TXN_WRITE, error);
    if (!txn || !writer_row_hold(txn, &builder->writer, error) ||
        !pack_row_insert(txn, name, org, builder->bytes->len, error))
        return false;
    uint32_t offset = 0;
    for (guint i = 0; i < builder->rows->len; i++) {
        const ChunkRow *row = &g_array_index(builder->rows, ChunkRow, i);
        if (!record(txn, row, name, offset, error))
            return false;
        offset += row->place.size;
    }
    if (!txn_commit(txn, error))
        return false;
    g_byte_array_set_size(builder->bytes, 0);
    g_array_set_size(builder->rows, 0);
    return true;
}
