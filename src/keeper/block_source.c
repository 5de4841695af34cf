#include "keeper/block_source.h"

#include "base/cleanup.h"
#include "base/io.h"

#include <string.h>
#include <sys/stat.h>

typedef struct {
    BlockSource source;
    int fd;
    uint64_t file_bytes;
} FileSource;

static bool file_read(BlockSource *source, const Ctx *ctx, uint64_t offset, void *buffer, size_t size,
                      GError **error)
{
    FileSource *file = (FileSource *)source;
    size_t stored = offset < file->file_bytes ? MIN(size, file->file_bytes - offset) : 0;
    memset((uint8_t *)buffer + stored, 0, size - stored);
    return io_pread_exact(file->fd, buffer, stored, offset, error) || fail_prefix(error, "the disk image");
}

static void file_free(BlockSource *source)
{
    FileSource *file = (FileSource *)source;
    fd_close(&file->fd);
    g_free(file);
}

BlockSource *block_source_from_file(int fd, uint64_t size_bytes, GError **error)
{
    auto_fd int owned = fd;
    struct stat info;
    if (fstat(owned, &info) < 0) {
        fail_errno(error, "cannot find the size of the disk image");
        return NULL;
    }
    uint64_t file_bytes = (uint64_t)info.st_size;
    FileSource *file = g_new(FileSource, 1);
    *file =
        (FileSource){ { MAX(size_bytes, file_bytes), file_read, file_free }, g_steal_fd(&owned), file_bytes };
    return &file->source;
}
