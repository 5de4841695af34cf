/* The guest's two NICs. */
#pragma once

#include "util.h"

/* Brings up lo and eth0, and returns the socket that listens for the host, or -1.
 *
 * The control NIC goes into a network namespace that no process is in and only that socket keeps alive, so
 * commands do not see it, and their routes and firewall rules do not touch it. */
int network_init(Error *error);
