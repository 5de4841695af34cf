/* The terms on which a sandbox is let: for how long, and who may reach its ports. Zeroed, they are those of
 * the native API: it has no deadline, and only the ports that were opened take visitors. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdint.h>

#define TERMS_TLS_PORTS_MAX 16

typedef enum {
    EXPIRY_DELETE,
    EXPIRY_LAPSE,
    EXPIRY_LAPSE_TO_DISK, /* without its memory */
} ExpiryAction;

/* A sandbox that has lapsed is suspended, and its deadline means nothing until it is woken. */
typedef enum {
    LAPSE_NONE,
    LAPSE_WHOLE,
    LAPSE_TO_DISK,
} Lapse;

typedef enum {
    WISH_UNSAID,
    WISH_YES,
    WISH_NO,
} Wish;

typedef struct {
    int64_t expires_us; /* 0 is never */
    ExpiryAction at_expiry;
    bool wakes_on_use;    /* once it has lapsed */
    int64_t retention_ms; /* how long it is kept then; 0 is as the operator says */
    Lapse lapse;

    bool ports_are_public;
    char host_mask[256];                     /* the Host that its services see, with ${PORT} in it; or "" */
    uint16_t tls_ports[TERMS_TLS_PORTS_MAX]; /* whose services speak TLS; the rest are 0 */
    Wish internet;                           /* only to be told back: its policy decides */
} Terms;

/* For the catalog. What an object lacks is zero, so a later version can add members. */
char *terms_format(const Terms *terms);
Terms terms_from_json(const json_t *object);
