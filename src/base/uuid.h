/* Random UUIDs, and the prefixed ids that are made of them. */
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef struct {
    uint8_t bytes[16];
} Uuid;

typedef struct {
    char text[48];
} IdText;

#define ID_SANDBOX "sbx_"
#define ID_OPERATION "op_"
#define ID_PROCESS "proc_"
#define ID_SNAPSHOT "snap_"

Uuid uuid_random(void);
bool uuid_is_nil(const Uuid *id);
/* These two suit a GHashTable whose keys are `Uuid *`. */
gboolean uuid_equal(const void *a, const void *b);
guint uuid_hash(const void *id);

/* The prefix, which may be "", then 8-4-4-4-12 hex digits. Use it as `id_format(ID_SANDBOX, &id).text`. */
IdText id_format(const char *prefix, const Uuid *id);
/* 32 hex digits. */
IdText id_format_compact(const Uuid *id);
/* The reverse of id_format(). Fails with INVALID. */
bool id_parse(const char *prefix, const char *text, Uuid *id, GError **error);
