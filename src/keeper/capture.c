#include "keeper/capture.h"

#include "base/cleanup.h"
#include "base/io.h"

#include <sys/stat.h>

#define PIECE_BYTES (256 * KIB)

typedef struct {
    Channel *channel;
    const Ctx *ctx;
} Sink;

static bool send_extent(const Sink *sink, uint8_t type, uint64_t offset, const uint8_t *data, size_t size,
                        GError **error)
{
    KeeperExtent extent = { offset, { data, (uint32_t)size } };
    return channel_send(sink->channel, sink->ctx, type, keeper_extent_codec, &extent, error);
}

static bool send_state(const Sink *sink, GBytes *state, GError **error)
{
    size_t size;
    const uint8_t *data = g_bytes_get_data(state, &size);
    for (size_t done = 0; done < size; done += PIECE_BYTES)
        if (!channel_send_bytes(sink->channel, sink->ctx, KEEPER_STATE, data + done,
                                MIN(size - done, PIECE_BYTES), error))
            return false;
    return true;
}

/* The guest booted on memory that was all zeros. */
static bool send_pages(void *sink, uint64_t offset, const uint8_t *pages, size_t size, GError **error)
{
    for (size_t at = 0; at < size; at += VMM_PAGE_BYTES)
        if (!bytes_are_zero(pages + at, VMM_PAGE_BYTES) &&
            !send_extent(sink, KEEPER_MEMORY, offset + at, pages + at, VMM_PAGE_BYTES, error))
            return false;
    return true;
}

static bool send_disk(const Sink *sink, BlockMap *map, GError **error)
{
    g_autofree uint8_t *buffer = g_malloc(PIECE_BYTES);
    for (BlockChange change = { 0 }; block_map_next_change(map, &change);) {
        if (change.zero) {
            KeeperZeros zeros = { change.offset, change.size };
            if (!channel_send(sink->channel, sink->ctx, KEEPER_DISK_ZEROS, keeper_zeros_codec, &zeros, error))
                return false;
            continue;
        }
        for (uint64_t at = change.offset, end = at + change.size; at < end; at += PIECE_BYTES) {
            size_t size = MIN(end - at, PIECE_BYTES);
            if (!block_map_read(map, sink->ctx, at, buffer, size, error) ||
                !send_extent(sink, KEEPER_DISK, at, buffer, size, error))
                return false;
        }
    }
    return true;
}

bool capture_send(Guest *guest, Channel *channel, GError **error)
{
    Ctx ctx = ctx_with_peer(ctx_background(), channel_fd(channel));
    Sink sink = { channel, &ctx };
    hold_lock(&guest->vmm_turn);
    if (guest->running || latch_fired(guest->ended))
        return fail(error, BERTH_ERROR_CONFLICT, "only a paused guest can be captured");
    g_autoptr(GBytes) state = vmm_save_state(guest->vmm, &ctx, error);
    return state && send_state(&sink, state, error) &&
           vmm_read_dirty_pages(guest->vmm, &ctx, send_pages, &sink, error) &&
           send_disk(&sink, guest->root_disk, error);
}

static bool replay_frame(BlockMap *map, const Frame *frame, GError **error)
{
    KeeperZeros zeros;
    KeeperExtent extent;
    if (frame->type == KEEPER_DISK_ZEROS)
        return frame_expect(frame, KEEPER_DISK_ZEROS, keeper_zeros_codec, &zeros, error) &&
               block_map_zero(map, ctx_background(), zeros.offset, zeros.size, error);
    return frame_expect(frame, KEEPER_DISK, keeper_extent_codec, &extent, error) &&
           block_map_write(map, ctx_background(), extent.offset, extent.data.data, extent.data.size, error);
}

bool capture_replay_disk(BlockMap *map, int fd, GError **error)
{
    auto_fd int file = fd;
    struct stat info;
    if (fstat(file, &info) < 0)
        return fail_errno(error, "fstat");
    g_autofree uint8_t *body = g_malloc(FRAME_MAX_BYTES);
    Frame frame = { .body.data = body };
    for (uint64_t at = 0; at < (uint64_t)info.st_size; at += FRAME_HEADER_BYTES + frame.body.size) {
        uint8_t header[FRAME_HEADER_BYTES];
        if (!io_pread_exact(file, header, sizeof header, at, error))
            return false;
        if (!frame_header_decode(header, &frame.type, &frame.body.size))
            return fail(error, BERTH_ERROR_CORRUPT, "the base's disk changes are damaged");
        if (!io_pread_exact(file, body, frame.body.size, at + sizeof header, error) ||
            !replay_frame(map, &frame, error))
            return false;
    }
    return true;
}
