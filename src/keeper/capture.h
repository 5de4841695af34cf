/* Saving a guest: what has changed since its last snapshot. */
#pragma once

#include "keeper/guest.h"

/* Answers CAPTURE or CAPTURE_DISK, through to the OK after SETTLE. */
bool capture_serve(Guest *guest, Channel *channel, bool with_memory, GError **error);
