/* The VMM maps its memory image privately, so the kernel gives it an anonymous copy of each page that it
 * writes. /proc/PID/pagemap tells those from the pages that still belong to the image's file, with no help
 * from the VMM and no cost while the guest runs. */
#include "vmm/memory.h"

#include "base/cleanup.h"
#include "base/io.h"

#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define PAGEMAP_SWAPPED (UINT64_C(1) << 62)
#define PAGEMAP_FILE (UINT64_C(1) << 61)

#define WINDOW_PAGES 4096UL
#define RUN_MAX_PAGES 64

static bool is_dirty(uint64_t entry)
{
    return (entry & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED)) && !(entry & PAGEMAP_FILE);
}

static uint64_t known_bytes(const GuestMemory *memory)
{
    return memory->part_count ? memory->parts[memory->part_count - 1].end : 0;
}

bool guest_memory_add_part(GuestMemory *memory, uint64_t address, uint64_t size, GError **error)
{
    uint64_t start = known_bytes(memory);
    if (memory->part_count == GUEST_MEMORY_PARTS_MAX || !address || (address | size) % VMM_PAGE_BYTES != 0 ||
        size > memory->size_bytes - start)
        return fail(error, BERTH_ERROR_PROTOCOL, "the VMM's memory does not have the guest's shape");
    size_t i = memory->part_count++;
    memory->parts[i].address = address;
    memory->parts[i].start = start;
    memory->parts[i].end = start + size;
    return true;
}

bool guest_memory_is_whole(const GuestMemory *memory)
{
    return known_bytes(memory) == memory->size_bytes;
}

/* The address of an offset within the image. Shortens `size` to what follows it in the same part. */
static uint64_t locate(const GuestMemory *memory, uint64_t offset, size_t *size)
{
    size_t i = 0;
    while (offset >= memory->parts[i].end)
        i++;
    *size = MIN(*size, memory->parts[i].end - offset);
    return memory->parts[i].address + offset - memory->parts[i].start;
}

static bool move(const GuestMemory *memory, bool writing, uint64_t offset, void *buffer, size_t size,
                 GError **error)
{
    if (offset > memory->size_bytes || size > memory->size_bytes - offset)
        return fail(error, BERTH_ERROR_INVALID, "a page lies beyond the guest's memory");
    struct iovec local = { buffer, size }, remote[GUEST_MEMORY_PARTS_MAX];
    size_t count = 0;
    for (size_t done = 0; done < size; done += remote[count++].iov_len) {
        remote[count].iov_len = size - done;
        // NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process
        remote[count].iov_base = (void *)(uintptr_t)locate(memory, offset + done, &remote[count].iov_len);
    }
    ssize_t moved =
        (writing ? process_vm_writev : process_vm_readv)(memory->pid, &local, 1, remote, count, 0);
    if (moved >= 0 && (size_t)moved == size)
        return true;
    if (moved >= 0)
        errno = EFAULT;
    return fail_errno(error, "cannot %s the guest's memory", writing ? "write" : "read");
}

bool guest_memory_write(const GuestMemory *memory, uint64_t offset, const void *data, size_t size,
                        GError **error)
{
    return move(memory, true, offset, (void *)data, size, error);
}

typedef bool RunFunc(void *data, uint64_t offset, size_t size, GError **error);

static bool each_dirty_run(const GuestMemory *memory, RunFunc *func, void *data, GError **error)
{
    g_autofree uint64_t *entries = g_new(uint64_t, WINDOW_PAGES);
    uint64_t total = memory->size_bytes / VMM_PAGE_BYTES;
    for (size_t first = 0, count; first < total; first += count) {
        size_t size = WINDOW_PAGES * VMM_PAGE_BYTES;
        uint64_t position = locate(memory, first * VMM_PAGE_BYTES, &size) / VMM_PAGE_BYTES * sizeof *entries;
        count = size / VMM_PAGE_BYTES;
        if (!io_pread_exact(memory->pagemap_fd, entries, count * sizeof *entries, position, error))
            return fail_prefix(error, "the VMM's pagemap");

        for (size_t start = 0, end; start < count; start = MAX(end, start + 1)) {
            for (end = start; end < count && end - start < RUN_MAX_PAGES && is_dirty(entries[end]);)
                end++;
            if (end > start &&
                !func(data, (first + start) * VMM_PAGE_BYTES, (end - start) * VMM_PAGE_BYTES, error))
                return false;
        }
    }
    return true;
}

typedef struct {
    const GuestMemory *memory;
    uint8_t *buffer;
    VmmPagesFunc *func;
    void *data;
} Reader;

static bool read_run(void *data, uint64_t offset, size_t size, GError **error)
{
    const Reader *reader = data;
    return move(reader->memory, false, offset, reader->buffer, size, error) &&
           reader->func(reader->data, offset, reader->buffer, size, error);
}

bool guest_memory_read_dirty(const GuestMemory *memory, VmmPagesFunc *func, void *data, GError **error)
{
    g_autofree uint8_t *buffer = g_malloc(RUN_MAX_PAGES * VMM_PAGE_BYTES);
    return each_dirty_run(memory, read_run, &(Reader){ memory, buffer, func, data }, error);
}

static bool count_run(void *count, uint64_t offset, size_t size, GError **error)
{
    *(uint64_t *)count += size / VMM_PAGE_BYTES;
    return true;
}

bool guest_memory_count_dirty(const GuestMemory *memory, uint64_t *count, GError **error)
{
    *count = 0;
    return each_dirty_run(memory, count_run, count, error);
}
