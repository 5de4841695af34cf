/* The three threads of a relay. The caller's takes events and writes output (relay.c), a second sends input
 * (relay_input.c), and a third passes signals on (relay_signals.c). The last has a connection of its own, so
 * a signal gets through however full the streams are. */
#pragma once

#include "cli/attachment.h"
#include "cli/relay.h"

typedef struct {
    const char *sandbox_id;
    Attachment *attachment;
    Remote *control; /* the signal thread's, until that has ended */
    bool passes_stdin;
    int signal_fd, resize_fd; /* the second is -1 without a terminal */

    Latch *started;
    char *process_target; /* its path in the API; set before `started` fires */

    Latch *stop; /* ends `ctx`; its cause, if it has one, is why the relay failed */
    Ctx ctx;
    int cut_status; /* if the signal thread ended the relay early, the status to exit with */
} Relay;

/* Thread functions, whose data is the Relay. They return when its Ctx ends. */
void relay_send_input(void *data);
void relay_pass_signals(void *data);

/* Ends the command's whole tree. It must have started. */
bool relay_kill(Relay *relay, const Ctx *ctx, GError **error);
