/* The signals that ask a program to stop: SIGINT, SIGTERM, SIGQUIT and, except under nohup, SIGHUP.
 *
 * The first call here blocks them for good, so make it before starting any thread. A signal that comes while
 * nobody listens waits for the next listener. */
#pragma once

#include "base/ctx.h"
#include "base/thread.h"

/* A shell's exit status for a command that this signal ended. */
#define STATUS_FOR_SIGNAL(number) (128 + (number))

/* A descriptor that is readable while one of them is pending. -1 on failure. */
int signals_open(GError **error);
/* The same for SIGWINCH. */
int signals_open_resize(GError **error);
/* Takes one pending signal and returns its number, or 0. */
int signals_take(int fd);

/* Turns those signals into latches, for as long as it lives. */
typedef struct {
    Latch *first, *second;
    int number; /* of the first signal, once `first` has fired */

    int fd;
    Latch *stop;
    ThreadGroup *thread;
} Interrupts;

Interrupts *interrupts_watch(GError **error);
void interrupts_free(Interrupts *interrupts);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Interrupts, interrupts_free)

/* What a command returns after a failure: the first signal's status, with the error cleared, if a signal
 * came; otherwise CLI_FAILED. */
int interrupts_status(const Interrupts *interrupts, GError **error);
