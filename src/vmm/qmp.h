/* A client of QEMU's monitor protocol. */
#pragma once

#include "base/ctx.h"

#include <jansson.h>

typedef struct Qmp Qmp;

/* Takes the socket. */
Qmp *qmp_new(int fd);
void qmp_free(Qmp *qmp);

/* Runs a command and gives its result, unless `result` is NULL. Takes `arguments`, which may be NULL. */
bool qmp_call(Qmp *qmp, const Ctx *ctx, const char *command, json_t *arguments, json_t **result,
              GError **error);
/* Waits for an incoming migration to end, which the "events" capability makes QEMU announce. */
bool qmp_wait_migrated(Qmp *qmp, const Ctx *ctx, GError **error);
