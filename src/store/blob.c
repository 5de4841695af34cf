/* A blob's tree leaves zeros out and is written a whole region at a time, so that equal bytes make an equal
 * blob, wherever a file had its holes. */
#include "store/tree.h"

#include "base/cleanup.h"
#include "base/io.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

void blob_codec(Codec *codec, void *message)
{
    Blob *blob = message;
    tree_codec(codec, &blob->tree);
    codec_u64(codec, &blob->size_bytes);
    codec_require(codec, blob->size_bytes <= TREE_MAX_BYTES);
}

static TreeEditor *blob_editor_new(Store *store, StoreWriter *writer)
{
    TreeEditor *editor = tree_editor_new(store, writer, &(Tree){ 0 });
    tree_editor_omit_zeros(editor);
    return editor;
}

bool blob_put_file(Store *store, StoreWriter *writer, const Ctx *ctx, int fd, Blob *blob, GError **error)
{
    struct stat info;
    if (fstat(fd, &info) < 0)
        return fail_errno(error, "cannot examine the file to store");
    blob->size_bytes = (uint64_t)info.st_size;

    g_autoptr(TreeEditor) editor = blob_editor_new(store, writer);
    g_autofree void *buffer = g_malloc(REGION_BYTES);
    for (uint64_t offset = 0; offset < blob->size_bytes; offset += REGION_BYTES) {
        off_t data = lseek(fd, (off_t)offset, SEEK_DATA);
        if (data < 0 && errno != ENXIO)
            return fail_errno(error, "cannot seek in the file to store");
        if (data < 0 || data >= info.st_size)
            break;
        offset = (uint64_t)data / REGION_BYTES * REGION_BYTES;
        size_t size = MIN(REGION_BYTES, blob->size_bytes - offset);
        if (!ctx_check(ctx, error) || !io_pread_exact(fd, buffer, size, offset, error) ||
            !tree_editor_write(editor, ctx, offset, buffer, size, error))
            return false;
    }
    return tree_editor_finish(editor, ctx, &blob->tree, error);
}

bool blob_put_bytes(Store *store, StoreWriter *writer, const Ctx *ctx, GBytes *bytes, Blob *blob,
                    GError **error)
{
    g_autoptr(TreeEditor) editor = blob_editor_new(store, writer);
    blob->size_bytes = g_bytes_get_size(bytes);
    return tree_editor_write(editor, ctx, 0, g_bytes_get_data(bytes, NULL), blob->size_bytes, error) &&
           tree_editor_finish(editor, ctx, &blob->tree, error);
}

typedef struct {
    uint8_t *bytes;
    uint64_t size;
} Buffer;

static bool copy_pages(void *data, uint64_t offset, const uint8_t *pages, size_t size, GError **error)
{
    const Buffer *buffer = data;
    if (offset + size >= buffer->size + PAGE_BYTES)
        return fail(error, BERTH_ERROR_CORRUPT, "a blob of %" PRIu64 " bytes has pages beyond its end",
                    buffer->size);
    if (pages)
        memcpy(buffer->bytes + offset, pages, MIN(size, buffer->size - offset));
    return true;
}

GBytes *blob_get_bytes(Store *store, const Ctx *ctx, const Blob *blob, GError **error)
{
    if (blob->size_bytes > GIB)
        return fail_null(error, BERTH_ERROR_TOO_LARGE,
                         "a blob of %" PRIu64 " bytes is too large to read whole", blob->size_bytes);
    g_autofree uint8_t *bytes = g_malloc0(blob->size_bytes + 1);
    if (!tree_read(store, ctx, &blob->tree, copy_pages, &(Buffer){ bytes, blob->size_bytes }, error))
        return NULL;
    return g_bytes_new_take(g_steal_pointer(&bytes), blob->size_bytes);
}
