#include "core/packed_tar.h"

#include <archive.h>
#include <string.h>

/* bzip2 gives nothing before the end of its first block. */
#define AHEAD_BYTES (1024 * 1024UL)
#define HEADER_BYTES 512
#define MAGIC "ustar"
#define MAGIC_OFFSET 257

struct PackedTar {
    const Ctx *ctx;
    ByteSource source;
    GError *source_error;
    struct archive *expander; /* NULL unless it is an archive */
    size_t ahead_size, ahead_given;
    uint8_t ahead[AHEAD_BYTES];
};

void packed_tar_free(PackedTar *packed)
{
    archive_read_free(packed->expander);
    g_clear_error(&packed->source_error);
    g_free(packed);
}

/* NULL if libarchive lacks one of these, when it would run a program instead. */
static struct archive *expander_new(void)
{
    struct archive *archive = archive_read_new();
    if (archive_read_support_filter_gzip(archive) == ARCHIVE_OK &&
        archive_read_support_filter_bzip2(archive) == ARCHIVE_OK &&
        archive_read_support_filter_xz(archive) == ARCHIVE_OK &&
        archive_read_support_filter_zstd(archive) == ARCHIVE_OK &&
        archive_read_support_format_raw(archive) == ARCHIVE_OK)
        return archive;
    archive_read_free(archive);
    return NULL;
}

static bool begins_as_tar(const PackedTar *packed)
{
    struct archive *archive = expander_new();
    struct archive_entry *only;
    char header[HEADER_BYTES];
    bool is_tar = archive &&
                  archive_read_open_memory(archive, packed->ahead, packed->ahead_size) == ARCHIVE_OK &&
                  archive_read_next_header(archive, &only) == ARCHIVE_OK &&
                  archive_read_data(archive, header, sizeof header) == sizeof header &&
                  memcmp(header + MAGIC_OFFSET, MAGIC, strlen(MAGIC)) == 0;
    archive_read_free(archive);
    return is_tar;
}

static la_ssize_t pull(struct archive *archive, void *data, const void **buffer)
{
    PackedTar *packed = data;
    *buffer = packed->ahead;
    if (packed->ahead_given < packed->ahead_size)
        return (la_ssize_t)(packed->ahead_given = packed->ahead_size);
    if (packed->source_error)
        return -1;
    return packed->source.read(packed->source.data, packed->ctx, packed->ahead, AHEAD_BYTES,
                               &packed->source_error);
}

static bool fail_expanding(const PackedTar *packed, GError **error)
{
    if (packed->source_error)
        return fail_with(error, packed->source_error);
    return fail(error, BERTH_ERROR_INVALID, "the archive is damaged: %s",
                archive_error_string(packed->expander) ?: "it does not expand");
}

PackedTar *packed_tar_open(const Ctx *ctx, ByteSource source, GError **error)
{
    g_autoptr(PackedTar) packed = g_malloc(sizeof *packed);
    memset(packed, 0, offsetof(PackedTar, ahead));
    packed->ctx = ctx;
    packed->source = source;
    ssize_t got = stream_fill(source, ctx, packed->ahead, AHEAD_BYTES, error);
    if (got < 0)
        return NULL;
    packed->ahead_size = (size_t)got;
    if (!begins_as_tar(packed))
        return g_steal_pointer(&packed);

    packed->expander = expander_new();
    struct archive_entry *only;
    if (archive_read_open(packed->expander, packed, NULL, pull, NULL) == ARCHIVE_OK &&
        archive_read_next_header(packed->expander, &only) == ARCHIVE_OK)
        return g_steal_pointer(&packed);
    fail_expanding(packed, error);
    return NULL;
}

bool packed_tar_is_archive(const PackedTar *packed)
{
    return packed->expander != NULL;
}

static ssize_t read_expanded(void *data, const Ctx *ctx, void *buffer, size_t capacity, GError **error)
{
    PackedTar *packed = data;
    if (!ctx_check(ctx, error))
        return -1;
    ssize_t got = archive_read_data(packed->expander, buffer, capacity);
    if (got < 0)
        fail_expanding(packed, error);
    return MAX(got, -1);
}

static ssize_t read_as_it_is(void *data, const Ctx *ctx, void *buffer, size_t capacity, GError **error)
{
    PackedTar *packed = data;
    size_t size = MIN(capacity, packed->ahead_size - packed->ahead_given);
    if (size == 0)
        return packed->source.read(packed->source.data, ctx, buffer, capacity, error);
    memcpy(buffer, packed->ahead + packed->ahead_given, size);
    packed->ahead_given += size;
    return (ssize_t)size;
}

ByteSource packed_tar_source(PackedTar *packed)
{
    return (ByteSource){ packed->expander ? read_expanded : read_as_it_is, packed };
}
