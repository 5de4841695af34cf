/* Reads the input as the body of every message. What is accepted must be fit to be sent on. */
#include "fuzz.h"
#include "wire/guest.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct {
        CodecFunc *func;
        size_t size;
    } messages[] = {
        { guest_error_codec, sizeof(GuestError) },     { guest_hello_codec, sizeof(GuestHello) },
        { guest_start_codec, sizeof(GuestStart) },     { guest_stats_codec, sizeof(GuestStats) },
        { guest_id_codec, sizeof(GuestId) },           { guest_spawn_codec, sizeof(GuestSpawn) },
        { guest_attach_codec, sizeof(GuestAttach) },   { guest_signal_codec, sizeof(GuestSignal) },
        { guest_resize_codec, sizeof(GuestResize) },   { guest_started_codec, sizeof(GuestStarted) },
        { guest_output_codec, sizeof(GuestOutput) },   { guest_exit_codec, sizeof(GuestExit) },
        { guest_process_codec, sizeof(GuestProcess) }, { guest_file_request_codec, sizeof(GuestFileRequest) },
        { guest_entry_codec, sizeof(GuestEntry) },     { guest_trust_codec, sizeof(GuestTrust) },
        { guest_find_codec, sizeof(GuestFind) },       { guest_change_codec, sizeof(GuestChange) },
        { guest_dial_codec, sizeof(GuestDial) },
    };
    const Frame frame = { .body = { data, (uint32_t)MIN(size, FRAME_MAX_BYTES / 2) } };
    for (size_t i = 0; i < G_N_ELEMENTS(messages); i++) {
        g_autofree void *message = g_malloc0(messages[i].size);
        if (!frame_decode(&frame, messages[i].func, message))
            continue;
        Codec writer = codec_writer();
        g_assert(frame_encode(&writer, 0, messages[i].func, message));
        Frame again = { .body = { writer.out + FRAME_HEADER_BYTES,
                                  (uint32_t)writer.used - FRAME_HEADER_BYTES } };
        g_assert(frame_decode(&again, messages[i].func, message));
        codec_clear(&writer);
    }
    return 0;
}
