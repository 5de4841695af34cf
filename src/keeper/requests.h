/* The keeper's answers to the server (protocol.h). */
#pragma once

#include "keeper/guest.h"

/* Reads one request and answers it. */
void requests_serve(Guest *guest, Channel *channel);
/* Sends ENDED when that happens, and returns when the server hangs up. */
void requests_watch(Guest *guest, Channel *channel);
