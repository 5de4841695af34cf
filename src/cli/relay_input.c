#include "base/io.h"
#include "cli/interrupts.h"
#include "cli/relay_internal.h"
#include "cli/terminal.h"

#define INPUT_BYTES (48 * KIB)

static json_t *resize_message(const Relay *relay)
{
    signals_take(relay->resize_fd);
    WindowSize size = window_size();
    return json_pack("{sssisi}", "type", "resize", "cols", size.cols, "rows", size.rows);
}

/* At the end of the input it sets *fd to -1. */
static json_t *input_message(const Relay *relay, int *fd, json_int_t seq, GError **error)
{
    uint8_t buffer[INPUT_BYTES];
    ssize_t got = stdio_read(&relay->ctx, *fd, buffer, sizeof buffer, error);
    if (got < 0) {
        fail_prefix(error, "standard input");
        return NULL;
    }
    if (got == 0) {
        *fd = -1;
        return json_pack("{sssI}", "type", "close_stdin", "seq", seq);
    }
    g_autofree char *encoded = g_base64_encode(buffer, (size_t)got);
    return json_pack("{sssIss}", "type", "input", "seq", seq, "data_base64", encoded);
}

void relay_send_input(void *data)
{
    Relay *relay = data;
    struct pollfd sources[] = {
        { .fd = relay->passes_stdin ? STDIN_FILENO : -1, .events = POLLIN },
        { .fd = relay->resize_fd, .events = POLLIN },
    };
    json_int_t seq = 0;
    while (ctx_poll(&relay->ctx, sources, G_N_ELEMENTS(sources), NULL)) {
        g_autoptr(GError) error = NULL;
        g_autoptr(json_t) message =
            sources[1].revents ? resize_message(relay) : input_message(relay, &sources[0].fd, ++seq, &error);
        if (!message)
            latch_fire(relay->stop, error);
        /* If the stream has ended, its reader learns why. */
        if (!message || !attachment_send(relay->attachment, &relay->ctx, message, NULL))
            return;
    }
}
