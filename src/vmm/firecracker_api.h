/* A client of Firecracker's HTTP API, on one connection. */
#pragma once

#include "base/ctx.h"

#include <jansson.h>

typedef struct FirecrackerApi FirecrackerApi;

/* Makes a listening socket that has no name, and a client that is its only connection, now or ever. The
 * caller must be able to mount, and gets the listener. */
FirecrackerApi *firecracker_api_new(int *listener_fd, GError **error);
void firecracker_api_free(FirecrackerApi *api);

/* Takes the body. Fails if an earlier request has not had its whole answer. */
bool firecracker_api_send(FirecrackerApi *api, const Ctx *ctx, const char *method, const char *path,
                          json_t *body, GError **error);
/* Readable once the answer has begun. */
int firecracker_api_fd(const FirecrackerApi *api);
/* True if the request succeeded. */
bool firecracker_api_receive(FirecrackerApi *api, const Ctx *ctx, GError **error);
