/* A keeper that, in place of running a guest, makes the attempts in its VMM's jail and then in its own.
 *
 *   LAUNCH (ProbeOrder) -> OK (the VMM's Outcomes), OK (the keeper's) */
#pragma once

#include "keeper/attempts.h"

/* The name that such a keeper is started with. */
#define PROBE_NAME "probe"

typedef struct {
    VmmShape shape; /* its program is `berth` */
    Targets targets;
} ProbeOrder;

CodecFunc probe_order_codec;

/* Takes the steps of a launch, once the network has been set up. */
bool probe_carry_out(const ProbeOrder *order, Channel *owner, GError **error);
