/* Saving a paused guest: all that differs from what it was started on. */
#pragma once

#include "keeper/guest.h"

/* Sends the frames that answer CAPTURE, short of the OK. */
bool capture_send(Guest *guest, Channel *channel, GError **error);
/* Writes a file of the DISK frames of an earlier capture to the map. Takes the descriptor. */
bool capture_replay_disk(BlockMap *map, int fd, GError **error);
