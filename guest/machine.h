/* The calls that concern the machine as a whole. */
#pragma once

#include "connection.h"

bool machine_init(Error *error);

CallFunc call_hello, call_start, call_stats, call_sync;
