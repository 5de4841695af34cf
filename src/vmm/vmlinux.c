#include "vmm/vmlinux.h"

#include "base/cleanup.h"
#include "base/fs.h"
#include "base/io.h"

#include <archive.h>
#include <elf.h>
#include <endian.h>
#include <string.h>

/* From the kernel's x86 boot protocol. */
#define SETUP_SECTORS_AT 0x1f1
#define SIGNATURE_AT 0x202
#define PAYLOAD_OFFSET_AT 0x248
#define PAYLOAD_SIZE_AT 0x24c
#define HEADER_END 0x250
#define SECTOR_BYTES 512

typedef struct archive Archive;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Archive, archive_read_free)

static uint64_t le32_at(const uint8_t *bytes)
{
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return le32toh(value);
}

static GBytes *find_payload(GBytes *bzimage, GError **error)
{
    size_t size;
    const uint8_t *image = g_bytes_get_data(bzimage, &size);
    if (size < HEADER_END || memcmp(image + SIGNATURE_AT, "HdrS", 4) != 0)
        return fail_null(error, BERTH_ERROR_CORRUPT, "the kernel is not a bzImage");
    uint64_t start = (image[SETUP_SECTORS_AT] + 1UL) * SECTOR_BYTES + le32_at(image + PAYLOAD_OFFSET_AT);
    uint64_t length = le32_at(image + PAYLOAD_SIZE_AT);
    if (start + length > size || length <= sizeof(uint32_t))
        return fail_null(error, BERTH_ERROR_CORRUPT, "the kernel's bzImage is cut short");
    /* It ends with the size of its contents, which only in gzip belongs to the format. */
    bool is_gzip = memcmp(image + start, "\x1f\x8b", 2) == 0;
    return g_bytes_new_from_bytes(bzimage, start, is_gzip ? length : length - sizeof(uint32_t));
}

static bool fail_to_unpack(Archive *archive, GError **error)
{
    const char *reason = archive_error_string(archive);
    return fail(error, BERTH_ERROR_CORRUPT, "cannot unpack the kernel: %s",
                reason ? reason : "it is damaged");
}

/* Anything but OK would have libarchive run a program for the format. */
static bool open_payload(Archive *archive, GBytes *payload)
{
    struct archive_entry *entry;
    return archive_read_support_filter_gzip(archive) == ARCHIVE_OK &&
           archive_read_support_filter_lz4(archive) == ARCHIVE_OK &&
           archive_read_support_filter_xz(archive) == ARCHIVE_OK &&
           archive_read_support_filter_zstd(archive) == ARCHIVE_OK &&
           archive_read_support_format_raw(archive) == ARCHIVE_OK &&
           archive_read_open_memory(archive, g_bytes_get_data(payload, NULL), g_bytes_get_size(payload)) ==
               ARCHIVE_OK &&
           archive_read_next_header(archive, &entry) == ARCHIVE_OK;
}

static bool unpack(GBytes *payload, int fd, GError **error)
{
    g_autoptr(Archive) archive = archive_read_new();
    if (!open_payload(archive, payload))
        return fail_to_unpack(archive, error);
    const void *block;
    size_t size;
    la_int64_t offset;
    for (int status; (status = archive_read_data_block(archive, &block, &size, &offset)) != ARCHIVE_EOF;) {
        if (status != ARCHIVE_OK)
            return fail_to_unpack(archive, error);
        if ((uint64_t)offset + size > VMLINUX_MAX_BYTES)
            return fail(error, BERTH_ERROR_TOO_LARGE, "the kernel is over %lu MiB", VMLINUX_MAX_BYTES / MIB);
        if (!io_pwrite_all(fd, block, size, (uint64_t)offset, error))
            return false;
    }
    char magic[SELFMAG];
    return (io_pread_exact(fd, magic, sizeof magic, 0, NULL) && memcmp(magic, ELFMAG, SELFMAG) == 0) ||
           fail(error, BERTH_ERROR_CORRUPT, "the bzImage holds no ELF kernel in gzip, LZ4, xz or zstd");
}

int vmlinux_extract(GBytes *bzimage, GError **error)
{
    g_autoptr(GBytes) payload = find_payload(bzimage, error);
    auto_fd int fd = payload ? fs_memory_file("vmlinux", 0, error) : -1;
    return fd >= 0 && unpack(payload, fd, error) ? g_steal_fd(&fd) : -1;
}
