#include "oci/tar.h"

#include "oci/bounds.h"
#include "oci/quote.h"

#include <archive.h>
#include <inttypes.h>
#include <string.h>

struct Tar {
    struct archive *archive;
    ByteSource source;
    TarSkipFunc *skip;
    GError *source_error;
    bool has_member, reading_headers;
    uint64_t header_bytes;
    uint8_t buffer[256 * KIB];
};

static la_ssize_t pull(struct archive *archive, void *data, const void **buffer)
{
    Tar *tar = data;
    *buffer = tar->buffer;
    if (tar->reading_headers && tar->header_bytes >= OCI_HEADERS_MAX_BYTES && !tar->source_error)
        fail(&tar->source_error, BERTH_ERROR_TOO_LARGE, "a member has more than %" PRIu64 " MiB of headers",
             OCI_HEADERS_MAX_BYTES / MIB);
    if (tar->source_error)
        return -1;
    ssize_t got = tar->source.read(tar->source.data, ctx_background(), tar->buffer, sizeof tar->buffer,
                                   &tar->source_error);
    tar->header_bytes += (uint64_t)MAX(got, 0);
    return got;
}

static la_int64_t pass_over(struct archive *archive, void *data, la_int64_t size)
{
    Tar *tar = data;
    return tar->skip ? (la_int64_t)tar->skip(tar->source.data, (uint64_t)size) : 0;
}

static bool fail_reading(Tar *tar, GError **error)
{
    if (tar->source_error)
        return fail_with(error, tar->source_error);
    return fail(error, BERTH_ERROR_INVALID, "it is not a sound tar archive: %s",
                quote(archive_error_string(tar->archive) ?: "damaged").text);
}

Tar *tar_open(ByteSource source, TarSkipFunc *skip, GError **error)
{
    g_autoptr(Tar) tar = g_new0(Tar, 1);
    tar->archive = archive_read_new();
    tar->source = source;
    tar->skip = skip;
    if (archive_read_support_format_tar(tar->archive) != ARCHIVE_OK ||
        archive_read_support_format_empty(tar->archive) != ARCHIVE_OK ||
        archive_read_open2(tar->archive, tar, NULL, pull, pass_over, NULL) != ARCHIVE_OK) {
        fail_reading(tar, error);
        return NULL;
    }
    return g_steal_pointer(&tar);
}

void tar_free(Tar *tar)
{
    archive_read_free(tar->archive);
    g_clear_error(&tar->source_error);
    g_free(tar);
}

/* libarchive warns of each name that is not ASCII, and keeps its bytes. After any other warning it has
 * dropped something. */
static bool is_harmless_warning(Tar *tar)
{
    return strstr(archive_error_string(tar->archive) ?: "", "current locale") != NULL;
}

bool tar_next(Tar *tar, struct archive_entry **member, GError **error)
{
    if (tar->has_member && archive_read_data_skip(tar->archive) != ARCHIVE_OK)
        return fail_reading(tar, error);
    tar->header_bytes = 0;
    tar->reading_headers = true;
    int outcome = archive_read_next_header(tar->archive, member);
    tar->reading_headers = false;
    tar->has_member = outcome == ARCHIVE_OK || (outcome == ARCHIVE_WARN && is_harmless_warning(tar));
    if (tar->source_error || (!tar->has_member && outcome != ARCHIVE_EOF))
        return fail_reading(tar, error);
    if (!tar->has_member)
        *member = NULL;
    return !*member || archive_entry_pathname(*member) ||
           fail(error, BERTH_ERROR_INVALID, "a member has no name");
}

uint64_t tar_position(Tar *tar)
{
    return (uint64_t)archive_filter_bytes(tar->archive, 0);
}

bool tar_read(Tar *tar, TarPiece *piece, GError **error)
{
    la_int64_t offset = 0;
    int outcome = ARCHIVE_OK;
    for (piece->size = 0; outcome == ARCHIVE_OK && piece->size == 0;)
        outcome = archive_read_data_block(tar->archive, &piece->data, &piece->size, &offset);
    piece->offset = (uint64_t)offset;
    if (outcome == ARCHIVE_EOF)
        piece->size = 0;
    return outcome == ARCHIVE_OK || outcome == ARCHIVE_EOF || fail_reading(tar, error);
}
