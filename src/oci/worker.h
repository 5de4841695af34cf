/* The server's handle on one confined process; see protocol.h. Use it from the thread that started it. */
#pragma once

#include "oci/protocol.h"

typedef struct Worker Worker;

/* Lends it the descriptors, of which the second may be -1. */
Worker *worker_start(int output_fd, int archive_fd, GError **error);
/* Kills it. */
void worker_free(Worker *worker);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Worker, worker_free)

/* If the process has failed, each of these fails with its error. */
bool worker_send(Worker *worker, const Ctx *ctx, uint8_t type, CodecFunc *func, const void *message,
                 GError **error);
bool worker_send_data(Worker *worker, const Ctx *ctx, const void *data, size_t size, GError **error);
bool worker_receive(Worker *worker, const Ctx *ctx, Frame *frame, GError **error);
/* Sends, then waits for DONE. */
bool worker_call(Worker *worker, const Ctx *ctx, uint8_t type, CodecFunc *func, const void *message,
                 GError **error);
