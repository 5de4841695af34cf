/* A running guest is frozen only while its changed pages are copied aside, and they are sent once it runs
 * again. A paused one has time, so its pages go straight out and take no memory. */
#include "keeper/capture.h"

#include "base/cleanup.h"
#include "base/io.h"
#include "keeper/egress.h"

#include <malloc.h>
#include <string.h>
#include <sys/mman.h>

typedef struct {
    Guest *guest;
    Channel *channel;
    const Ctx *ctx;
    bool streaming;
    GArray *extents; /* of KeeperExtent, not yet sent */
    uint8_t *pages;  /* their data */
    size_t used, capacity;
} Capture;

static void capture_clear(Capture *capture)
{
    g_array_unref(capture->extents);
    if (capture->pages)
        munmap(capture->pages, capture->capacity);
    malloc_trim(0);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Capture, capture_clear)

/* Room for all of memory, of which only what is used is ever backed. Faulting that in costs more than copying
 * to it, so what is likely to be needed is faulted in now, before the guest is frozen. */
static bool make_room(Capture *capture, GError **error)
{
    Guest *guest = capture->guest;
    uint64_t dirty_pages = 0;
    if (!capture->streaming && !vmm_count_dirty_pages(guest->vmm, capture->ctx, &dirty_pages, error))
        return false;
    capture->capacity = capture->streaming ? KEEPER_EXTENT_MAX_BYTES : guest->memory_bytes;
    void *room = mmap(NULL, capture->capacity, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return fail_errno(error, "cannot make room for the guest's changed pages");
    size_t likely = ledger_guess_changes(guest->ledger, dirty_pages) * PAGE_BYTES + MIB;
    madvise(room, MIN(likely, capture->capacity), MADV_POPULATE_WRITE);
    capture->pages = room;
    return true;
}

static bool send_pages(Capture *capture, GError **error)
{
    for (guint i = 0; i < capture->extents->len; i++)
        if (!keeper_send_extent(capture->channel, capture->ctx, KEEPER_MEMORY,
                                g_array_index(capture->extents, KeeperExtent, i), error))
            return false;
    g_array_set_size(capture->extents, 0);
    capture->used = 0;
    return true;
}

static void add_page(Capture *capture, uint64_t offset, PageKind kind)
{
    GArray *extents = capture->extents;
    KeeperExtent *last = extents->len ? &g_array_index(extents, KeeperExtent, extents->len - 1) : NULL;
    if (last && last->kind == kind && last->offset + last->size == offset) {
        last->size += PAGE_BYTES;
        return;
    }
    KeeperExtent extent = { offset, PAGE_BYTES, kind, capture->pages + capture->used };
    g_array_append_val(extents, extent);
}

static void add_freed(Capture *capture, uint64_t end)
{
    for (uint64_t offset; ledger_next_freed(capture->guest->ledger, end, &offset);)
        add_page(capture, offset, PAGE_ABSENT);
}

static bool add_dirty(void *data, uint64_t offset, const uint8_t *pages, size_t size, GError **error)
{
    Capture *capture = data;
    add_freed(capture, offset);
    for (const uint8_t *page = pages; page < pages + size; page += PAGE_BYTES, offset += PAGE_BYTES) {
        if (!ledger_page_changed(capture->guest->ledger, offset, page))
            continue;
        if (bytes_are_zero(page, PAGE_BYTES)) {
            add_page(capture, offset, PAGE_ZERO);
            continue;
        }
        if (capture->used == capture->capacity && !send_pages(capture, error))
            return false;
        add_page(capture, offset, PAGE_STORED);
        memcpy(capture->pages + capture->used, page, PAGE_BYTES);
        capture->used += PAGE_BYTES;
    }
    return true;
}

static bool read_memory(Capture *capture, GError **error)
{
    ledger_begin(capture->guest->ledger);
    if (!vmm_read_dirty_pages(capture->guest->vmm, capture->ctx, add_dirty, capture, error))
        return false;
    add_freed(capture, capture->guest->memory_bytes);
    return true;
}

static bool send_head(Capture *capture, int64_t frozen_us, GBytes *state, GError **error)
{
    return channel_send(capture->channel, capture->ctx, KEEPER_CAPTURED, keeper_captured_codec,
                        &(KeeperCaptured){ frozen_us, capture->guest->generation }, error) &&
           (!state || keeper_send_state(capture->channel, capture->ctx, state, error));
}

static bool freeze(Capture *capture, bool with_memory, GError **error)
{
    Guest *guest = capture->guest;
    hold_lock(&guest->vmm_turn);
    capture->streaming = !guest->running;
    if (with_memory && !make_room(capture, error))
        return false;
    int64_t began_us = clock_monotonic_us();
    /* The VMM has finished its disk requests by the time that it has stopped, and not before. */
    if (!guest_check_can_stop(guest, error) || !guest_apply(guest, ctx_background(), true, error))
        return false;
    block_map_freeze(guest->root_disk);

    g_autoptr(GBytes) state = NULL;
    bool taken = (!with_memory || (state = vmm_save_state(guest->vmm, capture->ctx, error))) &&
                 (!capture->streaming || send_head(capture, 0, state, error)) &&
                 (!with_memory || read_memory(capture, error));
    /* Whatever happened, and even if the server has gone. */
    return guest_apply(guest, ctx_background(), false, taken ? error : NULL) && taken &&
           (capture->streaming || send_head(capture, clock_monotonic_us() - began_us, state, error));
}

static bool send_disk(Capture *capture, GError **error)
{
    BlockMap *map = capture->guest->root_disk;
    g_autofree uint8_t *buffer = g_malloc(KEEPER_EXTENT_MAX_BYTES);
    for (BlockChange change = { 0 }; block_map_next_change(map, &change);) {
        KeeperExtent piece = { change.offset, change.size, change.zero ? PAGE_ZERO : PAGE_STORED, buffer };
        for (uint64_t end = change.offset + change.size; piece.offset < end; piece.offset += piece.size) {
            if (!change.zero)
                piece.size = MIN(end - piece.offset, KEEPER_EXTENT_MAX_BYTES);
            if ((!change.zero && !block_map_read_frozen(map, piece.offset, buffer, piece.size, error)) ||
                !keeper_send_extent(capture->channel, capture->ctx, KEEPER_DISK, piece, error))
                return false;
        }
    }
    return true;
}

static bool send_all(Guest *guest, Channel *channel, const Ctx *ctx, bool with_memory, GError **error)
{
    g_auto(Capture) capture = { guest, channel, ctx,
                                .extents = g_array_new(FALSE, FALSE, sizeof(KeeperExtent)) };
    return freeze(&capture, with_memory, error) && send_pages(&capture, error) &&
           egress_send_names(guest, channel, ctx, error) && send_disk(&capture, error) &&
           ctx_check(ctx, error) && channel_send(channel, ctx, KEEPER_OK, NULL, NULL, error);
}

bool capture_serve(Guest *guest, Channel *channel, bool with_memory, GError **error)
{
    /* A guest that has been given a disk error must not be saved. */
    Ctx ctx = ctx_with_cancel(ctx_background(), guest->broken);
    hold_lock(&guest->capture_turn);
    if (!send_all(guest, channel, &ctx, with_memory, error) ||
        !keeper_expect(channel, &ctx, KEEPER_SETTLE, NULL, NULL, error))
        return false;
    if (with_memory)
        ledger_settle(guest->ledger);
    block_map_settle(guest->root_disk);
    return channel_send(channel, &ctx, KEEPER_OK, NULL, NULL, error);
}
