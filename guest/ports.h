/* Connections from the host to a port of the guest. */
#pragma once

#include "connection.h"

CallFunc call_dial;
