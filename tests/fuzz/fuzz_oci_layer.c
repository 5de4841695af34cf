/* All the work of the confined process: an input is listed as an archive, and unpacked as a layer. */
#include "base/cleanup.h"
#include "base/fs.h"
#include "base/io.h"
#include "fuzz.h"
#include "oci/decompress.h"
#include "oci/layer.h"
#include "oci/listing.h"

#define DISK_BYTES (32 * MIB)

static ssize_t read_fd(void *fd, const Ctx *ctx, void *buffer, size_t capacity, GError **error)
{
    return io_read_some(ctx, *(int *)fd, buffer, capacity, error);
}

static ByteSource from_start(int *fd)
{
    lseek(*fd, 0, SEEK_SET);
    return (ByteSource){ read_fd, fd };
}

static OciDigest diff_id_of(int *fd)
{
    g_autoptr(Decompressor) decompressor = decompressor_new(from_start(fd));
    ByteSource output = decompressor_output(decompressor);
    g_autoptr(GByteArray) tar = g_byte_array_new();
    uint8_t piece[4096];
    for (ssize_t got;
         tar->len < MIB && (got = output.read(output.data, ctx_background(), piece, sizeof piece, NULL)) > 0;)
        g_byte_array_append(tar, piece, (guint)got);
    g_autoptr(GBytes) bytes = g_bytes_new_static(tar->data, tar->len);
    return oci_digest_of(bytes);
}

static bool check_member(void *data, const UnpackMember *member, GError **error)
{
    g_assert(!g_str_has_prefix(member->name, "../") && !g_str_has_prefix(member->link, "../"));
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_fd int input_fd = fs_memory_file("input", 0, NULL);
    auto_fd int scratch_fd = fs_memory_file("scratch", 0, NULL);
    auto_fd int disk_fd = fs_memory_file("disk", 0, NULL);
    io_pwrite_all(input_fd, data, size, 0, NULL);
    listing_read(input_fd, scratch_fd, MIB, check_member, NULL, NULL);

    /* Twice, so that its whiteouts have something to hide. */
    OciDigest diff_id = diff_id_of(&input_fd);
    g_autoptr(Unpacker) unpacker = unpacker_new(disk_fd, DISK_BYTES);
    g_autoptr(GError) error = NULL;
    bool ok = true;
    for (int i = 0; ok && i < 2; i++)
        ok = unpacker_apply(unpacker, from_start(&input_fd), &diff_id, &error);
    g_assert((ok && unpacker_finish(unpacker, &error)) || error_is(error, BERTH_ERROR_INVALID) ||
             error_is(error, BERTH_ERROR_TOO_LARGE));
    return 0;
}
