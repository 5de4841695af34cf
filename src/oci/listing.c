#include "oci/listing.h"

#include "oci/bounds.h"
#include "oci/decompress.h"
#include "oci/member.h"
#include "oci/quote.h"
#include "oci/tar.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#define COPY_BYTES (256 * KIB)

typedef struct {
    int fd;
    uint64_t offset, size;
} FileSource;

static ssize_t read_file(void *data, const Ctx *ctx, void *buffer, size_t capacity, GError **error)
{
    FileSource *file = data;
    size_t size = MIN(capacity, file->size - file->offset);
    if (!io_pread_exact(file->fd, buffer, size, file->offset, error))
        return -1;
    file->offset += size;
    return (ssize_t)size;
}

static uint64_t skip_file(void *data, uint64_t size)
{
    FileSource *file = data;
    size = MIN(size, file->size - file->offset);
    file->offset += size;
    return size;
}

static bool expand(FileSource *archive, FileSource *scratch, uint64_t max_bytes, GError **error)
{
    g_autoptr(Decompressor) decompressor = decompressor_new((ByteSource){ read_file, archive });
    ByteSource output = decompressor_output(decompressor);
    g_autofree void *buffer = g_malloc(COPY_BYTES);
    ssize_t got;
    while ((got = output.read(output.data, ctx_background(), buffer, COPY_BYTES, error)) > 0) {
        if ((scratch->size + (uint64_t)got) / OCI_EXPANSION_FACTOR > max_bytes)
            return fail(error, BERTH_ERROR_TOO_LARGE,
                        "it expands to more than %" PRIu64 " MiB, which is %d times the disk",
                        max_bytes / MIB * OCI_EXPANSION_FACTOR, OCI_EXPANSION_FACTOR);
        if (!io_pwrite_all(scratch->fd, buffer, (size_t)got, scratch->size, error))
            return false;
        scratch->size += (uint64_t)got;
    }
    return got == 0;
}

/* Where a link points, from the archive's root; "" for any other member. */
static char *link_of(struct archive_entry *member, const char *name, GError **error)
{
    const char *hard = archive_entry_hardlink(member), *symbolic = archive_entry_symlink(member);
    if (!hard && !symbolic)
        return g_strdup("");
    g_autofree char *target = hard ? g_strdup(hard) : g_strconcat(name, "/../", symbolic, NULL);
    char *path = *(hard ?: symbolic) == '/' ? NULL : member_path(target, NULL);
    if (!path)
        fail(error, BERTH_ERROR_INVALID, "it is a link to %s, which points outside the archive",
             quote(hard ?: symbolic).text);
    return path;
}

static bool report(Tar *tar, struct archive_entry *member, ListingFunc *func, void *data, GError **error)
{
    g_autofree char *name = member_path(archive_entry_pathname(member), error);
    g_autofree char *link = name ? link_of(member, name, error) : NULL;
    if (!link)
        return false;
    if (archive_entry_sparse_count(member) > 0)
        return fail(error, BERTH_ERROR_INVALID, "it is stored with holes; make the archive without --sparse");
    UnpackMember found = { name, link, tar_position(tar), (uint64_t)archive_entry_size(member) };
    return !(*link || S_ISREG(archive_entry_mode(member))) || func(data, &found, error);
}

static bool list(FileSource *file, ListingFunc *func, void *data, GError **error)
{
    g_autoptr(Tar) tar = tar_open((ByteSource){ read_file, file }, skip_file, error);
    for (struct archive_entry *member; tar && tar_next(tar, &member, error);) {
        if (!member)
            return true;
        if (!report(tar, member, func, data, error))
            return fail_prefix(error, "%s", quote(archive_entry_pathname(member)).text);
    }
    return false;
}

bool listing_read(int archive_fd, int scratch_fd, uint64_t max_bytes, ListingFunc *func, void *data,
                  GError **error)
{
    struct stat status;
    uint8_t start[DECOMPRESS_MAGIC_BYTES];
    ssize_t got = pread(archive_fd, start, sizeof start, 0);
    if (got < 0 || fstat(archive_fd, &status) < 0)
        return fail_errno(error, "cannot read it");
    FileSource archive = { archive_fd, 0, (uint64_t)status.st_size }, scratch = { scratch_fd };
    if (!decompress_recognizes(start, (size_t)got))
        return list(&archive, func, data, error);
    return expand(&archive, &scratch, max_bytes, error) && list(&scratch, func, data, error);
}
