/* Serves a disk to a VMM over the NBD protocol: the fixed newstyle handshake, with simple replies. */
#pragma once

#include "vmm/disk_server.h"

/* On a connected socket, under any export name. Fails with PROTOCOL if the peer breaks the protocol. A
 * request that the disk fails is answered with an error, and the connection goes on. */
DiskProtocol nbd_protocol;

/* Serves the disk in the background, and gives the VMM's end of the socket, or -1. */
int nbd_start(const VmmDisk *disk, GError **error);
